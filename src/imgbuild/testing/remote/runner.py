"""The interface of whatever runs the whole GPU plan on other machines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from imgbuild.engine.containers import Outcome
from imgbuild.errors import Unavailable
from imgbuild.oci.description import Description
from imgbuild.testing.results import Subject
from imgbuild.testing.runner import Gpu, TestCommand


@dataclass(frozen=True, kw_only=True)
class GpuPlan:
    subject: Subject  # its `image` is a name with a digest
    description: Description
    listing: TestCommand  # it shows which GPU the container has
    tests: Sequence[TestCommand]
    say: Callable[[str], object]  # for the cell's progress line


@dataclass(frozen=True, kw_only=True)
class PlanRun:
    """What came of the plan on one GPU."""

    gpu: Gpu = field(default_factory=Gpu)  # as far as it is known from outside the container
    listing: Outcome | None = None
    outcomes: Sequence[Outcome] = ()  # of the first tests. Those after a failure may not have run.
    unavailable: str | None = None  # why there is no such GPU
    fault: Unavailable | None = None  # what went wrong that is not the image's fault


class RemoteRunner(Protocol):
    def run_plan(self, plan: GpuPlan) -> list[PlanRun]:
        """Run the plan once on each kind of GPU that this runner reaches."""
