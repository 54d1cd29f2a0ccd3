"""What each layer holds, read once from the very bytes that its digest covers."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from imgbuild import __version__
from imgbuild.errors import Unavailable
from imgbuild.oci import packing
from imgbuild.oci.layer import chunks_of, join_chunks, reading
from imgbuild.scan.layers import Contents, read_layer
from imgbuild.scan.readers import undamaged
from imgbuild.support import files
from imgbuild.support.cache import Lease

_T = TypeVar("_T")
_CONTENTS = TypeAdapter(Contents)


class Records:
    """Small documents in the cache. One that is missing or damaged is None, to be made again."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease

    def path(self, key: object) -> Path:
        name = hashlib.sha256(repr((__version__, packing.VERSIONS, key)).encode()).hexdigest()
        return self.lease.entry("records", name)

    def get(self, key: object, form: TypeAdapter[_T]) -> _T | None:
        return files.cached(self.path(key), form.validate_json)

    def put(self, key: object, form: TypeAdapter[_T], value: _T) -> None:
        with self.lease.scratch() as folder:
            (folder / "record").write_bytes(form.dump_json(value, exclude_defaults=True))
            self.lease.keep(folder / "record", self.path(key))

    def contents(self, diff_id: str) -> Contents | None:
        return self.get(("layer contents", diff_id), _CONTENTS)

    def contents_of(self, layers: Iterable[str]) -> list[Contents]:
        """Return the contents of layers that this run has read or found."""
        found = [self.contents(diff_id) for diff_id in layers]
        if not all(found):
            raise Unavailable("imgbuild's cache was changed during the build", "Run again.")
        return list(filter(None, found))

    def read(self, tar: Iterable[bytes]) -> tuple[str, int]:
        """Keep the contents of a plain tar under its digest. Returns that digest, and its size."""
        seen, size = hashlib.sha256(), 0

        def counted() -> Iterator[bytes]:
            nonlocal size
            for chunk in join_chunks(tar):
                seen.update(chunk)
                size += len(chunk)
                yield chunk

        stream = reading(counted())
        with undamaged("a layer"):
            contents = read_layer(stream, None)
            for _ in chunks_of(stream):  # the padding after the last member
                pass
        diff_id = f"sha256:{seen.hexdigest()}"
        self.put(("layer contents", diff_id), _CONTENTS, contents)
        return diff_id, size
