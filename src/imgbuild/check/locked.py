"""Judging the packages of a lock, from their measurements and with no image."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

from imgbuild import frameworks
from imgbuild.check.around import InLock, Pinned
from imgbuild.check.finder import Finder
from imgbuild.check.plan import Plan, demands
from imgbuild.compat import catalogue, sonames
from imgbuild.compat.judge import unknown, worst
from imgbuild.errors import Unavailable
from imgbuild.model import Artifact, Assessment, Cell, Finding, Package
from imgbuild.packages import facts, judging, problems
from imgbuild.packages.judging import Judged
from imgbuild.support.text import listing


@dataclass(frozen=True)
class Verdicts:
    assessment: Assessment
    packages: list[Judged]
    around: InLock


@cache
def _is_known_gpu_package(name: str) -> bool:
    return facts.of(name, "0").compiles or any(each.whole for each in catalogue.builds(name))


def _measured(
    cell: Cell, pins: Sequence[Pinned], python: str, finder: Finder
) -> dict[str, Artifact | None]:
    """Of a framework's own dependencies, only those that are known to use a GPU are read."""
    required = demands(cell).required

    def read(pin: Pinned) -> Artifact | None:
        try:
            return finder.locked(pin.name, pin.version, pin.sha256, python)
        except Unavailable:
            if finder.online:
                raise
            return None

    chosen = [
        pin
        for pin in pins
        if pin.layer != "framework" and not sonames.is_toolkit_wheel(pin.name)
        if pin.layer == "packages"
        or _is_known_gpu_package(pin.name)
        or (pin.name in required and pin.layer == "large")
    ]
    found = {pin.name: finder.known(pin.name, pin.sha256) for pin in chosen}
    if rest := [pin for pin in chosen if not found[pin.name]]:
        if finder.online:
            finder.announce(f"measuring {_some([pin.name for pin in rest], 3)}")
        with ThreadPoolExecutor(4) as pool:
            found |= zip((pin.name for pin in rest), pool.map(read, rest), strict=True)
    return found


def judge(
    cell: Cell,
    plan: Plan,
    pins: Sequence[Pinned],
    python: str,
    finder: Finder,
    unlocked: Sequence[str] = (),
    sources: Sequence[Artifact] = (),
) -> Verdicts:
    """`unlocked` names the packages that are wanted, and whose versions are not known."""
    measured = _measured(cell, pins, python, finder)
    entries = [*filter(None, measured.values()), *sources]
    around = InLock(cell, plan, pins, entries, finder)
    unread = [*(name for name, entry in measured.items() if not entry), *unlocked]
    around.complete = not unread
    ours = []
    if plan.judged:
        brought = tuple(pin.name for pin in pins if pin.layer in ("large", "small"))
        ours = [
            replace(plan.judged, entry=replace(plan.judged.entry, depends=brought), findings=[])
        ]
    found = judging.judge(ours, entries, around, demands(cell), "predicted", around.cuda)
    findings = [*plan.assessment.findings, *found.assessment.findings, *_beside(plan, pins)]
    packages = found.assessment.packages
    archs = found.assessment.archs
    if plan.cuda.from_base:
        archs = plan.assessment.archs
        packages = (replace(packages[0], archs=archs), *packages[1:])
    if unread:
        findings.append(_unread(unread))
    for entry in (entry for entry in entries if entry.has_cuda_source):
        findings.append(_from_source(entry))
        doubt, required = unknown(archs, "predicted"), entry.name in demands(cell).required
        packages += (
            Package(name=entry.name, version=entry.version, required=required, archs=doubt),
        )
        archs = worst([archs, doubt]) if required else archs
    if not unread and not any(package.required for package in packages):
        findings.append(problems.nothing_to_judge(cell.id))
    assessment = replace(
        plan.assessment, archs=archs, packages=packages, findings=tuple(dict.fromkeys(findings))
    )
    return Verdicts(assessment, found.packages, around)


def _beside(plan: Plan, pins: Sequence[Pinned]) -> list[Finding]:
    """The catalogue does not list a framework's files, but its recipe knows its CPU twin."""
    twin = frameworks.ALL[plan.framework.runtime].cpu_wheel
    if not plan.judged or plan.judged.entry.claims or plan.framework.language != "python":
        return []
    twins = (
        Artifact(source="pypi", name=p.name, version=p.version) for p in pins if p.name == twin
    )
    return [
        problems.overwrite(plan.judged.entry, each, plan.framework.modules[0]) for each in twins
    ]


def _some(names: Sequence[str], count: int) -> str:
    return listing([*names[:count], *[f"{len(names) - count} more"] * (len(names) > count)])


def _unread(names: Sequence[str]) -> Finding:
    return Finding(
        cause="unknown-build",
        severity="warning",
        message=f"{_some(names, 12)} could not be measured, so the verdicts leave them out",
        fix="Run again where the index can be reached. A build measures the image anyway.",
    )


def _from_source(entry: Artifact) -> Finding:
    return Finding(
        cause="unknown-build",
        severity="info",
        message=f"{problems.subject(entry)} will be compiled, so only a build can judge it",
        fix="Nothing, if it builds: the build audits the image.",
        package=entry.name,
    )
