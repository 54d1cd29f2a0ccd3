"""Sending a tested image to its registry: from the cache, or else from the engine's copy."""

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
from imgbuild.oci.description import Description
from imgbuild.oci.image import Image
from imgbuild.oci.layer import Layer
from imgbuild.oci.push import push
from imgbuild.release import tags
from imgbuild.support.cache import Lease


class Upload:
    """The image that one run record names."""

    def __init__(
        self, cell: Cell, record: RunRecord, compression: Compression, connect: Connect
    ) -> None:
        self.cell, self.id, self.compression = cell, str(record.image.id), compression
        self.registry, self.connect = tags.registry_of(cell), connect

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
            digest, kept = push(self.registry, image, say).digest, cache.sealed(self.id)
            if digest != self.id and not (kept and kept.compression == self.compression):
                # The containerd store must get the new blobs too, or a pull would skip them.
                with suppress(Halt):
                    if (engine := self.connect()).has_containerd:
                        load(engine, image, temporary_tag(owner, f"published {self.cell.key}"))
        return digest

    def _list_cached_layers(self, cache: LayerCache, image: Description) -> dict[str, Layer]:
        """Return those of an image's layers that the cache has."""
        sealed = manifest.from_labels(image.labels)
        base = sealed and cache.base(sealed.base.id, image.platform)
        recalled = {each: cache.recall(each, self._is_in_registry) for each in image.layers}
        return {k: layer for k, layer in recalled.items() if layer} | (
            base.by_diff_id if base else {}
        )

    def _is_in_registry(self, digest: str) -> bool:
        with suppress(Denied):  # as Quay answers until a repository's first push
            return self.registry.has_blob(digest)
        return False

    def _from_cache(self, cache: LayerCache) -> Image | None:
        if not (kept := cache.sealed(self.id)):
            return None
        described = Image(config := kept.config.encode(), ()).described
        known = self._list_cached_layers(cache, described)
        is_whole = known.keys() >= set(described.layers)
        return Image(config, tuple(known[each] for each in described.layers)) if is_whole else None

    def _from_engine(self, cache: LayerCache) -> Image:
        engine, tested = self._engine(), self._in_engine()
        sealed = manifest.from_labels(tested.labels)
        if sealed and (base := engine.image(sealed.base.id, tested.platform)):
            export.export_base(engine, base, cache)
        return export.export_sealed_image(
            engine, tested, self._list_cached_layers(cache, tested), cache.blobs
        )

    def _engine(self) -> Engine:
        try:
            return self.connect()
        except Halt as error:
            message = f"imgbuild's cache has lost a part of {self.cell.id}, and {error.message}"
            raise Unavailable(
                message, "Start the engine that built it, or build it again."
            ) from error
