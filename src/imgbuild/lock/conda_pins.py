"""What a lockfile takes from conda-forge: Python, the row's `conda`, and compilers."""

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from imgbuild import frameworks
from imgbuild.choose.framework import FrameworkChoice
from imgbuild.errors import CellFailed
from imgbuild.fetch import conda
from imgbuild.fetch.download import Remote
from imgbuild.lock.lockfile import Layer, Lock, Pin
from imgbuild.model import AMD64, ARM64, DEFAULT_BASE, Platform, Requirements
from imgbuild.reference import tables
from imgbuild.support.text import agree, listing, numbers

# Every nvcc for the platform accepts this gcc, and what it builds runs on the oldest base allowed.
_COMPILERS = {
    AMD64: ("gxx_impl_linux-64 12.*", "sysroot_linux-64 2.17.*", "make", "pkg-config"),
    ARM64: ("gxx_impl_linux-aarch64 13.*", "sysroot_linux-aarch64 2.28.*", "make"),
}
_FRAMEWORKS = re.compile("pytorch|libtorch|tensorflow(-base)?|jaxlib")


def _solve(
    specs: Sequence[str],
    platform: Platform,
    layer: Layer,
    previous: Lock | None,
    limits: Sequence[str] = (),
) -> list[Remote]:
    prefer = [str(pin.file) for pin in (previous.conda if previous else ()) if pin.layer == layer]
    solved = conda.solve(specs, platform.conda_subdir, prefer, limits)
    return sorted(solved, key=lambda remote: remote.name)


def _make_pins(remotes: Sequence[Remote], layer: Layer) -> list[Pin]:
    return [
        Pin(name=r.name, version=r.version, layer=layer, file=r.file, sha256=(str(r.sha256),))
        for r in remotes
    ]


def make_python_spec(python: str) -> str:
    """Return the conda spec for this Python.

    From 3.13 there is a free-threaded build too, which the wheels are not made for.
    """
    minor = numbers(python)[1]
    return f"python {python}.* " + (f"*_cp3{minor}" if minor >= 13 else "*_cpython")


def lock_interpreter(
    wanted: Requirements,
    platform: Platform,
    python: str,
    wheel_pins: Sequence[Pin],
    previous: Lock | None,
) -> list[Pin]:
    """Return the pins of Python and the row's conda packages.

    A package that conda and a wheel both need is installed once, as a wheel.
    """
    framework = frameworks.ALL[wanted.framework]
    init = ["tini"] if platform == AMD64 else []  # lock/python.py adds the one for Arm
    specs = [make_python_spec(python), *init, *framework.conda, *wanted.packages.conda]
    wheels = {pin.name: pin.version for pin in wheel_pins} if wanted.packages.conda else {}

    def is_also_a_wheel(remote: Remote) -> bool:
        return remote.needs_python and canonicalize_name(remote.name) in wheels

    solved = _solve(specs, platform, "python", previous)
    if own := [r.name for r in solved if _FRAMEWORKS.fullmatch(r.name) and framework.wheel_names]:
        fix = "Install the package that needs it from a package index, under `packages` or `pip:`."
        raise CellFailed("python-dependency", f"a conda package brings conda's own {own[0]}", fix)
    # Other conda packages are compiled against these, so they must be near the wheels' versions.
    compiled = (r.name for r in solved if is_also_a_wheel(r) and not r.file.startswith("noarch/"))
    if limits := [
        f"{n} {_find_series(n, wheels[canonicalize_name(n)], platform)}" for n in compiled
    ]:
        solved = _solve(specs, platform, "python", previous, limits)
    return _make_pins([remote for remote in solved if not is_also_a_wheel(remote)], "python")


def _find_series(name: str, version: str, platform: Platform) -> str:
    """Return the wheel's series, or failing that the nearest older one that conda-forge has."""
    series = "{}.{}".format(*numbers(version), 0)
    has = any(agree(each.version, series) for each in conda.releases(name, platform.conda_subdir))
    return f"{series}.*" if has else f"<{series}"


def lock_compiler(platform: Platform, previous: Lock | None) -> list[Pin]:
    return _make_pins(_solve(_COMPILERS[platform], platform, "compiler", previous), "compiler")


def lock_nvcc(choice: FrameworkChoice, needing: Sequence[str], previous: Lock | None) -> list[Pin]:
    """Pin the nvcc of the framework's CUDA, or the nearest one of the same major.

    Nothing is pinned if the base has to supply it, or if the packages can do without.
    """
    wanted, targets, cuda = choice.wanted, choice.targets, str(choice.built_for_cuda)
    offered = conda.releases("cuda-nvcc", targets.platform.conda_subdir)
    every = {".".join(each.version.split(".")[:2]) for each in offered}
    same = sorted((each for each in every if numbers(each)[0] == numbers(cuda)[0]), key=numbers)
    needing = [name for name in needing if name not in wanted.packages.optional]
    if not same and (wanted.base != DEFAULT_BASE or not needing):
        return []
    if not same:
        raise CellFailed(
            "nvcc-missing",
            f"{listing(needing)} needs the nvcc of CUDA {cuda}, which conda-forge lacks",
            "Choose a `version` that was built for CUDA 12 or later, or a `base` with that nvcc. "
            f"If it builds without its CUDA code, add `optional: [{', '.join(needing)}]`.",
        )
    knowing = [each for each in same if all(tables.gpu(a).compiled_by(each) for a in targets.archs)]
    older = [each for each in knowing if numbers(each) <= numbers(cuda)]
    if not (chosen := older[-1:] or knowing[:1]):
        message = f"no nvcc of CUDA {numbers(cuda)[0]} compiles for {listing(targets.archs)}"
        raise CellFailed(
            "no-kernel-for-gpu", message, "Choose another `version`, or other `archs`."
        )
    parts = ("version", "nvcc-impl", "cudart-dev", "driver-dev", "profiler-api")
    specs = [*_COMPILERS[targets.platform], *(f"cuda-{part} {chosen[0]}.*" for part in parts)]
    return _make_pins(_solve(specs, targets.platform, "nvcc", previous), "nvcc")
