"""Building a project's own Dockerfile: on the row's image, or as it is."""

import glob
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from imgbuild.build.backend import Request
from imgbuild.build.events import BuildError
from imgbuild.build.inputs import BuildInputs
from imgbuild.build.secrets import secrets_of
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.fetch import settings
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.render.plan import Step
from imgbuild.render.user_files import Chooser, UserFile


class Misread(Exception):
    """The builder used a file or an image that the build's inputs lack, so it must start again."""


def _step_in(instruction: str) -> Step | None:
    shown = re.match(r"(?:\[[^]]*\] )?(RUN .{0,100})", instruction, re.I)
    return Step(name=" ".join(shown[1].split()), about="", command=("run",)) if shown else None


def request(
    engine: Engine, inputs: BuildInputs, own: OwnDockerfile, network: str | None, *, use_cache: bool
) -> Request:
    """Return the request that builds a Dockerfile from the files that it reads."""
    # Builders keep these arguments out of an image's history.
    proxies = {k: v for k, v in settings.network_env().items() if k.lower().endswith("_proxy")}
    others = inputs.others
    return Request(
        kind="own",
        entries=own.files,
        file=own.name,
        target=inputs.cell.config.target,
        platform=inputs.cell.platform,
        images={},
        renamed={name: each for name, each in others.items() if each.platform != engine.platform},
        bases=tuple(others.values()),
        arguments=proxies | own.arguments,
        secrets=secrets_of(inputs.cell),
        network=network,
        use_cache=use_cache,
        step_in=_step_in,
    )


def with_whole_context(
    asked: Request, own: OwnDockerfile, generated: set[Path], *, buildkit: bool
) -> Request:
    """Give the builder what `docker build` would, less the files that imgbuild writes."""
    entries: dict[str, bytes | UserFile] = {own.name: own.files[own.name]}
    if not buildkit:
        chooser = Chooser(own.folder, generated, rules=str(own.rules or ""), as_docker=True)
        entries |= chooser.in_place(own.folder)
        if not (own.folder / own.name).exists():  # the builder drops one that its rules name
            entries[".dockerignore"] = f".dockerignore\n{own.name}\n".encode()
        return replace(asked, entries=entries)
    ours = (path for path in generated if path.is_relative_to(own.folder) and path != own.folder)
    names = sorted(glob.escape(path.relative_to(own.folder).as_posix()) for path in ours)
    rules = "\n".join(["", "**/.imgbuild", *(f"/{name}" for name in names)]).encode()
    entries[f"{own.name}.dockerignore"] = (own.rules.read_bytes() if own.rules else b"") + rules
    return replace(asked, entries=entries, folder=own.folder, used=own.files)


@contextmanager
def built(
    run: Callable[[Request], AbstractContextManager[EngineImage]],
    asked: Request,
    has_misread: Callable[[list[str]], bool],
) -> Iterator[EngineImage]:
    """Build with `run`. `has_misread` gets the instructions that the builder has shown."""
    shown = list[str]()

    def step_in(instruction: str) -> Step | None:
        shown.append(instruction)
        return asked.step_in(instruction)

    with ExitStack() as stack:
        try:
            image = stack.enter_context(run(replace(asked, step_in=step_in)))
        except BuildError:
            if has_misread(shown):
                raise Misread from None
            raise
        if has_misread(shown):
            raise Misread
        yield image
