"""What a builder is given, and the interface that BuildKit and the classic builder share."""

import json
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from imgbuild.build.events import Listener
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.errors import Halt, ImgbuildError, Unavailable
from imgbuild.model import Cell, Platform
from imgbuild.render import host
from imgbuild.render.context import Context
from imgbuild.render.dockerfile import LAYER, render_dockerfile
from imgbuild.render.plan import Step
from imgbuild.render.user_files import UserFile
from imgbuild.support.limits import timeout

Entries = Mapping[str, bytes | UserFile]


# A builder takes a parent only by name, and an engine pushes only what has one. No registry can
# answer for this one.
SCRATCH = "imgbuild.invalid/unsealed"


@dataclass(frozen=True, kw_only=True)
class Request:
    """One run of a builder, on our Dockerfile or on the project's."""

    kind: str  # BuildKit keeps one copy of the context for each kind
    entries: Entries
    folder: Path | None = None  # the context, if `entries` has only the Dockerfile and its rules
    used: Mapping[str, UserFile] = field(
        default_factory=dict
    )  # the files of `folder` that it reads
    file: str = "Dockerfile"
    target: str | None = None
    platform: Platform
    images: Mapping[str, EngineImage]  # the arguments that name an image
    renamed: Mapping[str, EngineImage] = field(default_factory=dict)  # by the Dockerfile's names
    parents: Mapping[str, EngineImage] = field(default_factory=dict)  # other cells', by those names
    cache_from: tuple[str, ...] = ()  # as buildx takes them
    cache_to: tuple[str, ...] = ()
    bases: tuple[EngineImage, ...] = ()  # all that the Dockerfile names itself
    arguments: Mapping[str, str]
    settings: str = field(default="", repr=False)  # the host's, packed
    secrets: Mapping[str, str] = field(repr=False)  # by their ids
    network: str | None
    use_cache: bool
    step_in: Callable[[str], Step | None]  # the step that a builder shows as this instruction


@dataclass(frozen=True, kw_only=True)
class Job:
    """One build: an image's last layers, or with `side` a few steps whose result is taken out."""

    cell: Cell
    context: Context
    parent: EngineImage
    side: tuple[Step, ...] | None = None
    more: Entries = field(default_factory=dict)  # inputs that the context lacks
    arguments: Mapping[str, str]
    network: str | None
    use_cache: bool
    fetched: Mapping[str, UserFile]
    settings: str = field(repr=False)  # the host's indexes and proxies, packed
    secrets: Mapping[str, str] = field(repr=False)
    cuda_from: EngineImage | None

    @property
    def steps(self) -> tuple[Step, ...]:
        plan = self.context.plan
        return (*plan.finish, *plan.runs) if self.side is None else self.side

    def request(self, *, buildkit: bool) -> Request:
        return Request(
            kind="image" if self.side is None else "side",
            entries=self._list_context(buildkit=buildkit),
            platform=self.parent.platform,
            images={"BASE": self.parent}
            | ({"CUDA_FROM": self.cuda_from} if self.cuda_from else {}),
            arguments=self.arguments,
            settings=self.settings,
            secrets={f"user-{name}": value for name, value in self.secrets.items()},
            network=self.network,
            use_cache=self.use_cache,
            step_in=self._find_step,
        )

    def _list_context(self, *, buildkit: bool) -> dict[str, bytes | UserFile]:
        """Return the Dockerfile, and the files of the context that it uses."""
        context, installs = self.context, any(step.installs for step in self.steps)
        available = {**context.generated, **context.user_files, **self.fetched, **self.more}
        used = ["vendor/tools", *(place for step in self.steps for place in step.inputs)]
        if self.side is None:
            used += (f"files/{number}" for number in range(len(self.cell.config.copy)))
        starts = tuple(f"{place}/" for place in used)
        needed = {name: entry for name, entry in available.items() if f"{name}/".startswith(starts)}
        text = render_dockerfile(
            self.cell,
            context.plan,
            "top" if self.side is None else "side",
            buildkit=buildkit,
            side=self.side or (),
        )
        tools = host.fetch_tools(self.cell.targets.platform, installers=installs)
        return {**needed, **tools, "Dockerfile": text.encode()}

    def _find_step(self, instruction: str) -> Step | None:
        with suppress(ValueError):
            words = json.loads(instruction[instruction.index(json.dumps(LAYER)[:-1]) :])
            command = tuple(words[len(LAYER) :])
            return next((step for step in self.steps if step.command == command), None)
        return None


class Backend(Protocol):
    name: str

    def build(
        self, engine: Engine, request: Request, listen: Listener
    ) -> AbstractContextManager[EngineImage]:
        """Build the image. It keeps a temporary tag until the block ends."""


@contextmanager
def scratch_name(engine: Engine, owner: str) -> Iterator[str]:
    """Give a name for an unsealed image, until the block ends. `owner` is the workspace's key."""
    name = f"{SCRATCH}:{owner}-{uuid.uuid4().hex[:12]}"
    try:
        yield name
    finally:
        with suppress(ImgbuildError):  # if this fails, the next run removes the tag
            engine.reconnect().remove(name)


def is_built_on(image: EngineImage, parent: EngineImage) -> bool:
    """Say whether an image has all of the parent's layers.

    The parent's tag may have moved meanwhile.
    """
    return image.layers[: len(parent.layers)] == parent.layers


def replaced_error() -> Unavailable:
    return Unavailable("an image was removed or replaced during the build", "Run again.")


def timeout_error() -> Halt:
    fix = "If it is only slow, raise IMGBUILD_BUILD_TIMEOUT."
    return Halt(f"the build took longer than {timeout('BUILD')} s", fix)


def ran_out_of_space(*lines: str) -> bool:
    """Say whether a step's output shows a full disk. micromamba says only that a write failed."""
    return any(re.search("no space left|libmamba Write failed", line, re.I) for line in lines)
