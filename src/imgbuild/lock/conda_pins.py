"""What a lock takes from conda-forge: Python, the row's `conda`, and compilers."""

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from imgbuild import frameworks
from imgbuild.errors import CellFailed
from imgbuild.fetch import conda
from imgbuild.fetch.download import Remote
from imgbuild.lock.lockfile import Layer, Lock, Pin
from imgbuild.lock.python import Resolution
from imgbuild.model import DEFAULT_BASE, Cell
from imgbuild.reference import tables
from imgbuild.support.text import agree, listing, numbers

# Every nvcc from 12.0 on accepts this one. Its programs need no more than the oldest base has.
_COMPILER = ("gxx_impl_linux-64 12.*", "sysroot_linux-64 2.17.*", "make", "pkg-config")
_FRAMEWORKS = re.compile("pytorch|libtorch|tensorflow(-base)?|jaxlib")


def _solve(
    specs: Sequence[str], layer: Layer, previous: Lock | None, limits: Sequence[str] = ()
) -> list[Remote]:
    prefer = [str(pin.file) for pin in (previous.conda if previous else ()) if pin.layer == layer]
    return sorted(conda.solve(specs, prefer, limits), key=lambda remote: remote.name)


def _pins(remotes: Sequence[Remote], layer: Layer) -> list[Pin]:
    return [
        Pin(name=r.name, version=r.version, layer=layer, file=r.file, sha256=(str(r.sha256),))
        for r in remotes
    ]


def interpreter(cell: Cell, python: str, found: Resolution, previous: Lock | None) -> list[Pin]:
    """A package that conda and a wheel both need is installed once, as a wheel."""
    # From 3.13 there is a free-threaded build too, which the wheels are not made for.
    minor = numbers(python)[1]
    build = f"*_cp3{minor}" if minor >= 13 else "*_cpython"
    framework = frameworks.ALL[cell.framework]
    specs = [f"python {python}.* {build}", "tini", *framework.conda, *cell.conda]
    wheels = {pin.name: pin.version for pin in found.pins} if cell.conda else {}

    def is_twin(remote: Remote) -> bool:
        return remote.needs_python and canonicalize_name(remote.name) in wheels

    solved = _solve(specs, "python", previous)
    if own := [r.name for r in solved if _FRAMEWORKS.fullmatch(r.name) and framework.wheel_names]:
        fix = "Take what needs it from a package index, under `packages` or `pip:`."
        raise CellFailed("python-dependency", f"a conda package brings conda's own {own[0]}", fix)
    # Conda's builds are compiled against these. It may not have a pure package's very release.
    compiled = (r.name for r in solved if is_twin(r) and not r.file.startswith("noarch/"))
    if limits := [f"{name} {_series(name, wheels[canonicalize_name(name)])}" for name in compiled]:
        solved = _solve(specs, "python", previous, limits)
    return _pins([remote for remote in solved if not is_twin(remote)], "python")


def _series(name: str, version: str) -> str:
    """The wheel's series, or failing that the nearest older one that conda-forge has."""
    series = "{}.{}".format(*numbers(version), 0)
    has = any(agree(each.version, series) for each in conda.releases(name))
    return f"{series}.*" if has else f"<{series}"


def compiler(previous: Lock | None) -> list[Pin]:
    return _pins(_solve(_COMPILER, "compiler", previous), "compiler")


def nvcc(cell: Cell, cuda: str, needing: Sequence[str], previous: Lock | None) -> list[Pin]:
    """The framework's, or the nearest of its major. None, if the base has to supply it or
    the packages can do without."""
    every = {".".join(each.version.split(".")[:2]) for each in conda.releases("cuda-nvcc")}
    same = sorted((each for each in every if numbers(each)[0] == numbers(cuda)[0]), key=numbers)
    needing = [name for name in needing if name not in cell.optional]
    if not same and (cell.base != DEFAULT_BASE or not needing):
        return []
    if not same:
        raise CellFailed(
            "nvcc-missing",
            f"{listing(needing)} needs the nvcc of CUDA {cuda}, and conda-forge has none",
            "Choose a `version` that was built for CUDA 12 or later, or a `base` with that nvcc. "
            f"If it builds without its CUDA code, add `optional: [{', '.join(needing)}]`.",
        )
    knowing = [each for each in same if all(tables.gpu(a).compiled_by(each) for a in cell.archs)]
    older = [each for each in knowing if numbers(each) <= numbers(cuda)]
    if not (chosen := older[-1:] or knowing[:1]):
        message = f"no nvcc of CUDA {numbers(cuda)[0]} compiles for {listing(cell.archs)}"
        raise CellFailed(
            "no-kernel-for-gpu", message, "Choose another `version`, or other `archs`."
        )
    parts = (
        "cuda-version",
        "cuda-nvcc-impl",
        "cuda-cudart-dev",
        "cuda-driver-dev",
        "cuda-profiler-api",
    )
    specs = [*_COMPILER, *(f"{name} {chosen[0]}.*" for name in parts)]
    return _pins(_solve(specs, "nvcc", previous), "nvcc")
