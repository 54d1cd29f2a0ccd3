"""Building a project's Dockerfile, for a Dockerfile row or on top of a locked row's image."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from imgbuild.build import export, failed_step, remote_cache, user_dockerfile
from imgbuild.build.backend import Request, is_built_on
from imgbuild.build.events import Listener
from imgbuild.build.parents import load_unsealed_parents
from imgbuild.build.steps import temporary_tag
from imgbuild.engine.client import EngineImage
from imgbuild.layers.cache import LayerCache
from imgbuild.model import Finding
from imgbuild.oci.image import Image
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.workflow.rows.pipeline import RowBuilder


@dataclass(frozen=True)
class Built:
    in_engine: EngineImage
    image: Image
    base_name: str
    base: EngineImage | None  # of a parent, its sealed image
    base_layers: int


@contextmanager
def build_dockerfile(
    row: RowBuilder,
    dockerfile: OwnDockerfile,
    cache: LayerCache,
    listen: Listener,
    adjust: Callable[[Request], Request],
    export_result: Callable[[EngineImage], Image] | None = None,
) -> Iterator[Built]:
    """Build with the request that `adjust` gives. If the block succeeds, write the row's caches."""
    inputs, engine, owner = row.inputs, row.containers.engine, row.preparer.workspace.key
    cell, builder = inputs.cell, row.backend.name
    keep_as = temporary_tag(owner, f"failed {cell.key}")
    run = partial(
        failed_step.build_keeping_last_state, row.backend, engine, listen=listen, keep_as=keep_as
    )
    with load_unsealed_parents(engine, inputs, cache, owner) as parents:
        named = {name: in_engine for name, (in_engine, _) in parents.items()}
        request = user_dockerfile.make_request(
            engine, inputs, dockerfile, row.network, use_cache=row.use_cache, parents=named
        )
        request = remote_cache.add_inline_cache(adjust(request), cell, engine, builder)
        has_missed_an_input = partial(row.preparer.missed_an_input, cell)
        with user_dockerfile.build_and_check_inputs(run, request, has_missed_an_input) as built:
            row.preparer.progress(cell.key, "reading its layers")
            bases = [
                each for each in {**inputs.others, **named}.items() if is_built_on(built, each[1])
            ]
            name, base = max(bases, key=lambda each: len(each[1].layers), default=("scratch", None))
            if export_result:
                image = export_result(built)
            elif name in parents:
                image = export.export_new_layers(parents[name][1], engine, built, cache.blobs)
            else:
                beneath = export.export_base(engine, base, cache) if base else None
                image = export.export_new_layers(beneath, engine, built, cache.blobs)
            yield Built(
                built, image, name, inputs.parents.get(name, base), len(base.layers) if base else 0
            )
        if cell.config.cache_to:
            row.preparer.progress(cell.key, "writing the build cache")
            exporting = partial(row.backend.build, engine, listen=listen)
            _write_caches(
                row, request, exporting if remote_cache.can_export(engine, builder) else None, image
            )


def _write_caches(
    row: RowBuilder, request: Request, run: remote_cache.Run | None, image: Image
) -> None:
    if not run:
        row.notes.append(Finding("harmless", "info", remote_cache.ONLY_LAST_STAGE, "Nothing."))
    if problem := remote_cache.write_caches(row.inputs.cell, request, run, image):
        fix = "Check `cache_to`, and the credentials for it. The next build is only slower."
        message = f"the build cache of {row.inputs.cell.id} was not written"
        row.notes.append(Finding("build-failed", "warning", message, fix, (problem[:400],)))
