"""A new layer's plain tar, held from its writing until the engine has taken it.

Inflating it a second time would take longer. The engine checks its digest, so nothing here does.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from imgbuild.oci.layer import chunks_of

_MOST = 2 << 30  # no more is begun while this much waits for a slow engine
_ROOM = 6 << 30  # nor with less than this free


class Spools:
    def __init__(self, folder: Path) -> None:
        """Its files have no names, so a run that is killed leaves none."""
        self._folder = folder
        self._held: dict[object, tuple[IO[bytes], int]] = {}

    def holding(self, key: object, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same chunks. They are held only once they have all come."""
        waiting = sum(size for _, size in list(self._held.values()))
        if waiting >= _MOST or shutil.disk_usage(self._folder).free < _ROOM:
            yield from chunks
            return
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        try:
            for chunk in chunks:
                file.write(chunk)
                yield chunk
            self._held[key] = file, file.tell()
        except BaseException:
            file.close()
            raise

    def take(self, key: object) -> Iterator[bytes] | None:
        held = self._held.pop(key, None)
        return _read_once(held[0]) if held else None

    def drop(self, keys: Iterable[object]) -> None:
        """For layers that the engine has, whether it asked for them or not."""
        for key in keys:
            if held := self._held.pop(key, None):
                held[0].close()

    def close(self) -> None:
        self.drop(list(self._held))


def _read_once(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from chunks_of(file)
