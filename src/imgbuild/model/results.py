"""Assessments, findings and test results."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal

import pydantic

from imgbuild.model.measured import Support, Versions

Severity = Literal["error", "warning", "info"]
Status = Literal["passed", "failed", "error", "skipped"]
Device = Literal["cpu", "gpu"]
TestKind = Literal["smoke", "load", "import", "locked-packages", "start", "script", "feature"]
_NOT_IN_JSON = pydantic.Field(exclude=True)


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
    """Rows that support the targets between them, the one for the newest GPUs first."""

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
    remedy: Annotated[Remedy | None, _NOT_IN_JSON] = None
    version: Annotated[str | None, _NOT_IN_JSON] = None  # the release of `package` that is at fault
    features: Annotated[tuple[str, ...], _NOT_IN_JSON] = ()  # the GPU features that it is about
    # The fix for an image that a project's Dockerfile makes, if `fix` names keys of a locked row.
    dockerfile_fix: Annotated[str | None, _NOT_IN_JSON] = None

    def for_dockerfile(self, name: str) -> "Finding":
        """Return the finding with the fix for the Dockerfile of this name."""
        fix = self.dockerfile_fix.replace("{dockerfile}", name) if self.dockerfile_fix else self.fix
        return replace(self, fix=fix, dockerfile_fix=None, remedy=None)

    def with_advice(self, advice: str) -> "Finding":
        """Return the finding with a sentence added to each of its fixes."""
        other = self.dockerfile_fix and f"{self.dockerfile_fix} {advice}"
        return replace(self, fix=f"{self.fix} {advice}", dockerfile_fix=other)


@dataclass(frozen=True, kw_only=True)
class Stack:
    """A framework build with its CUDA libraries."""

    name: str
    version: str | None = None
    python: str | None = None
    built_for: Versions = field(default_factory=Versions)
    installed: Versions = field(default_factory=Versions)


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
class Feature:
    """The state of one kind of GPU work, such as convolution."""

    status: Literal["ok", "broken", "absent", "unknown"]
    basis: Literal["measured", "tested"] = "measured"
    detail: str | None = None


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What a check predicts or an audit measures."""

    stacks: tuple[Stack, ...] = ()
    archs: dict[str, Support] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    packages: tuple[Package, ...] = ()
    features: dict[str, Feature] = field(default_factory=dict)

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
    kind: TestKind | None = None  # None in a run record from before imgbuild 0.6
    package: str | None = None  # the package that a `load` or `import` test is about
    driver: str | None = None  # of the GPU
    node: str | None = None  # of the cluster, if it ran on one


NOT_AVAILABLE = "not available"  # starts the detail of a test whose GPU was not at hand


@dataclass(frozen=True, kw_only=True)
class Component:
    kind: Literal["pypi", "conda", "npm", "deb", "rpm"]
    name: str
    version: str
    sha256: str | None = None
    system: str | None = None  # such as debian-12, for a deb or an rpm
    arch: str | None = None  # of a deb or an rpm
    source: str | None = None  # its source package, as name@version, which advisories name


@dataclass(frozen=True)
class Size:
    name: str  # a package, or in brackets what belongs to none
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Held:
    """A package that a lockfile keeps back, since the cell failed with a newer release."""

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
    features: dict[str, Feature] = field(default_factory=dict)
