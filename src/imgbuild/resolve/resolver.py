"""A row to a set that works, and that to a lock, moving as few earlier pins as it can."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from imgbuild import frameworks
from imgbuild.check import releases
from imgbuild.check.finder import Finder
from imgbuild.check.plan import Plan
from imgbuild.check.predict import predict
from imgbuild.compat.judge import unknown
from imgbuild.errors import CellFailed
from imgbuild.model import Assessment, Cell
from imgbuild.packages.code import compiles
from imgbuild.resolve import node, python
from imgbuild.resolve.fit import Attempt, Fitter
from imgbuild.resolve.lock import Layer, Lock, Pin, row_hash
from imgbuild.sources import conda
from imgbuild.support.text import numbers

# Used and removed within one build step. Its programs need no more than the oldest base has.
_COMPILER = ("gxx_impl_linux-64 12.*", "sysroot_linux-64 2.17.*", "make", "pkg-config")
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
    refusals, tried = [], []
    for release in _releases(cell, previous, finder):
        exact = replace(cell, version=release)
        plan, assessment = predict(exact, previous.versions() if previous else {}, finder)
        if not plan or not assessment.ok:
            refusals.append(Solution(release, assessment))
            continue
        tried.append(_fit(exact, plan, previous, finder))
        if tried[-1].fitted:
            return tried[-1]
        if len(tried) == _MAX_RELEASES:
            break
    if not tried and not refusals:
        message = f"no release of {cell.framework} matches {cell.version}"
        raise CellFailed(
            "unknown-build", message, "Check the version, or name an `index` that has it."
        )
    return (tried or refusals)[0]


def _releases(cell: Cell, previous: Lock | None, finder: Finder) -> Iterator[str]:
    if not cell.floats:
        yield cell.version
        return
    kept = previous.resolved if previous else None
    if kept:
        yield kept
    framework = frameworks.ALL[cell.framework]
    ceiling = None
    if cell.packages and framework.wheel_names and framework.language == "python":
        ceiling = python.newest_beside(cell, framework.known_as, releases.specifier(cell))
    found = [each for each in releases.candidates(cell, finder) if each != kept]
    beyond = [
        each for each in found if ceiling and Version(each) > Version(Version(ceiling).public)
    ]
    yield from (*found[len(beyond) :], *reversed(beyond))


def _fit(cell: Cell, plan: Plan, previous: Lock | None, finder: Finder) -> Solution:
    failures = []
    for choice in plan.pythons:
        try:
            attempt = Fitter(cell, plan, choice, previous.pypi if previous else (), finder).fit()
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


def _from_conda(specs: Sequence[str], layer: Layer, previous: Lock | None) -> list[Pin]:
    prefer = [str(pin.file) for pin in (previous.conda if previous else ()) if pin.layer == layer]
    return [
        Pin(name=r.name, version=r.version, layer=layer, file=r.file, sha256=(str(r.sha256),))
        for r in sorted(conda.solve(specs, prefer), key=lambda remote: remote.name)
    ]


def to_lock(cell: Cell, version: str, fitted: Fitted, previous: Lock | None) -> Lock:
    plan, attempt, framework = fitted.plan, fitted.attempt, fitted.plan.framework
    # From 3.13 there is a free-threaded build too, which the wheels are not made for.
    minor = numbers(fitted.python)[1]
    build = f"*_cp3{minor}" if minor >= 13 else "*_cpython"
    interpreter = [f"python {fitted.python}.* {build}", "tini", *framework.conda]
    pins = [
        Pin(name=a.name, version=a.version, layer="cuda", file=a.file, sha256=(a.sha256,))
        for a in plan.cuda.conda
    ]
    pins += _from_conda(interpreter, "python", previous)
    if attempt.from_source or framework.language != "python":
        pins += _from_conda(_COMPILER, "compiler", previous)
    is_node = framework.language == "node"
    return Lock(
        schema=1,
        row=row_hash(cell),
        resolved=version if cell.floats else None,
        compiles=any(each.code and compiles(each.entry) for each in attempt.verdicts.packages)
        or None,
        built_for_cuda=plan.assessment.stacks[0].built_for.cuda,
        conda=tuple(pins),
        pypi=tuple(attempt.pins),
        npm=node.resolve(cell, previous.npm if previous else None) if is_node else None,
    )
