"""What imgbuild must know about a framework. docs/reference/frameworks.md says how to add one."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from imgbuild import catalogue
from imgbuild.model import AMD64, Library, Platform, Versions
from imgbuild.reference import sonames
from imgbuild.scan.metadata import Distribution
from imgbuild.scan.tree import Tree
from imgbuild.support.text import numbers

# The (distribution, version) pairs that together hold one GPU build.
Variant = tuple[tuple[str, str], ...]

_CAPS = tomllib.loads(Path(__file__).with_name("caps.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Install:
    """One copy of a framework in a tree."""

    tree: Tree
    root: str  # the folder that holds its package folder
    libraries: Sequence[Library]
    distributions: Sequence[Distribution]

    def stated(self, file: str, pattern: str) -> str | None:
        """Return the first match of `pattern` in the framework's files whose paths match `file`."""
        for path, text in self.tree.texts(file):
            if path.startswith(self.root + "/") and (match := re.search(pattern, text, re.M)):
                return match[1]
        return None

    def linked(self, family: str) -> str | None:
        needed = (name for library in self.libraries for name in library.needed)
        return next((sonames.version(n) for n in needed if sonames.family(n) == family), None)


class Framework:
    name: str
    runtime: str  # the framework whose binaries it runs on; usually itself
    language: Literal["python", "c", "node"] = "python"
    runtime_differs = False  # whether its versions are other than its runtime's
    wheel_names: tuple[str, ...]
    cpu_wheel: str | None = None  # a CPU build that installs over the same files
    cuda_on_arm_from: str | None = "0"  # the first release that has CUDA on Arm, if any does
    cuda_extras: tuple[str, ...] = ()  # the extras under which its wheels name NVIDIA's
    package: str  # matches the names of its package folders
    marker: str  # matches the name of a library that every build has
    at_import: str  # matches the names of the libraries that its import loads
    on_gpu: str = "(?!)"  # and of those that it loads later, to use a GPU
    linked_as = "(?!)"  # matches the names of its libraries that extensions link
    preloading = ""  # what a program must do before this framework finds NVIDIA's wheels
    has_own_index = False  # whether its builds for other CUDAs are on PyTorch's index
    xla = False  # whether it compiles at run time, with ptxas and libdevice
    modules: tuple[str, ...] = ()  # importing one of these makes the launcher decide
    env: Mapping[str, str] = MappingProxyType({})
    cpu_env: Mapping[str, str] = MappingProxyType({})  # set when the launcher chooses the CPU
    build_only: tuple[str, ...] = ()  # folders of site-packages that only `devel` keeps
    conda: tuple[str, ...] = ()  # conda-forge packages beside Python
    tests: tuple[str, ...] = ("conv2d", "embedding", "train-step")

    @property
    def known_as(self) -> str:
        """The distribution that other packages require."""
        return self.wheel_names[0]

    def variants(self, version: str) -> list[Variant]:
        """Return the GPU builds of a release, in order of preference."""
        return [((self.wheel_names[0], version),)]

    def cpu_build(self, version: str, platform: Platform) -> Variant:
        """Return the wheels of a release's CPU build."""
        return ((self.cpu_wheel or self.wheel_names[0], version),)

    def releases(self, platform: Platform = AMD64) -> list[str]:
        """Return the releases that the catalogue has, oldest first."""
        builds = (each for name in self.wheel_names for each in catalogue.builds(name, platform))
        return sorted({each.version for each in builds if each.libraries}, key=Version)

    def cuda_libraries(self, version: str) -> list[str]:
        """Return NVIDIA's wheels that a release needs and does not name."""
        return []

    def companions(self, version: str) -> list[str]:
        """Return what to install beside the GPU build."""
        return []

    def unusable(self, libraries: Sequence[Library]) -> str | None:
        """Say why a build with these libraries cannot be made into this kind of image."""
        return None

    def built_for(self, install: Install) -> Versions:
        required = self.cuda_requirements(install.distributions)
        cuda = self.stated_cuda(install) or install.linked("cudart")
        floors = (
            spec.version.removesuffix(".*")
            for requirement in required
            if sonames.is_wheel_of(requirement.name, "cudnn")
            for spec in requirement.specifier
            if spec.operator in ("==", ">=", "~=")
        )
        cudnn = next(floors, None) or self.stated_cudnn(install) or install.linked("cudnn")
        return Versions(cuda=_minor(cuda), cudnn=_minor(cudnn))

    def stated_cuda(self, install: Install) -> str | None:
        return None

    def stated_cudnn(self, install: Install) -> str | None:
        return None

    def opens(self, install: Install, built: Versions) -> Iterator[str]:
        """Yield the libraries that it loads with dlopen.

        A name without a version means any version.
        """
        yield from ()

    def list_late_libraries(self, install: Install) -> dict[str, bool]:
        """Return the libraries that only some work loads, each with whether it must be there."""
        return {}

    def wheel_sites(self, install: Install) -> list[str]:
        """Return the site-packages folders in which it looks for NVIDIA's wheels itself."""
        return []

    def needs(self, install: Install) -> list[str]:
        """Return the CUDA libraries that it cannot use a GPU without."""
        pattern = re.compile(f"{self.at_import}|{self.on_gpu}")
        linked = {n for lib in install.libraries if pattern.match(lib.name) for n in lib.needed}
        names = {*filter(sonames.family, linked)}
        families = {sonames.family(name) for name in names}
        if any(library.main for library in install.libraries):
            opened = self.opens(install, self.built_for(install))
            names |= {name for name in opened if sonames.family(name) not in families}
        return sorted(names)

    def cuda_requirements(self, distributions: Sequence[Distribution]) -> list[Requirement]:
        required = (r for d in distributions for r in d.requires(self.cuda_extras))
        return [r for r in required if sonames.is_cuda_package(r.name)]

    def caps(self, version: str) -> list[str]:
        rows = _CAPS.get(self.name, [])
        return [c for r in rows if SpecifierSet(r["versions"]).contains(version) for c in r["caps"]]


def _minor(version: str | None) -> str | None:
    return ".".join(map(str, numbers(version)[:2])) if version else None
