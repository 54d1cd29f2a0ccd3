"""Refusing a row that its dependency files contradict. The message names both."""

import re

from packaging.specifiers import SpecifierSet

from imgbuild.errors import CellFailed
from imgbuild.model import Bound, Requirements
from imgbuild.support.text import agree, listing

# The systems that old CUDA images are built on. The build's first step checks any other base.
_OLD_GLIBC = re.compile(r"ubuntu[:-]?(14|16|18)\.04|centos:?[67]\b|ubi7|:(trusty|xenial|bionic)")


def _refuse_clash(ours: str, bound: Bound, what: str, fix: str) -> CellFailed:
    message = f"the row has {ours}, and {bound.origin} asks for {what}{bound.specifier}"
    cause = "cuda-library-mismatch" if bound.key == "cuda" else "python-dependency"
    return CellFailed(cause, message, fix)


def check(wanted: Requirements) -> None:
    for bound in wanted.bounds_on("framework"):
        if not SpecifierSet(bound.specifier).contains(wanted.version, prereleases=True):
            fix = "Change one of them, or write `version: latest` to let the file decide."
            raise _refuse_clash(f"version {wanted.version}", bound, wanted.framework, fix)
    for bound in wanted.bounds_on("cuda"):
        if not agree(bound.specifier, wanted.cuda or ""):
            raise _refuse_clash(f"CUDA {wanted.cuda}", bound, "CUDA ", "Change one of them.")
    for bound in wanted.bounds_on("python"):
        if wanted.python and not _allows(bound, wanted.python):
            raise _refuse_clash(f"Python {wanted.python}", bound, "Python", "Leave `python` out.")
    if _OLD_GLIBC.search(wanted.base):
        raise CellFailed(
            "platform-mismatch",
            f"the base {wanted.base} has a glibc older than 2.28",
            f"Leave `base` out. If it is there for its CUDA, write `cuda_from: {wanted.base}`.",
        )


def _allows(bound: Bound, python: str) -> bool:
    """Say whether a bound allows this Python version.

    A minor version counts as its newest patch, which is what a lockfile takes.
    """
    patches = [python] if python.count(".") > 1 else [f"{python}.99", f"{python}.0"]
    return any(patch in SpecifierSet(bound.specifier) for patch in patches)


def list_allowed_pythons(wanted: Requirements, offered: list[str]) -> list[str]:
    allowed = offered
    for bound in wanted.bounds_on("python"):
        if allowed and not (allowed := [python for python in allowed if _allows(bound, python)]):
            raise CellFailed(
                "python-dependency",
                f"{wanted.framework}-{wanted.version} has no wheel for the Python{bound.specifier} "
                f"that {bound.origin} asks for",
                "Choose another `version`, or change that file.",
                (f"it has wheels for {listing(offered)}",),
            )
    return allowed
