"""A row against what its dependency files demand. A clash names both."""

import re

from packaging.specifiers import SpecifierSet

from imgbuild.errors import CellFailed
from imgbuild.model import Bound, Cell
from imgbuild.support.text import agree, listing

# The systems that old CUDA images are built on. The build's first step checks any other base.
_OLD_GLIBC = re.compile(r"ubuntu[:-]?(14|16|18)\.04|centos:?[67]\b|ubi7|:(trusty|xenial|bionic)")


def _clash(ours: str, bound: Bound, what: str, fix: str) -> CellFailed:
    message = f"the row has {ours}, and {bound.origin} asks for {what}{bound.specifier}"
    cause = "cuda-library-mismatch" if bound.key == "cuda" else "python-dependency"
    return CellFailed(cause, message, fix)


def check(cell: Cell) -> None:
    for bound in cell.demanded("framework"):
        if not SpecifierSet(bound.specifier).contains(cell.version, prereleases=True):
            fix = "Change one of them, or write `version: latest` to let the file decide."
            raise _clash(f"version {cell.version}", bound, cell.framework, fix)
    for bound in cell.demanded("cuda"):
        if not agree(bound.specifier, cell.cuda or ""):
            raise _clash(f"CUDA {cell.cuda}", bound, "CUDA ", "Change one of them.")
    for bound in cell.demanded("python"):
        if cell.python and not _allows(bound, cell.python):
            raise _clash(f"Python {cell.python}", bound, "Python", "Leave `python` out.")
    if _OLD_GLIBC.search(cell.base):
        raise CellFailed(
            "platform-mismatch",
            f"the base {cell.base} has a glibc older than 2.28",
            f"Leave `base` out. If it is there for its CUDA, write `cuda_from: {cell.base}`.",
        )


def _allows(bound: Bound, python: str) -> bool:
    """A lock takes the newest patch."""
    patches = [python] if python.count(".") > 1 else [f"{python}.99", f"{python}.0"]
    return any(patch in SpecifierSet(bound.specifier) for patch in patches)


def pythons(cell: Cell, offered: list[str]) -> list[str]:
    allowed = offered
    for bound in cell.demanded("python"):
        if allowed and not (allowed := [python for python in allowed if _allows(bound, python)]):
            raise CellFailed(
                "python-dependency",
                f"{cell.framework}-{cell.version} has no wheel for the Python{bound.specifier} "
                f"that {bound.origin} asks for",
                "Choose another `version`, or change that file.",
                (f"it has wheels for {listing(offered)}",),
            )
    return allowed
