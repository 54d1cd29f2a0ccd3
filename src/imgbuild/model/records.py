"""What a command did with a cell: its result, its run record, and the state of its release."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

import pydantic

from imgbuild.model.measured import Support
from imgbuild.model.platform import AMD64, Platform
from imgbuild.model.results import (
    Component,
    Diff,
    Feature,
    Finding,
    Held,
    Package,
    Size,
    Stack,
    Status,
    TestResult,
    TestRun,
)


@dataclass(frozen=True, kw_only=True)
class ImageRef:
    """Where an image is: in an engine by its ID, and in a registry by its digest."""

    id: str | None = None
    tags: tuple[str, ...] = ()
    digest: str | None = None
    size: int | None = None


@dataclass(frozen=True, kw_only=True)
class Built:
    """What a sealed image was made from, and what it holds. build/inputs.py explains the hashes."""

    base: str | None = None  # what --base named
    source: str | None = None
    recipe: str | None = None
    inputs: str | None = None
    fingerprint: str | None = None
    identity: str | None = None
    sealed_identity: str | None = None
    components: tuple[Component, ...] = ()
    sizes: tuple[Size, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ReleaseState:
    """How an image stands in its registry. Only `publish` and `rollback` change it."""

    withdrawn: bool = False
    index: ImageRef | None = None  # what joins it with the other platforms' images
    joined: tuple[str, ...] = ()  # the digests in that index
    pull_bytes: int | None = None
    diff: Diff | None = None  # against the previous image
    # Its tags wait for a GPU test, or for another platform.
    is_waiting: Annotated[bool, pydantic.Field(exclude=True)] = False


@dataclass(frozen=True, kw_only=True)
class CellResult:
    """What a command found out about one cell. Without an image, its verdicts are a prediction."""

    # The cell.
    id: str
    framework: str
    version: str
    targets: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    row: str | None = None  # a hash of its row; imgbuild 0.1 stored none
    platform: Platform = AMD64
    is_part: bool = False  # one of several platforms' results for this id
    is_cpu: bool = False
    release: str | None = None
    values: dict[str, str] = field(default_factory=dict)  # of its row's placeholders
    # How the command ended.
    status: Status
    note: str = ""
    changes: tuple[str, ...] = ()
    # What was predicted or measured.
    resolved: str | None = None  # the exact version
    stacks: tuple[Stack, ...] = ()
    archs: dict[str, Support] = field(default_factory=dict)
    packages: tuple[Package, ...] = ()
    findings: tuple[Finding, ...] = ()
    held: tuple[Held, ...] = ()
    features: dict[str, Feature] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return f"{self.id}-{self.platform.architecture}" if self.is_part else self.id

    @property
    def title(self) -> str:
        return f"{self.id} ({self.platform})" if self.is_part else self.id


@dataclass(frozen=True, kw_only=True)
class RunRecord(CellResult):
    """A cell's result with its image and that image's tests, as it is stored and reported."""

    finished: str | None = None
    is_stale: Annotated[bool, pydantic.Field(exclude=True)] = False  # it is not of today's files
    image: ImageRef = ImageRef()
    tests: tuple[TestResult, ...] = ()
    built: Built = Built()
    release_state: ReleaseState = ReleaseState()

    @staticmethod
    def of(result: CellResult) -> "RunRecord":
        """Return a result as a record, which names no image unless the result is a record."""
        return RunRecord(**vars(result))

    @staticmethod
    def parse(data: dict[str, Any]) -> "RunRecord":
        """Read the form that `flat` gives."""
        return _adapter().validate_python(data | {"built": data, "release_state": data})

    def flat(self) -> dict[str, Any]:
        """Return the record as JSON with every key at the top, as it is stored and printed."""
        data: dict[str, Any] = _adapter().dump_python(self, mode="json")
        built, state = data.pop("built"), data.pop("release_state")
        return {**data, **built, **state}

    def in_registry(self, **changes: Any) -> "RunRecord":
        """Return the record with these changes to its release state."""
        return replace(self, release_state=replace(self.release_state, **changes))

    @property
    def pulled_as(self) -> ImageRef:
        """The image, with the names that its users know it by."""
        named = self.release_state.index or self.image
        return replace(self.image, tags=named.tags, digest=named.digest)

    @property
    def is_of_tested_image(self) -> bool:
        """Whether an image was built or tested for this record, and not only seen in a registry."""
        return bool(self.image.id or (self.image.digest and self.tests))

    @property
    def test_run(self) -> TestRun:
        tested = (arch for arch, support in self.archs.items() if support.basis == "tested")
        return TestRun(tests=self.tests, on_gpus=frozenset(tested), features=self.features)


@cache
def _adapter() -> pydantic.TypeAdapter[RunRecord]:
    return pydantic.TypeAdapter(RunRecord)


def now() -> str:
    """Return the time, as run records and image labels hold it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
