"""An image in the engine to one whose bytes imgbuild holds. Each layer leaves the engine once."""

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
from imgbuild.oci.packing import media_type_of
from imgbuild.oci.registry import Registry
from imgbuild.scan.readers import unpacked
from imgbuild.support import cancel
from imgbuild.support.once import Once

_taking_base = Once[None]()


def _taken(
    engine: Engine,
    image: EngineImage,
    known: Mapping[str, Layer],
    keep: Callable[[io.BufferedReader], Layer],
) -> Image:
    """Take an image's config out of the engine, and with `keep` each layer that is not `known`."""
    found = dict(known)

    def take(blob: io.BufferedReader) -> str:
        layer = keep(blob)
        return found.setdefault(layer.diff_id, layer).diff_id

    wanted = set(image.layers) - known.keys()
    held = [layer.packed().digest for layer in known.values() if engine.has_containerd]
    config = export(engine, image, wanted, take, held)
    return Image(config, tuple(found[each] for each in image.layers))


def built_on(beneath: Image | None, engine: Engine, image: EngineImage, blobs: Blobs) -> Image:
    """Take what a builder has added to an image, packed as it will be published."""
    known = {each: layer for each in image.layers if (layer := blobs.recall(each))}
    known |= beneath.by_diff_id if beneath else {}
    return _taken(engine, image, known, lambda blob: blobs.pack(chunks_of(unpacked(blob))))


def sealed(engine: Engine, image: EngineImage, known: Mapping[str, Layer], blobs: Blobs) -> Image:
    """Take an image that imgbuild has loaded. The containerd store still has its packed layers."""
    kind = ZSTD if blobs.compression == "zstd" else GZIP

    def keep(blob: io.BufferedReader) -> Layer:
        is_ours = engine.has_containerd and media_type_of(blob.peek(4)) == kind
        kept = blobs.layer(blobs.keep(blob)) if is_ours else None
        return kept or blobs.pack(chunks_of(unpacked(blob)))

    return _taken(engine, image, known, keep)


def base_of(engine: Engine, base: EngineImage, cache: LayerCache, *, anew: bool = False) -> Image:
    """Take a base, with the blobs that its registry has, so that images can share them with it."""
    with _taking_base.turn((base.id, base.platform)):
        if anew or not (found := cache.base(base.id, base.platform)):
            cache.keep_base(base.id, base.platform, *_keep_base(engine, base, cache.blobs))
            found = cache.base(base.id, base.platform)
    assert found, "the lease holds it"
    return found


def _keep_base(engine: Engine, base: EngineImage, blobs: Blobs) -> tuple[bytes, list[Stored]]:
    """Only the containerd store keeps a base's blobs. For the others, its registry is asked."""
    found: dict[str, Stored] = {}

    def take(blob: io.BufferedReader) -> str:
        stored = blobs.keep(blob)
        return found.setdefault(stored.diff_id, stored).diff_id

    for name in () if engine.has_containerd else base.digests:
        with suppress(ImgbuildError):  # the engine may know a mirror that we do not
            _take_from_registry(name, base, take)
            break
        cancel.checkpoint()
    config = export(engine, base, set(base.layers) - found.keys(), take)
    return config, [found[each] for each in base.layers]


def _take_from_registry(
    name: str, base: EngineImage, take: Callable[[io.BufferedReader], str]
) -> None:
    registry = Registry(name)
    manifest = registry.image_manifest(name.rpartition("@")[2], base.platform)
    if not manifest or registry.image(manifest).layers != base.layers:
        raise Unavailable(f"{name} is not in its registry")
    for entry in manifest["layers"]:
        with registry.blob(entry["digest"]) as blob:
            take(blob)
