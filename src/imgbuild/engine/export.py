"""An image's config and layers out of the engine, with each layer packed once."""

import io
import json
import os
import re
import tarfile
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, cast

import zstandard
from isal import igzip

from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.handover import hand_over
from imgbuild.errors import Unavailable
from imgbuild.model import Compression
from imgbuild.oci.image import CHUNK, Image, copy
from imgbuild.oci.push import Send
from imgbuild.scan.readers import unpacked
from imgbuild.support import files

_MAX_CONFIG = 8 << 20
_WORKERS = min(4, os.cpu_count() or 1)


class Exporter:
    """A layer is known by the hash of what was read, whatever the engine calls it."""

    def __init__(
        self, image: EngineImage, wanted: set[str], compression: Compression, send: Send
    ) -> None:
        """`send` is called in a thread of its own for each wanted layer."""
        self.image, self.compression, self.send = image, compression, send
        self.scratch = files.cache_dir("packing")
        self._missing = set(wanted)
        self._config: bytes | None = None
        self._pool = ThreadPoolExecutor(_WORKERS)
        self._jobs: list[Future[None]] = []

    def run(self, engine: Engine) -> bytes:
        """Returns the config."""
        with self._pool:
            hand_over(engine, self.image, set(self.image.layers) - self._missing, self._take)
            if self._missing or not self._config:
                self._save(engine)
        self._check()
        if self._missing or not self._config:
            raise Unavailable(f"the engine did not give all of {self.image.id}", "Build it again.")
        return self._config

    def _take(self, blob: io.BufferedReader, size: int) -> None:
        if self._is_layer(blob, size):
            layer, packed = self._pack(unpacked(blob))
            if self._claim(layer, packed):
                self._jobs.append(self._pool.submit(self._send, layer, packed))

    def _save(self, engine: Engine) -> None:
        """`docker save` gives one layer at a time. Each is spooled, to be packed in parallel."""
        room = threading.Semaphore(_WORKERS)  # bounds the layers that wait on disk
        with (
            transfer.saved(engine, self.image.id) as stream,
            tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK) as archive,
        ):
            for member in archive:
                if self._config and not self._missing:
                    break
                named = re.search(r"([0-9a-f]{64})(\.tar)?$", member.name)
                unwanted = set(self.image.layers) - self._missing
                if not member.isreg() or (named and f"sha256:{named[1]}" in unwanted):
                    continue
                blob = cast(io.BufferedReader, archive.extractfile(member))
                if self._is_layer(blob, member.size):
                    spool = tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
                    if self._claim(copy(unpacked(blob), spool.write), spool):
                        room.acquire()
                        self._jobs.append(self._pool.submit(self._pack_and_send, spool))
                        self._jobs[-1].add_done_callback(lambda _: room.release())

    def _is_layer(self, blob: io.BufferedReader, size: int) -> bool:
        """A blob that is not a layer is a JSON document. The image's config is kept."""
        if blob.peek(2)[:2] != b'{"' or size > _MAX_CONFIG:
            return True
        content = blob.read()
        described = Image.parse(json.loads(content))
        if (described.layers, described.labels) == (self.image.layers, self.image.labels):
            self._config = content
        return False

    def _claim(self, layer: str, file: IO[bytes]) -> bool:
        self._check()  # so that a failure ends the work early
        if layer not in self._missing:
            file.close()
            return False
        self._missing.discard(layer)
        return True

    def _check(self) -> None:
        for job in [job for job in self._jobs if job.done()]:
            job.result()

    def _pack(self, content: IO[bytes]) -> tuple[str, IO[bytes]]:
        packed = tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
        packer: Any
        if self.compression == "zstd":
            packer = zstandard.ZstdCompressor(level=3).stream_writer(packed, closefd=False)
        else:
            packer = igzip.IGzipFile("", "wb", compresslevel=2, fileobj=packed, mtime=0)
        with packer:
            return copy(content, packer.write), packed

    def _pack_and_send(self, spool: IO[bytes]) -> None:
        with spool:
            spool.seek(0)
            layer, packed = self._pack(spool)
        self._send(layer, packed)

    def _send(self, layer: str, packed: IO[bytes]) -> None:
        with packed:
            self.send(layer, packed)
