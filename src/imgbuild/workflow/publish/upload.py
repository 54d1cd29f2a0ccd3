"""Sending a tested image to its registry: from the cache, or else from the engine's copy."""

import re
from collections.abc import Callable
from contextlib import suppress

from imgbuild import manifest
from imgbuild.build import export
from imgbuild.build.steps import temporary_tag
from imgbuild.engine.client import Connect, Engine, EngineImage
from imgbuild.engine.load import load
from imgbuild.errors import Halt, Unavailable
from imgbuild.layers.cache import LayerCache
from imgbuild.model import Cell, Compression, RunRecord
from imgbuild.oci.connection import Denied
from imgbuild.oci.image import Image
from imgbuild.oci.push import push
from imgbuild.oci.registry import Registry
from imgbuild.release import tags
from imgbuild.support.cache import Lease


class Upload:
    """The image that one run record names."""

    def __init__(
        self, cell: Cell, record: RunRecord, compression: Compression, connect: Connect
    ) -> None:
        self.cell, self.id, self.compression = cell, str(record.image.id), compression
        self.registry, self.connect = tags.open_registry(cell), connect

    def is_possible(self) -> bool:
        """Say whether the cache or the engine still has the image."""
        with Lease() as lease:
            is_cached = self._from_cache(LayerCache(lease, self.compression))
        return bool(is_cached or self._engine().image(self.id, self.cell.platform))

    def preview(self) -> str:
        """Let a dry run read the image as if it had been pushed, and return a digest for it."""
        with Lease() as lease:
            kept = LayerCache(lease, self.compression).sealed(self.id)
        if kept:
            return self.registry.preview_image(Image(kept.config.encode(), ()).described)
        return self.registry.preview_image(self._in_engine())

    def _in_engine(self) -> EngineImage:
        if not (tested := self._engine().image(self.id, self.cell.platform)):
            raise Unavailable(f"the image of {self.cell.id} has been removed", "Build it again.")
        return tested

    def send(self, owner: str, say: Callable[[str], object]) -> str:
        """Push the image, and return its digest. `owner` is the workspace's key."""
        with Lease() as lease:
            cache = LayerCache(lease, self.compression)
            image = self._from_cache(cache) or self._from_engine(cache)
            digest, kept = (
                push(self.registry, image, say, self._list_sources()).digest,
                cache.sealed(self.id),
            )
            if digest != self.id and not (kept and kept.compression == self.compression):
                # The containerd store must get the new blobs too, or a pull would skip them.
                with suppress(Halt):
                    if (engine := self.connect()).has_containerd:
                        load(engine, image, temporary_tag(owner, f"published {self.cell.key}"))
        return digest

    def _list_sources(self) -> list[str]:
        """Return the repositories that the image's layers may have come from."""
        config = self.cell.config
        names = [self.cell.fill(config.image or ""), self.cell.requirements.base, *config.cache_to]
        return [
            Registry(name).name for name in names if "/" in name and not re.search("[={]", name)
        ]

    def _is_in_registry(self, digest: str) -> bool:
        with suppress(Denied):  # as Quay answers until a repository's first push
            return self.registry.has_blob(digest)
        return False

    def _from_cache(self, cache: LayerCache) -> Image | None:
        return cache.sealed_image(self.id, self._is_in_registry)

    def _from_engine(self, cache: LayerCache) -> Image:
        engine, tested = self._engine(), self._in_engine()
        sealed = manifest.from_labels(tested.labels)
        if sealed and (base := engine.image(sealed.base.id or "none", tested.platform)):
            export.export_base(engine, base, cache)
        known = cache.list_layers(tested, [sealed.base.id] if sealed else [], self._is_in_registry)
        return export.export_sealed_image(engine, tested, known, cache.blobs)

    def _engine(self) -> Engine:
        try:
            return self.connect()
        except Halt as error:
            message = f"imgbuild's cache has lost a part of {self.cell.id}, and {error.message}"
            raise Unavailable(
                message, "Start the engine that built it, or build it again."
            ) from error
