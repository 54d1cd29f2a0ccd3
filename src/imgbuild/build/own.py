"""Building a project's own Dockerfile on the row's image."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from imgbuild.build.backend import Request, descends
from imgbuild.build.events import BuildError
from imgbuild.build.inputs import BuildInputs
from imgbuild.build.secrets import secrets_of
from imgbuild.build.steps import StepRunner
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.fetch import settings
from imgbuild.render.own_dockerfile import ARGUMENT, not_ours
from imgbuild.render.plan import Step


class Misread(Exception):
    """The builder used a file or an image that the build's inputs lack, so it must start again."""


def _step_in(instruction: str) -> Step | None:
    shown = re.match(r"(?:\[[^]]*\] )?(RUN .{0,100})", instruction, re.I)
    return Step(name=" ".join(shown[1].split()), about="", command=("run",)) if shown else None


@contextmanager
def built_on(
    start: EngineImage,
    engine: Engine,
    runner: StepRunner,
    inputs: BuildInputs,
    has_misread: Callable[[list[str]], bool],
) -> Iterator[EngineImage]:
    """Build the project's Dockerfile. `has_misread` gets the instructions that were shown."""
    cell, own, shown = inputs.cell, runner.job.context.own, list[str]()
    assert own

    def step_in(instruction: str) -> Step | None:
        shown.append(instruction)
        return _step_in(instruction)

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
        secrets=secrets_of(cell),
        network=runner.job.network,
        use_cache=runner.job.use_cache,
        step_in=step_in,
    )
    with ExitStack() as stack:
        try:
            image = stack.enter_context(runner.run(engine, request))
        except BuildError:
            if has_misread(shown):
                raise Misread from None
            raise
        if has_misread(shown):
            raise Misread
        if not descends(image, start):
            raise not_ours(cell, "lacks the layers of imgbuild's image")
        yield image
