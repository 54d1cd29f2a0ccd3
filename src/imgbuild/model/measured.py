"""What binaries hold, and the verdicts that follow from that."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple

from imgbuild.model.platform import AMD64, Platform

Verdict = Literal["native", "jit", "unsupported", "unknown"]
Basis = Literal["predicted", "measured", "tested"]


class Fatbin(NamedTuple):
    """What one fatbin holds. A target is `86`, `90a` or `100f`; PTX comes with its ISA version."""

    sass: tuple[str, ...]
    ptx: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class DeviceCode:
    """Fatbins, as each distinct content and how often it occurs."""

    groups: tuple[tuple[Fatbin, int], ...] = ()
    has_zstd: bool = False  # some of it is compressed in a way that older drivers cannot read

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
    kind: Literal["library", "module", "program", "cubin"] = "library"  # module: for Python
    platform: Platform = AMD64
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()  # CUDA libraries that it may load with dlopen, and NVRTC if used
    imports: str = ""  # symbols in a framework's namespaces, as support/sets.py packs them
    exports: str = ""
    main: DeviceCode = DeviceCode()  # the .nv_fatbin section
    other: DeviceCode = DeviceCode()  # fatbins in data sections
    driver_calls: tuple[str, ...] = ()  # what it imports from a linked libcuda
    version: str | None = None  # the CUDA release that a ptxas says it is from
    compiled_with: str | None = None  # the CUDA release of its kernels, if it links no runtime
    glibc: str | None = None  # the newest symbol version that it needs; for libc, that it has
    executable_stack: bool = False
    needs_numpy_1: bool = False  # it uses NumPy's C interface, as it was before NumPy 2
    nvrtc_outputs: tuple[str, ...] = ()  # what it asks NVRTC for, of `ptx` and `cubin`
    exposes_llvm: bool = False  # its calls to LLVM go to any copy that was loaded globally before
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
    framework: str | None = None  # set if the package is a build of a framework
    # False for frameworks and NVIDIA's libraries in the catalogue, which keeps only device code.
    whole: bool = False
    modules: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()  # its requirements, except for CUDA and extras
    extras: tuple[tuple[str, str], ...] = ()  # an extra, and a requirement that it adds
    claims: tuple[tuple[str, str], ...] = ()  # for each top folder, its files' paths and hashes
    has_cuda_source: bool = False  # whether an sdist has .cu files
    pythons: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()  # its CUDA requirements only
    needs: tuple[str, ...] = ()  # CUDA libraries that it links or opens, and does not hold
    built_for: Versions = Versions()
    libraries: tuple[Library, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Support:
    """The verdict on one architecture."""

    verdict: Verdict
    min_driver: str | None
    basis: Basis
