"""A cell to the builds that it will install."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from imgbuild import frameworks
from imgbuild.choose import clashes, cuda
from imgbuild.choose.finder import Finder
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.frameworks.base import Framework
from imgbuild.model import IMAGE_PLATFORM, Artifact, Assessment, Cell, Finding, Stack, Versions
from imgbuild.reference import tables
from imgbuild.reference.pythons import OLDEST_PYTHON, PREFERRED_PYTHON, closest_first
from imgbuild.support.text import agree, listing, numbers
from imgbuild.verdict import judging
from imgbuild.verdict.code import of_framework
from imgbuild.verdict.judge import Demands, platform_findings, unknown
from imgbuild.verdict.kernels import BuiltIn

_codes: dict[tuple[str, ...], BuiltIn] = {}


@dataclass(frozen=True, kw_only=True)
class Plan:
    framework: Framework
    build: Sequence[Artifact]
    pythons: Sequence[str]  # the first, unless the user's packages cannot be had for it
    cuda: cuda.CudaChoice
    assessment: Assessment  # of the framework alone
    judged: judging.Judged | None = None


def demands(cell: Cell) -> Demands:
    is_python = frameworks.ALL[cell.framework].language != "node"
    named = {judging.requirement(text).name for text in cell.packages if is_python}
    named |= {source.name for source in cell.sources if source.name}
    return Demands(
        archs=cell.archs,
        arm_targets=cell.arm_targets,
        driver=cell.driver,
        allow_jit=cell.allow_jit,
        required=frozenset(map(canonicalize_name, named))
        - {*cell.optional, *cell.without, *cell.brought},
        optional=frozenset(cell.optional),
    )


def make_plan(cell: Cell, finder: Finder, pins: Mapping[str, str]) -> Plan:
    """The plan for the first GPU build that passes, or failing that for the first that exists."""
    framework = frameworks.ALL[cell.framework]
    for finding in platform_findings("every image", IMAGE_PLATFORM, demands(cell)):
        raise CellFailed(finding.cause, finding.message, finding.fix, finding.evidence)
    clashes.check(cell)
    if not framework.wheel_names:
        return _without_framework(cell, framework, pins.get("python"))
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
    why = ["a build loads the libraries that it was made with, by their versioned names"]
    change = f"Write `cuda: {made_for[0]}`" if made_for else "Leave `cuda` out"
    if made_for and (origins := [bound.origin for bound in cell.demanded("cuda")]):
        change = f"Ask for CUDA {made_for[0]} in {listing(origins)}"
    if cell.cuda and framework.has_own_index and not (cell.index or cell.wheel):
        try:
            for each in [each for each in tables.TOOLKITS if agree(each, cell.cuda)][::-1]:
                if other := finder.built_for(framework.name, cell.version, each):
                    return _plan(cell, framework, [other], other.built_for, finder, pins)
        except Unavailable as error:
            raise Unavailable(
                f"{subject} for CUDA {cell.cuda} can only be on PyTorch's own index, which cannot "
                f"be reached: {error.message[:200]}",
                f"{change}, or run again, or name a mirror of it in IMGBUILD_TORCH_INDEX.",
            ) from error
        why.append(f"PyTorch's own index has no build of it for CUDA {cell.cuda} either")
    if made_for:
        raise CellFailed(
            "cuda-library-mismatch",
            f"{subject} was built for CUDA {listing(made_for, 'or')}, not {cell.cuda}",
            f"{change}, or name another build with `index` or `wheel`.",
            tuple(why),
        )
    message = f"{subject} has no GPU build for Linux x86-64 on the index"
    raise CellFailed("unknown-build", message, "Check the version, or name an `index` that has it.")


def _builds(
    cell: Cell, framework: Framework, finder: Finder, pins: Mapping[str, str]
) -> Iterator[list[Artifact]]:
    own = []
    if cell.wheel:
        from imgbuild.choose.measure import measure_wheel  # slow to import, and rarely needed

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
    offered = clashes.pythons(cell, offered)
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


def _code(entry: Artifact, build: Sequence[Artifact], choice: cuda.CudaChoice) -> BuiltIn:
    """Shared between cells, so that a stack is judged once however many use it."""
    key = tuple(artifact.sha256 for artifact in (*build, *choice.measured))
    if key not in _codes:
        vendor = [lib for artifact in choice.measured for lib in artifact.libraries]
        _codes[key] = of_framework(entry, vendor)
    return _codes[key]


def _joined(framework: Framework, build: Sequence[Artifact], built: Versions) -> Artifact:
    """A framework's wheels as one package."""
    return replace(
        build[0],
        name=build[0].name if len(build) == 1 else framework.runtime,
        framework=framework.runtime,
        built_for=built,
        needs=tuple(sorted({name for each in build for name in each.needs})),
        libraries=tuple(library for each in build for library in each.libraries),
    )


def _without_framework(cell: Cell, framework: Framework, locked: str | None) -> Plan:
    release = ".".join(map(str, (*numbers(cell.version), 0)[:2]))
    if release not in framework.releases():
        message = f"NVIDIA has no wheels of CUDA {release} that imgbuild knows"
        raise CellFailed(
            "unknown-build", message, f"Use one of {listing(framework.releases(), 'or')}."
        )
    offered = clashes.pythons(cell, [f"3.{minor}" for minor in range(8, 15)])
    pythons = (
        [cell.python] if cell.python else closest_first(offered, locked or PREFERRED_PYTHON)[:3]
    )
    stack = Stack(
        name=framework.name, version=release, python=pythons[0], built_for=Versions(cuda=release)
    )
    return Plan(
        framework=framework,
        build=(),
        pythons=pythons,
        cuda=cuda.CudaChoice(),
        assessment=Assessment(stacks=(stack,), archs=unknown(cell.archs, "predicted")),
    )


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
    extra = framework.cuda_libraries(cell.version)
    choice = cuda.choose(cell, build, built, extra, xla=framework.xla, finder=finder, pins=pins)
    entry = _joined(framework, build, built)
    code = _code(entry, build, choice)
    if not code.gaps and not code.deciders:
        message = f"{build[0].file} holds no GPU code"
        raise CellFailed("cpu-only-build", message, "Use a build that was made with CUDA.")
    if reason := framework.unusable(entry.libraries):
        raise CellFailed(
            "unknown-build", f"{subject} cannot be made", "Use a later one.", (reason,)
        )
    judged = judging.framework(entry, code, subject, demands(cell))
    findings = [replace(finding, package=entry.name) for finding in judged.findings]
    archs = code.supports("predicted", tables.including(cell.archs))
    if choice.from_base:
        doubt, source = unknown(archs, "predicted"), cell.cuda_from or cell.base
        archs = {a: s if s.verdict == "unsupported" else doubt[a] for a, s in archs.items()}
        message = f"CUDA {built.cuda} must come from {source}, which only a build can read"
        fix = "Nothing, if that image has it: the build audits the image."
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
        framework=framework,
        build=build,
        pythons=pythons,
        cuda=choice,
        assessment=assessment,
        judged=judged,
    )
