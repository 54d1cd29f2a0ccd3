"""Verdicts, findings and what a command did."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

import pydantic

from imgbuild.model.measured import Versions
from imgbuild.model.platform import AMD64, Platform

Verdict = Literal["native", "jit", "unsupported", "unknown"]
Basis = Literal["predicted", "measured", "tested"]
Severity = Literal["error", "warning", "info"]
Status = Literal["passed", "failed", "error", "skipped"]
Device = Literal["cpu", "gpu"]


@dataclass(frozen=True)
class AddApt:
    names: tuple[str, ...]
    key: ClassVar[str] = "apt"


@dataclass(frozen=True)
class LeaveOut:
    names: tuple[str, ...]
    key: ClassVar[str] = "without"


@dataclass(frozen=True)
class AddPackage:
    names: tuple[str, ...]
    key: ClassVar[str] = "packages"


@dataclass(frozen=True)
class SetCudnn:
    names: tuple[str, ...]
    key: ClassVar[str] = "cudnn"


@dataclass(frozen=True)
class Split:
    """Rows that serve the targets between them, the one for the newest GPUs first."""

    rows: tuple[tuple[tuple[str, str], ...], ...]  # each as keys, with values in YAML
    is_in_fix: bool = False  # whether the finding's fix lists them already

    def named(self, name: str) -> list[dict[str, str]]:
        endings = ["", "-legacy", *(f"-legacy-{n}" for n in range(2, len(self.rows)))]
        return [dict(row, name=name + end) for row, end in zip(self.rows, endings, strict=False)]


Remedy = AddApt | LeaveOut | AddPackage | SetCudnn | Split  # but for Split, an addition to a key


@pydantic.dataclasses.dataclass(frozen=True)
class Finding:
    """One problem and its fix. The texts are for people: code reads `cause` and `remedy`."""

    cause: str
    severity: Severity
    message: str
    fix: str
    evidence: tuple[str, ...] = ()
    arch: str | None = None
    package: str | None = None
    remedy: Annotated[Remedy | None, pydantic.Field(exclude=True)] = None  # not in any JSON


@dataclass(frozen=True, kw_only=True)
class Stack:
    """A framework build with its CUDA libraries."""

    name: str
    version: str | None = None
    python: str | None = None
    built_for: Versions = field(default_factory=Versions)
    installed: Versions = field(default_factory=Versions)


@dataclass(frozen=True, kw_only=True)
class Support:
    """The verdict on one architecture."""

    verdict: Verdict
    min_driver: str | None
    basis: Basis


@dataclass(frozen=True, kw_only=True)
class Package:
    """The verdicts on one GPU package."""

    name: str
    version: str | None
    required: bool
    archs: dict[str, Support]
    needs: tuple[str, ...] = ()
    bundled: bool = False  # it is the framework, or comes with it


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What a check predicts or an audit measures."""

    stacks: tuple[Stack, ...] = ()
    archs: dict[str, Support] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    packages: tuple[Package, ...] = ()

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def with_python(self, version: str) -> "Assessment":
        return replace(self, stacks=tuple(replace(stack, python=version) for stack in self.stacks))


@dataclass(frozen=True)
class TestResult:
    name: str
    device: Device
    status: Status
    stack: str
    gpu: str | None = None
    arch: str | None = None
    detail: str | None = None
    emulated: bool = False


@dataclass(frozen=True, kw_only=True)
class ImageRef:
    """Where an image is: in an engine by its ID, and in a registry by its digest."""

    id: str | None = None
    tags: tuple[str, ...] = ()
    digest: str | None = None
    size: int | None = None


@dataclass(frozen=True, kw_only=True)
class Component:
    kind: Literal["pypi", "conda", "npm", "deb", "rpm"]
    name: str
    version: str
    sha256: str | None = None
    system: str | None = None  # such as debian-12, for a deb or an rpm


@dataclass(frozen=True)
class Size:
    name: str  # a package, or in brackets what belongs to none
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Held:
    """A package that a lock keeps back, since the cell failed with a newer release."""

    name: str
    version: str
    refused: str  # that release
    evidence: str  # the line that showed it

    @property
    def warning(self) -> Finding:
        return Finding(
            cause="package-held",
            severity="warning",
            message=f"{self.name} is held at {self.version}, since {self.refused} fails",
            evidence=(self.evidence,),
            fix="Nothing: `build --upgrade` tries again after any change. Or port your code to it.",
            package=self.name,
        )


@dataclass(frozen=True, kw_only=True)
class Diff:
    """How one image differs from an earlier one. A change has a `name`, `from` and `to`."""

    packages: tuple[dict[str, Any], ...]
    archs: tuple[dict[str, Any], ...]
    pull_bytes: int
    is_packed: bool = True  # False if no registry has the image, so that its bytes count unpacked
    held: tuple[Held, ...] = ()  # in the later image


@dataclass(frozen=True, kw_only=True)
class TestRun:
    """What the tests of one image showed."""

    tests: tuple[TestResult, ...] = ()
    findings: tuple[Finding, ...] = ()
    on_gpus: frozenset[str] = frozenset()  # the architectures that it passed on, with a real GPU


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
class Published:
    """How an image stands in its registry."""

    withdrawn: bool = False
    index: ImageRef | None = None  # what joins it with the other platforms' images
    joined: tuple[str, ...] = ()  # the digests in that index
    pull_bytes: int | None = None
    diff: Diff | None = None  # against the image that was live


@dataclass(frozen=True, kw_only=True)
class CellResult:
    """What a command did with one cell. A run record is one of these, stored."""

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
    # How the command ended.
    status: Status
    note: str = ""
    changes: tuple[str, ...] = ()
    finished: str | None = None
    is_stale: Annotated[bool, pydantic.Field(exclude=True)] = False  # not of today's files
    # What was predicted or measured.
    resolved: str | None = None  # the exact version
    stacks: tuple[Stack, ...] = ()
    archs: dict[str, Support] = field(default_factory=dict)
    packages: tuple[Package, ...] = ()
    findings: tuple[Finding, ...] = ()
    held: tuple[Held, ...] = ()
    # Its image, once it has one.
    image: ImageRef = ImageRef()
    tests: tuple[TestResult, ...] = ()
    built: Built = Built()
    published: Published = Published()

    @staticmethod
    def parse(data: dict[str, Any]) -> "CellResult":
        """Read the form that `flat` gives."""
        return _adapter().validate_python(data | {"built": data, "published": data})

    def flat(self) -> dict[str, Any]:
        """Return it as JSON with every key at the top, as it is stored and printed."""
        data: dict[str, Any] = _adapter().dump_python(self, mode="json")
        built, published = data.pop("built"), data.pop("published")
        return {**data, **built, **published}

    def in_registry(self, **changes: Any) -> "CellResult":
        """Return it with these changes to `published`."""
        return replace(self, published=replace(self.published, **changes))

    @property
    def key(self) -> str:
        return f"{self.id}-{self.platform.architecture}" if self.is_part else self.id

    @property
    def title(self) -> str:
        return f"{self.id} ({self.platform})" if self.is_part else self.id

    @property
    def pulled_as(self) -> ImageRef:
        """The image, with the names that its users know it by."""
        named = self.published.index or self.image
        return replace(self.image, tags=named.tags, digest=named.digest)

    @property
    def test_run(self) -> TestRun:
        tested = (arch for arch, support in self.archs.items() if support.basis == "tested")
        return TestRun(tests=self.tests, on_gpus=frozenset(tested))


@cache
def _adapter() -> pydantic.TypeAdapter[CellResult]:
    return pydantic.TypeAdapter(CellResult)


def now() -> str:
    """The time, as run records and image labels hold it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
