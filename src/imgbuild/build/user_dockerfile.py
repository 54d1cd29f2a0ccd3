"""Building a project's own Dockerfile: on the row's image, or as it is."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from imgbuild.build import remote_cache
from imgbuild.build.backend import Request
from imgbuild.build.events import BuildError
from imgbuild.build.inputs import BuildInputs
from imgbuild.build.secrets import read_secrets
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.fetch import settings
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.render.plan import Step
from imgbuild.render.user_files import Chooser, UserFile


class MissedInput(Exception):
    """The builder used a file or an image that the build's inputs lack, so it must start again."""


def _describe_step(instruction: str) -> Step | None:
    shown = re.match(r"(?:\[[^]]*\] )?(RUN .{0,100})", instruction, re.I)
    return Step(name=" ".join(shown[1].split()), about="", command=("run",)) if shown else None


def make_request(
    engine: Engine,
    inputs: BuildInputs,
    dockerfile: OwnDockerfile,
    network: str | None,
    *,
    use_cache: bool,
    parents: Mapping[str, EngineImage],
) -> Request:
    """Return the request that builds a Dockerfile from the files that it reads."""
    # Builders keep these arguments out of an image's history.
    proxies = {k: v for k, v in settings.network_env().items() if k.lower().endswith("_proxy")}
    others, cell = inputs.others, inputs.cell
    foreign = {name: each for name, each in others.items() if each.platform != engine.platform}
    return Request(
        kind="own",
        entries=dockerfile.files,
        file=dockerfile.name,
        target=inputs.cell.config.target,
        platform=inputs.cell.platform,
        images={},
        renamed=foreign,
        parents=parents,
        cache_from=remote_cache.spell_out(cell, cell.config.cache_from) if use_cache else (),
        bases=(*others.values(), *parents.values()),
        arguments=proxies | dockerfile.arguments,
        secrets=read_secrets(inputs.cell),
        network=network,
        use_cache=use_cache,
        step_in=_describe_step,
    )


def add_whole_context(
    request: Request, dockerfile: OwnDockerfile, generated: set[Path], *, buildkit: bool
) -> Request:
    """Give the builder what `docker build` would, less the files that imgbuild writes."""
    entries: dict[str, bytes | UserFile] = {dockerfile.name: dockerfile.files[dockerfile.name]}
    if not buildkit:
        chooser = Chooser(
            dockerfile.folder, generated, rules=str(dockerfile.rules or ""), as_docker=True
        )
        entries |= chooser.in_place(dockerfile.folder)
        if not (
            dockerfile.folder / dockerfile.name
        ).exists():  # the builder drops one that its rules name
            entries[".dockerignore"] = f".dockerignore\n{dockerfile.name}\n".encode()
        return replace(request, entries=entries)
    written = (
        path
        for path in generated
        if path.is_relative_to(dockerfile.folder) and path != dockerfile.folder
    )
    names = sorted(glob.escape(path.relative_to(dockerfile.folder).as_posix()) for path in written)
    rules = "\n".join(["", "**/.imgbuild", *(f"/{name}" for name in names)]).encode()
    entries[f"{dockerfile.name}.dockerignore"] = (
        dockerfile.rules.read_bytes() if dockerfile.rules else b""
    ) + rules
    return replace(request, entries=entries, folder=dockerfile.folder, used=dockerfile.files)


@contextmanager
def build_and_check_inputs(
    run: Callable[[Request], AbstractContextManager[EngineImage]],
    request: Request,
    missed_an_input: Callable[[list[str]], bool],
) -> Iterator[EngineImage]:
    """Build with `run`, and raise `MissedInput` if the builder has used an input that was not
    hashed.

    `missed_an_input` gets the instructions that the builder has printed.
    """
    shown = list[str]()

    def step_in(instruction: str) -> Step | None:
        shown.append(instruction)
        return request.step_in(instruction)

    with ExitStack() as stack:
        try:
            image = stack.enter_context(run(replace(request, step_in=step_in)))
        except BuildError:
            if missed_an_input(shown):
                raise MissedInput from None
            raise
        if missed_an_input(shown):
            raise MissedInput
        yield image
