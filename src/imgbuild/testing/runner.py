"""What a test runs in an image, and the interface of whatever runs it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from imgbuild.engine.containers import Outcome
from imgbuild.engine.gpus import GpuOffer

CommandKind = Literal[
    "smoke", "program-smoke", "locked-packages", "imports", "start", "help", "script", "list-gpus"
]


@dataclass(frozen=True)
class Gpu:
    """A GPU, as a container has seen it."""

    item: str = ""  # how CUDA_VISIBLE_DEVICES names it, if the container has several
    name: str | None = None
    arch: str | None = None
    is_real: bool = False  # a stand-in driver has no device node
    driver: str | None = None
    node: str | None = None  # in a cluster


@dataclass(frozen=True, kw_only=True)
class TestCommand:
    """One container of the image."""

    kind: CommandKind
    argv: tuple[str, ...]  # replaces the image's entrypoint and command
    title: str  # for the log; for a script, it is also the test's name
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None  # in place of the image's own, on a read-only root
    has_network: bool = False
    needs_gpu: bool = False
    gpu: Gpu | None = None  # the one that it tests
    # For a start.
    seconds: int = 0  # how long the program has
    probe: tuple[str, ...] = ()  # a command or an address, which succeeds once it is ready
    watcher: tuple[str, ...] = ()  # goes in front of `argv`, and reports background jobs

    @property
    def probe_url(self) -> str | None:
        return self.probe[0] if self.probe and self.probe[0].startswith("http://") else None


class Runner(Protocol):
    """Runs commands in one image."""

    @property
    def slowdown(self) -> int:
        """How many times longer commands may take. It is more than 1 only under emulation."""

    def find_gpus(self) -> GpuOffer:
        """Find out whether a command can be given GPUs."""

    def run(self, command: TestCommand) -> Outcome:
        """Run a command to its end. A start runs until it ends, is ready or has had its time."""
