"""Giving a builder the images of other cells, without their seals."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from imgbuild import manifest
from imgbuild.build import export
from imgbuild.build.backend import scratch_name
from imgbuild.build.inputs import BuildInputs
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.load import load
from imgbuild.layers.cache import LayerCache
from imgbuild.oci.image import FIXED_DATE, Image


@contextmanager
def load_unsealed_parents(
    engine: Engine, inputs: BuildInputs, cache: LayerCache, owner: str
) -> Iterator[dict[str, tuple[EngineImage, Image]]]:
    """Give each parent's image in the engine and in the cache, until the block ends."""
    parents = {}
    with ExitStack() as names:
        for name, sealed in inputs.parents.items():
            whole = cache.sealed_image(sealed.id) or export.export_base(engine, sealed, cache)
            labels = {k: v for k, v in sealed.labels.items() if not manifest.is_seal_label(k)}
            settings = {**whole.described.config, "Labels": labels}
            image = whole.without(whole.layers[-1]).with_config(settings, FIXED_DATE)
            tag = names.enter_context(scratch_name(engine, owner))
            parents[name] = replace(load(engine, image, tag), tags=(tag,)), image
        yield parents
