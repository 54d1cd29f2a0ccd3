"""What uv says when it cannot resolve, as a finding that names the package and the cause."""

import re
from dataclasses import replace

from imgbuild.choose.cuda import CUDNN_DROPS_OLD_GPUS
from imgbuild.errors import CellFailed
from imgbuild.model import AMD64, Requirements, Targets
from imgbuild.reference import tables
from imgbuild.reference.cards import label
from imgbuild.support.text import listing

_NAME = r"[A-Za-z0-9][\w.-]*"
_NOT_BUILT = re.compile(
    rf"Failed to (?:download and )?build `({_NAME})?(?:==([^`]+)|[^`]*)`|build backend returned an"
)
_NO_WHEEL = re.compile(rf"({_NAME})(?:\S*) (?:has|have) no wheels with a matching platform tag")
_OF_CUDA = re.compile(
    rf"({_NAME})\S* depends? on (nvidia-[\w-]+)(?:\{{[^}}]*\}})?([<>=~][^ ]*[0-9*])"
)


def find_failed_sdist(said: str) -> tuple[str, str] | None:
    """Return the name and version of an index's sdist that uv could not build."""
    match = _NOT_BUILT.search(said)
    return (match[1], match[2]) if match and match[2] else None


def make_refusal(said: str, wanted: Requirements, targets: Targets, python: str) -> CellFailed:
    said = re.sub(r" hint: (This usually|This error likely|Build failures).*", "", said)
    evidence = (
        said if len(said) < 900 else f"{said[:450]} ... {said[-450:]}",
    )  # the upshot is last
    lists = " or ".join(("`packages`", *wanted.project.files))
    cause, package, message, fix = _find_cause(said, wanted, targets) or (
        "python-dependency",
        None,
        f"the packages cannot be resolved for Python {python}",
        f"Correct or loosen {lists}, or choose another `python` or `version`.",
    )
    failure = CellFailed(cause, message, fix, evidence)
    _, version = find_failed_sdist(said) or (None, None)
    failure.finding = replace(failure.finding, package=package, version=version)
    return failure


def _find_cause(
    said: str, wanted: Requirements, targets: Targets
) -> tuple[str, str | None, str, str] | None:
    """Return the cause, the package, a message and a fix, if what uv said is of a known kind."""
    place = wanted.project.origin_of
    if match := _NOT_BUILT.search(said):
        name, version = match[1], match[2]
        if not version:
            subject = name if name and name != "file" else "a package of the project"
            message = f"{subject} cannot state its dependencies, since its own build fails"
            return "build-failed", None, message, "Correct that error. `build_env` sets variables."
        fix = f"Pin a release that has a wheel in {place(name)}, or add `without: [{name}]`."
        return "python-dependency", name, f"{name} {version} has no wheel, and its sdist fails", fix
    if match := _NO_WHEEL.search(said):
        name = match[1]
        message = f"{name} has no wheel for {targets.platform}, and no sdist to build one from"
        on_x86 = "" if targets.platform == AMD64 else f" A row for {AMD64} may have one."
        fix = f"Name its git repository under `packages`, or leave it out of this row.{on_x86}"
        return "platform-mismatch", name, message, fix
    old = [label(arch) for arch in targets.archs if tables.number(arch) < 75]
    if old and re.search(rf"nvidia-cudnn-cu12\S*<{re.escape(CUDNN_DROPS_OLD_GPUS)}", said):
        name = "nvidia-cudnn-cu12"
        dropping = CUDNN_DROPS_OLD_GPUS
        message = f"cuDNN {dropping} has dropped {listing(old)}, and a later one is pinned"
        fix = f"Pin `{name}<{dropping}` in {place(name)}, or take that GPU out of `archs`."
        return "cudnn-mismatch", name, message, fix
    asking = _OF_CUDA.findall(said)
    for name, library, versions in (each for each in asking if each[2].startswith(">")):
        if not name.startswith("nvidia-") and name != wanted.framework:
            message = f"{name} needs {library}{versions}, and {wanted.framework} pins an older one"
            fix = f"Use a later `version`, or an earlier release of {name} in {place(name)}."
            return "cuda-library-mismatch", name, message, fix
    return None
