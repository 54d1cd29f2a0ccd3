"""A row to a set that works, and that to a lock, moving as few earlier pins as it can."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from imgbuild import frameworks
from imgbuild.choose import floating
from imgbuild.choose.build import Plan
from imgbuild.choose.finder import Finder
from imgbuild.choose.predict import predict
from imgbuild.errors import CellFailed
from imgbuild.lock import conda_pins, node, python, sources
from imgbuild.lock.fit import Attempt, Fitter
from imgbuild.lock.lockfile import Lock, Pin, SourcePin, row_hash
from imgbuild.model import Assessment, Cell
from imgbuild.support.text import listing
from imgbuild.verdict.code import compiles
from imgbuild.verdict.judge import unknown
from imgbuild.verdict.problems import row_fix

_MAX_RELEASES = 12  # of a framework that serve the targets, to try the packages beside


@dataclass(frozen=True)
class Fitted:
    plan: Plan
    python: str
    attempt: Attempt


@dataclass(frozen=True)
class Solution:
    version: str
    assessment: Assessment
    fitted: Fitted | None = None  # None if the assessment is a refusal


def solve(cell: Cell, previous: Lock | None, finder: Finder) -> Solution:
    """If no release will do, the refusal of the first that served the targets, or of the first."""
    refusals = []
    tried: list[Solution] = []
    for release in _releases(cell, previous, finder):
        exact = replace(cell, version=release)
        plan, assessment = predict(exact, previous.versions() if previous else {}, finder)
        if not plan or not assessment.ok:
            refusals.append(Solution(release, assessment))
            continue
        tried.append(_fit(exact, plan, previous, finder, advises=not tried))
        errors = (f for f in tried[-1].assessment.findings if f.severity == "error")
        if all(map(row_fix, errors)):  # it fits, or no other release would do better
            return tried[-1]
        if len(tried) == _MAX_RELEASES:
            break
    if not tried and not refusals:
        asked = [cell.version, *(f"{b.specifier} ({b.origin})" for b in cell.demanded("framework"))]
        message = f"no release of {cell.framework} matches {listing(asked)}"
        raise CellFailed(
            "unknown-build", message, "Check the version, or name an `index` that has it."
        )
    return (tried or refusals)[0]


def _releases(cell: Cell, previous: Lock | None, finder: Finder) -> Iterator[str]:
    if not cell.floats:
        yield cell.version
        return
    kept = previous.resolved if previous else None
    if kept and SpecifierSet(floating.specifier(cell)).contains(kept, prereleases=True):
        yield kept
    framework = frameworks.ALL[cell.framework]
    ceiling = None
    if (cell.packages or cell.sources) and framework.wheel_names and framework.language == "python":
        ceiling = python.newest_beside(cell, framework.known_as, floating.specifier(cell))
    found = [each for each in floating.candidates(cell, finder) if each != kept]
    beyond = [
        each for each in found if ceiling and Version(each) > Version(Version(ceiling).public)
    ]
    yield from (*found[len(beyond) :], *reversed(beyond))


def _fit(
    cell: Cell, plan: Plan, previous: Lock | None, finder: Finder, *, advises: bool
) -> Solution:
    failures = []
    prefer = (
        python.Resolution(previous.pypi, previous.sources or ())
        if previous
        else python.Resolution()
    )
    for choice in plan.pythons:
        try:
            attempt = Fitter(cell, plan, choice, prefer, finder).fit(advises=advises)
        except CellFailed as failure:
            failures.append(failure.finding)
            continue
        found = attempt.verdicts.assessment
        found = replace(found, stacks=tuple(replace(each, python=choice) for each in found.stacks))
        return Solution(cell.version, found, Fitted(plan, choice, attempt) if found.ok else None)
    archs = unknown(cell.archs, "predicted")
    return Solution(
        cell.version, replace(plan.assessment, archs=archs, findings=tuple(failures[:1]))
    )


def to_lock(
    cell: Cell, version: str, fitted: Fitted, previous: Lock | None, finder: Finder
) -> Lock:
    plan, attempt, framework = fitted.plan, fitted.attempt, fitted.plan.framework
    found, exact = attempt.resolution, replace(cell, version=version)
    cuda = plan.assessment.stacks[0].built_for.cuda
    pins = [
        Pin(name=a.name, version=a.version, layer="cuda", file=a.file, sha256=(a.sha256,))
        for a in plan.cuda.conda
    ]
    pins += conda_pins.interpreter(cell, fitted.python, found, previous)
    to_build = [pin for pin in found.sources if not pin.is_wheel]
    if found.builds_others or to_build or framework.language != "python":
        pins += conda_pins.compiler(previous)
    if needing := [pin.name for pin in to_build if pin.has_cuda]:
        pins += conda_pins.nvcc(cell, str(cuda), needing, previous)

    def with_build(pin: SourcePin) -> SourcePin:
        if pin.is_wheel:
            return pin
        wanted = sources.contents(sources.fetch(cell, pin, finder), pin.subdirectory)
        earlier = [
            p for s in (previous and previous.sources) or () if s.name == pin.name for p in s.build
        ]
        needed = python.build_pins(
            exact, plan, fitted.python, wanted.build_requirements, [*found.pins, *earlier], finder
        )
        return pin.model_copy(update={"build": tuple(needed)})

    is_node = framework.language == "node"
    has_compiling = any(each.code and compiles(each.entry) for each in attempt.verdicts.packages)
    return Lock(
        schema=1,
        row=row_hash(cell),
        resolved=version if cell.floats else None,
        compiles=has_compiling or None,
        builds_others=False if to_build and not found.builds_others else None,
        built_for_cuda=cuda,
        conda=tuple(pins),
        pypi=tuple(found.pins),
        sources=tuple(map(with_build, found.sources)) or None,
        cuda_libraries=plan.judged.entry.needs if cell.cuda_from and plan.judged else None,
        files_read=dict(found.files_read) or None,
        npm=node.resolve(cell, previous.npm if previous else None) if is_node else None,
    )
