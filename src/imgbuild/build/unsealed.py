"""Building an image as far as its audit: our layers, the last steps, and a project's Dockerfile."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from imgbuild.build import own, taken
from imgbuild.build.assembly import Assembly
from imgbuild.build.backend import descends
from imgbuild.build.inputs import BuildInputs
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.oci.image import Image
from imgbuild.render.own_dockerfile import ARGUMENT, not_ours


@dataclass(frozen=True)
class Unsealed:
    image: Image
    in_engine: EngineImage  # the builder's own copy, which lasts until the block ends
    own_count: int  # how many of its last layers the user's own steps have added


@contextmanager
def built(
    engine: Engine,
    assembly: Assembly,
    inputs: BuildInputs,
    has_misread: Callable[[list[str]], bool],
) -> Iterator[Unsealed]:
    """Build a cell's image, and take its new layers out of the engine."""
    runner, job, of_runs = assembly.runner, assembly.job, _layers_of_runs(inputs)
    with runner.built(engine, replace(job, parent=assembly.run())) as start:
        if not (dockerfile := job.context.own):
            yield Unsealed(assembly.take(start), start, of_runs)
            return
        asked = own.request(engine, inputs, dockerfile, job.network, use_cache=job.use_cache)
        asked = replace(asked, images={ARGUMENT: start})
        with own.built(partial(runner.run, engine), asked, has_misread) as last:
            if not descends(last, start):
                raise not_ours(inputs.cell, "lacks the layers of imgbuild's image")
            yield Unsealed(
                assembly.take(last), last, of_runs + len(last.layers) - len(start.layers)
            )


@contextmanager
def adopted(
    engine: Engine, assembly: Assembly, inputs: BuildInputs, baked: EngineImage
) -> Iterator[Unsealed]:
    """Take an image that `docker buildx bake` has built."""
    image = taken.built_on(assembly.base(), engine, baked, assembly.runner.blobs)
    yield Unsealed(image, baked, _layers_of_runs(inputs))


def _layers_of_runs(inputs: BuildInputs) -> int:
    """Count the template's last layers: one for each `run` line, and one for a user's volumes."""
    config = inputs.cell.config
    return len(config.run) + bool(config.volumes and config.user)
