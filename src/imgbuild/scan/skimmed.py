"""Files as guest/skim.py packs them: only the bytes that the readers look at."""

import struct
import tempfile
from typing import IO

from imgbuild.model import Library
from imgbuild.scan.tree import read_entry

_PIECE = struct.Struct("<QQ")


def read_skimmed(path: str, packed: IO[bytes]) -> Library | str | None:
    """The facts of the next file in the stream, rebuilt with holes where bytes were left out."""
    with tempfile.TemporaryFile(buffering=0) as file:
        while True:
            offset, length = _PIECE.unpack(packed.read(_PIECE.size))
            if not length:
                break
            file.seek(offset)
            file.write(packed.read(length))
        file.truncate(offset)
        file.seek(0)
        return read_entry(path, file, mappable=True)
