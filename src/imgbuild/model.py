"""The project's words as frozen types. Imports nothing of ours."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

Verdict = Literal["native", "jit", "unsupported", "unknown"]
Basis = Literal["predicted", "measured", "tested"]
Severity = Literal["error", "warning", "info"]
Status = Literal["passed", "failed", "error", "skipped"]
Device = Literal["cpu", "gpu"]
Compression = Literal["gzip", "zstd"]

DEFAULT_BASE = "debian:bookworm-slim"
IMAGE_PLATFORM = "linux/amd64"


@dataclass(frozen=True, kw_only=True)
class Copy:
    source: Path
    destination: str


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One expanded row of the matrix. `None` in cuda, cudnn or python means chosen for the user."""

    id: str
    framework: str
    version: str  # as typed: a release, `latest`, or a prefix such as 2.7.*
    archs: tuple[str, ...]
    arm_targets: tuple[str, ...] = ()  # those that were named by a GPU that only Arm hosts have
    line: int = field(default=0, compare=False)
    cuda: str | None = None
    cudnn: str | None = None
    python: str | None = None
    driver: str | None = None
    allow_jit: bool = False
    base: str = DEFAULT_BASE
    packages: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    hashes: tuple[tuple[str, tuple[str, ...]], ...] = ()  # a requirement, and its sha256s
    apt: tuple[str, ...] = ()
    copy: tuple[Copy, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    labels: tuple[tuple[str, str], ...] = ()
    user: str | None = None
    workdir: str | None = None
    command: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    index: str | None = field(default=None, repr=False)  # may hold a password
    wheel: Path | None = None
    devel: bool = False
    optional: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    compiler: bool | None = None

    @property
    def floats(self) -> bool:
        return self.version == "latest" or self.version.endswith("*")


@dataclass(frozen=True, kw_only=True)
class Finding:
    cause: str
    severity: Severity
    message: str
    fix: str
    evidence: tuple[str, ...] = ()
    arch: str | None = None
    package: str | None = None


class Fatbin(NamedTuple):
    """What one fatbin holds. A target is `86`, `90a` or `100f`; PTX comes with its ISA version."""

    sass: tuple[str, ...]
    ptx: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class DeviceCode:
    """Fatbins, as each distinct content and how often it occurs."""

    groups: tuple[tuple[Fatbin, int], ...] = ()

    def __len__(self) -> int:
        return sum(count for _, count in self.groups)

    def sass(self) -> Counter[str]:
        return Counter(chain.from_iterable(fatbin.sass * count for fatbin, count in self.groups))

    def ptx(self) -> Counter[str]:
        return Counter(t for fatbin, count in self.groups for t, _ in fatbin.ptx * count)


@dataclass(frozen=True, kw_only=True)
class Library:
    """The facts of one ELF file."""

    path: str
    kind: Literal["library", "module", "program", "cubin"] = "library"  # a module is Python's
    platform: str = IMAGE_PLATFORM
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()  # CUDA libraries that it names for dlopen, or NVRTC if it calls it
    imports: str = ""  # symbols in a framework's namespaces, as support/sets.py packs them
    exports: str = ""
    main: DeviceCode = DeviceCode()  # the .nv_fatbin section
    other: DeviceCode = DeviceCode()  # fatbins in data sections
    driver_calls: tuple[str, ...] = ()  # what it imports from a linked libcuda
    version: str | None = None  # the CUDA release that a ptxas says it is from
    damage: str | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True, kw_only=True)
class Versions:
    cuda: str | None = None
    cudnn: str | None = None


@dataclass(frozen=True, kw_only=True)
class Artifact:
    """One measured package: an entry of the catalogue, or a part of a file tree."""

    source: Literal["pypi", "conda", "files"]
    name: str
    version: str
    file: str = ""
    sha256: str = ""
    size: int = 0
    framework: str | None = None  # that it is a build of
    # The catalogue keeps only the device code of a framework, and of NVIDIA's libraries.
    whole: bool = False
    modules: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()  # its requirements, less those of CUDA and of extras
    claims: tuple[tuple[str, str], ...] = ()  # for each top folder, its code's paths and hashes
    has_cuda_source: bool = False  # of a source distribution
    pythons: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()  # its CUDA requirements only
    needs: tuple[str, ...] = ()  # CUDA libraries that it links or opens, and does not hold
    built_for: Versions = Versions()
    libraries: tuple[Library, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Stack:
    """A framework build with its CUDA libraries."""

    name: str
    version: str | None = None
    python: str | None = None
    built_for: Versions = Versions()
    installed: Versions = Versions()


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


@dataclass(frozen=True, kw_only=True)
class TestResult:
    name: str
    device: Device
    status: Status
    stack: str
    gpu: str | None = None
    arch: str | None = None
    detail: str | None = None


@dataclass(frozen=True, kw_only=True)
class Image:
    id: str | None = None
    tags: tuple[str, ...] = ()
    digest: str | None = None
    size: int | None = None


@dataclass(frozen=True, kw_only=True)
class Component:
    """One package of an image, for an SBOM."""

    kind: Literal["pypi", "conda", "npm", "deb", "rpm"]
    name: str
    version: str
    sha256: str | None = None
    system: str | None = None  # such as debian-12, for a deb or an rpm


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What an image was made from. pipeline/inputs.py explains the first three hashes."""

    source: str | None = None
    recipe: str | None = None
    inputs: str | None = None
    base: str | None = None  # what --base named
    fingerprint: str | None = None  # of the sealed image, the same on any engine and registry
    components: tuple[Component, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What the tests of one image showed."""

    tests: tuple[TestResult, ...] = ()
    findings: tuple[Finding, ...] = ()
    on_gpus: frozenset[str] = frozenset()  # the architectures where it passed on a real one


@dataclass(frozen=True, kw_only=True)
class CellResult:
    """What a command did with one cell. Stored, it is the run record."""

    id: str
    framework: str
    version: str
    status: Status
    note: str = ""
    targets: tuple[str, ...] = ()
    stacks: tuple[Stack, ...] = ()
    archs: dict[str, Support] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    image: Image = Image()
    tests: tuple[TestResult, ...] = ()
    changes: tuple[str, ...] = ()
    inputs: str | None = None
    base: str | None = None
    finished: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    components: tuple[Component, ...] = ()
    withdrawn: bool = False
    resolved: str | None = None  # the exact version
    packages: tuple[Package, ...] = ()
    # Records of imgbuild 0.1 have none of these.
    row: str | None = None
    source: str | None = None
    recipe: str | None = None
    fingerprint: str | None = None

    @property
    def trial(self) -> Trial:
        tested = (arch for arch, support in self.archs.items() if support.basis == "tested")
        return Trial(tests=self.tests, on_gpus=frozenset(tested))
