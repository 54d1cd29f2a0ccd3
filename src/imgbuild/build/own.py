"""Building a project's own Dockerfile on the row's image."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from imgbuild.build.backend import Request, descends
from imgbuild.build.inputs import BuildInputs
from imgbuild.build.side import SideBuilds
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.fetch import settings
from imgbuild.render.own_dockerfile import ARGUMENT, not_ours
from imgbuild.render.plan import Step


def _step_in(instruction: str) -> Step | None:
    shown = re.match(r"(?:\[[^]]*\] )?(RUN .{0,100})", instruction, re.I)
    return Step(name=" ".join(shown[1].split()), about="", command=("run",)) if shown else None


@contextmanager
def built_on(
    start: EngineImage,
    engine: Engine,
    side: SideBuilds,
    inputs: BuildInputs,
    secrets: Mapping[str, str],
) -> Iterator[EngineImage]:
    cell, own = inputs.cell, side.job.context.own
    assert own
    # Builders keep these arguments out of an image's history.
    proxies = {k: v for k, v in settings.network_env().items() if k.lower().endswith("_proxy")}
    request = Request(
        kind="own",
        entries=own.files,
        file=own.name,
        target=cell.config.target,
        platform=cell.platform,
        images={ARGUMENT: start},
        renamed={
            n: image for n, image in inputs.others.items() if image.platform != engine.platform
        },
        arguments=proxies | own.arguments,
        secrets=secrets,
        network=side.job.network,
        use_cache=side.job.use_cache,
        step_in=_step_in,
    )
    with side.run(engine, request) as image:
        if not descends(image, start):
            raise not_ours(cell, "lacks the layers of imgbuild's image")
        yield image
