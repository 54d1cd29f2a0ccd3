"""Exporting an image from the engine to the cache. Each layer leaves the engine only once."""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress

from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.export import export
from imgbuild.errors import ImgbuildError, Unavailable
from imgbuild.layers.cache import LayerCache
from imgbuild.layers.stored import Blobs, Stored
from imgbuild.oci.image import Image
from imgbuild.oci.layer import GZIP, ZSTD, Layer, chunks_of
from imgbuild.oci.packing import detect_media_type
from imgbuild.oci.registry import Registry
from imgbuild.scan.readers import unpacked
from imgbuild.support import cancel
from imgbuild.support.once import Once

_exporting_base = Once[None]()


def _export_image(
    engine: Engine,
    image: EngineImage,
    known: Mapping[str, Layer],
    keep: Callable[[io.BufferedReader], Layer],
) -> Image:
    """Export an image's config, and with `keep` each layer that is not `known`."""
    layers = dict(known)

    def store(blob: io.BufferedReader) -> str:
        layer = keep(blob)
        return layers.setdefault(layer.diff_id, layer).diff_id

    wanted = set(image.layers) - known.keys()
    cached_blobs = [layer.packed().digest for layer in known.values() if engine.has_containerd]
    config = export(engine, image, wanted, store, cached_blobs)
    return Image(config, tuple(layers[each] for each in image.layers))


def export_new_layers(
    parent: Image | None, engine: Engine, image: EngineImage, blobs: Blobs
) -> Image:
    """Export and compress the layers that a builder has added to `parent`."""
    known = {each: layer for each in image.layers if (layer := blobs.recall(each))}
    known |= parent.by_diff_id if parent else {}
    return _export_image(engine, image, known, lambda blob: blobs.pack(chunks_of(unpacked(blob))))


def export_sealed_image(
    engine: Engine, image: EngineImage, known: Mapping[str, Layer], blobs: Blobs
) -> Image:
    """Export an image that imgbuild has loaded.

    The containerd store still has its compressed layers.
    """
    kind = ZSTD if blobs.compression == "zstd" else GZIP

    def keep(blob: io.BufferedReader) -> Layer:
        is_ours = engine.has_containerd and detect_media_type(blob.peek(4)) == kind
        kept = blobs.layer(blobs.keep(blob)) if is_ours else None
        return kept or blobs.pack(chunks_of(unpacked(blob)))

    return _export_image(engine, image, known, keep)


def export_base(
    engine: Engine, base: EngineImage, cache: LayerCache, *, anew: bool = False
) -> Image:
    """Export a base with the blobs that its registry has, so that published images share those
    blobs.
    """
    with _exporting_base.turn((base.id, base.platform)):
        if anew or not (cached := cache.base(base.id, base.platform)):
            cache.keep_base(base.id, base.platform, *_store_base(engine, base, cache.blobs))
            cached = cache.base(base.id, base.platform)
    assert cached, "the lease holds it"
    return cached


def _store_base(engine: Engine, base: EngineImage, blobs: Blobs) -> tuple[bytes, list[Stored]]:
    """Store a base's blobs.

    They come from its registry, unless the engine's store is containerd's.
    """
    by_diff_id: dict[str, Stored] = {}

    def store(blob: io.BufferedReader) -> str:
        stored = blobs.keep(blob)
        return by_diff_id.setdefault(stored.diff_id, stored).diff_id

    for name in () if engine.has_containerd else base.digests:
        with suppress(ImgbuildError):  # the engine may know a mirror that we do not
            _download_layers(name, base, store)
            break
        cancel.checkpoint()
    config = export(engine, base, set(base.layers) - by_diff_id.keys(), store)
    return config, [by_diff_id[each] for each in base.layers]


def _download_layers(
    name: str, base: EngineImage, store: Callable[[io.BufferedReader], str]
) -> None:
    registry = Registry(name)
    manifest = registry.image_manifest(name.rpartition("@")[2], base.platform)
    if not manifest or registry.image(manifest).layers != base.layers:
        raise Unavailable(f"{name} is not in its registry")
    for entry in manifest["layers"]:
        with registry.blob(entry["digest"]) as blob:
            store(blob)
