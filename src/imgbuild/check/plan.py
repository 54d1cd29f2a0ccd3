"""A cell to the builds that it will install."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from imgbuild import frameworks
from imgbuild.check import cuda
from imgbuild.check.finder import Finder
from imgbuild.compat import tables
from imgbuild.compat.judge import Demands, StackCode
from imgbuild.compat.pythons import OLDEST_PYTHON, PREFERRED_PYTHON, closest_first
from imgbuild.errors import CellFailed
from imgbuild.frameworks.base import Framework
from imgbuild.model import Artifact, Assessment, Cell, Finding, Stack, Support, Versions
from imgbuild.support.text import agree, listing, numbers

_codes: dict[tuple[str, ...], StackCode] = {}


@dataclass(frozen=True, kw_only=True)
class Plan:
    framework: Framework
    build: Sequence[Artifact]
    pythons: Sequence[str]  # the first, unless the user's packages cannot be had for it
    cuda: cuda.CudaChoice
    assessment: Assessment


def demands(cell: Cell) -> Demands:
    return Demands(archs=cell.archs, driver=cell.driver, allow_jit=cell.allow_jit)


def make_plan(cell: Cell, finder: Finder, pins: Mapping[str, str]) -> Plan:
    """The plan for the first GPU build that passes, or failing that for the first that exists."""
    framework = frameworks.ALL[cell.framework]
    plans: list[Plan] = []
    made_for: list[str] = []
    for build in _builds(cell, framework, finder, pins):
        built = Versions(
            cuda=next(filter(None, (a.built_for.cuda for a in build)), None),
            cudnn=next(filter(None, (a.built_for.cudnn for a in build)), None),
        )
        if cell.cuda and built.cuda and not agree(cell.cuda, built.cuda):
            made_for.append(built.cuda)
            continue
        plans.append(_plan(cell, framework, build, built, finder, pins))
        if plans[-1].assessment.ok:
            return plans[-1]
    if plans:
        return plans[0]
    subject = f"{cell.framework}-{cell.version}"
    if made_for:
        raise CellFailed(
            "cuda-library-mismatch",
            f"{subject} was built for CUDA {listing(made_for, 'or')}, not {cell.cuda}",
            f"Write `cuda: {made_for[0]}`, or name another build with `index` or `wheel`.",
            ("a build loads the libraries that it was made with, by their versioned names",),
        )
    message = f"{subject} has no GPU build for Linux x86-64 on the index"
    raise CellFailed("unknown-build", message, "Check the version, or name an `index` that has it.")


def _builds(
    cell: Cell, framework: Framework, finder: Finder, pins: Mapping[str, str]
) -> Iterator[list[Artifact]]:
    own = []
    if cell.wheel:
        from imgbuild.check.measure import measure_wheel  # slow to import, and rarely needed

        own = [measure_wheel(cell.wheel)]
    variants = framework.variants(cell.version)
    if own and len(variants[0]) == 1:
        yield own
        return
    locked_first = sorted(variants, key=lambda v: any(pins.get(n) != version for n, version in v))
    for variant in locked_first:
        mine = {artifact.name: artifact for artifact in own}
        parts = [mine.get(name) or finder.release(name, version) for name, version in variant]
        if all(parts) and all(artifact in parts for artifact in own):
            yield [part for part in parts if part]


def _pythons(cell: Cell, build: Sequence[Artifact], locked: str | None) -> list[str]:
    offered = [p for p in build[0].pythons if all(p in artifact.pythons for artifact in build)]
    if cell.python and any(agree(cell.python, python) for python in offered):
        return [cell.python]
    if offered and not cell.python:
        return closest_first(offered, locked or PREFERRED_PYTHON)[:3]
    too_old = cell.python and numbers(cell.python) < OLDEST_PYTHON
    raise CellFailed(
        "python-dependency",
        f"{cell.framework}-{cell.version} has no wheel for Python {cell.python or '3'}"
        + (" that imgbuild can use" if too_old else ""),
        "Choose one of those, or leave `python` out.",
        (f"it has wheels for {listing(offered)}",),
    )


def _code(
    framework: Framework, build: Sequence[Artifact], built: Versions, choice: cuda.CudaChoice
) -> StackCode:
    """Shared between cells, so that a stack is judged once however many use it."""
    key = tuple(artifact.sha256 for artifact in (*build, *choice.measured))
    if key not in _codes:
        own = [library for artifact in build for library in artifact.libraries]
        others = [library for artifact in choice.measured for library in artifact.libraries]
        gaps = [f"{lib.name} is damaged: {lib.damage}" for lib in own + others if lib.damage]
        _codes[key] = StackCode(
            framework=framework.runtime,
            version=build[0].version,
            cuda=built.cuda,
            own=own,
            others=others,
            gaps=tuple(gaps),
        )
    return _codes[key]


def _plan(
    cell: Cell,
    framework: Framework,
    build: Sequence[Artifact],
    built: Versions,
    finder: Finder,
    pins: Mapping[str, str],
) -> Plan:
    subject = f"{cell.framework}-{cell.version}"
    pythons = _pythons(cell, build, pins.get("python"))
    choice = cuda.choose(cell, build, built, xla=framework.xla, finder=finder, pins=pins)
    code = _code(framework, build, built, choice)
    if not code.gaps and not any(library.main for library in code.own):
        message = f"{build[0].file} holds no GPU code"
        raise CellFailed("cpu-only-build", message, "Use a build that was made with CUDA.")
    if reason := framework.unusable(code.own):
        raise CellFailed(
            "unknown-build", f"{subject} cannot be made", "Use a later one.", (reason,)
        )
    findings = list(code.findings(subject, demands(cell)))
    archs = code.supports("predicted", tables.including(cell.archs))
    if choice.from_base:
        unknown = Support(verdict="unknown", min_driver=None, basis="predicted")
        archs = {a: s if s.verdict == "unsupported" else unknown for a, s in archs.items()}
        message = f"CUDA {built.cuda} must come from {cell.base}, which only a build can read"
        fix = "Nothing, if the base has it: the build audits the image."
        findings.append(
            Finding(cause="unknown-build", severity="warning", message=message, fix=fix)
        )
    stack = Stack(
        name=framework.name,
        version=build[0].version,
        python=pins["python"] if agree(pins.get("python", "0"), pythons[0]) else pythons[0],
        built_for=built,
        installed=choice.installed,
    )
    assessment = Assessment(stacks=(stack,), archs=archs, findings=tuple(findings))
    return Plan(
        framework=framework, build=build, pythons=pythons, cuda=choice, assessment=assessment
    )
