"""What a back end is given, and what it must do."""

import json
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from imgbuild.build.events import Listener
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.errors import Halt
from imgbuild.fetch import store
from imgbuild.model import Cell
from imgbuild.render import host
from imgbuild.render.context import Context
from imgbuild.render.dockerfile import LAYER
from imgbuild.render.plan import Step
from imgbuild.render.user_files import UserFile
from imgbuild.support.limits import timeout

Entries = Mapping[str, bytes | UserFile]


@dataclass(frozen=True, kw_only=True)
class Job:
    cell: Cell
    context: Context
    base: EngineImage
    salt: str  # stands for all that the first step depends on outside the context
    arguments: Mapping[str, str]
    network: str | None
    use_cache: bool
    fetched: Mapping[str, UserFile]
    settings: str = field(repr=False)  # the host's indexes and proxies, packed
    secrets: Mapping[str, str] = field(repr=False)
    cuda_from: EngineImage | None

    @property
    def entries(self) -> dict[str, bytes | UserFile]:
        entries: dict[str, bytes | UserFile] = {**self.context.generated, **self.context.user_files}
        return entries | {**self.fetched, **host.installers()}

    def prefetched(self, step: Step) -> dict[str, UserFile]:
        """The step's wheels that this machine has downloaded already, each under its hash."""
        python = (
            "3.12" if step.command[0] == "cuda-wheels" else self.context.lock.versions()["python"]
        )
        paths = (store.wheel_for(pin.sha256, python) for pin in step.pins if not pin.file)
        return {f"{p.parent.name}/{p.name}": UserFile.plain(p) for p in paths if p}

    def step_in(self, instruction: str) -> Step | None:
        """The step that a builder shows as this instruction."""
        with suppress(ValueError):
            words = json.loads(instruction[instruction.index(f'["{LAYER}"') :])[1:]
            command = tuple(word for word in words if not re.fullmatch("--(out|key)=.*", word))
            return next((s for s in self.context.plan.every if s.command == command), None)
        return None


class Backend(Protocol):
    name: str

    def built(
        self, engine: Engine, job: Job, listen: Listener
    ) -> AbstractContextManager[EngineImage]:
        """Build the image. It may be removed after the block."""

    def extend(
        self, engine: Engine, parent: EngineImage, steps: str, entries: Entries, listen: Listener
    ) -> EngineImage:
        """An untagged image: the parent's very layers, and these instructions."""

    def keys(self, job: Job) -> list[str]:
        """The job's keys in the builder's cache, if that is kept apart from its images."""


def too_long() -> Halt:
    fix = "If it is only slow, raise IMGBUILD_BUILD_TIMEOUT."
    return Halt(f"the build took longer than {timeout('BUILD')} s", fix)


def ran_out_of_space(*lines: str) -> bool:
    """micromamba does not say why a write failed, and frees the space before its step ends."""
    return any(re.search("no space left|libmamba Write failed", line, re.I) for line in lines)
