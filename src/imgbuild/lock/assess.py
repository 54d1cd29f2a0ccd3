"""Judging the packages of a lock, from their measurements and with no image."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

from imgbuild import catalogue, frameworks
from imgbuild.choose.build import Plan, demands
from imgbuild.choose.finder import Finder
from imgbuild.errors import Unavailable
from imgbuild.model import DEFAULT_BASE, Artifact, Assessment, Cell, Finding, Library, Package
from imgbuild.reference import facts, sonames
from imgbuild.support import sets
from imgbuild.support.text import agree, listing, numbers
from imgbuild.verdict import judging, problems
from imgbuild.verdict.judge import unknown, worst
from imgbuild.verdict.judging import Judged
from imgbuild.verdict.kernels import is_vendor_decider
from imgbuild.verdict.needs import Presence


class Pinned(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def layer(self) -> str: ...
    @property
    def sha256(self) -> tuple[str, ...]: ...


class InLock:
    """NVIDIA's wheels are known by their names."""

    installed = True

    def __init__(
        self,
        cell: Cell,
        plan: Plan,
        pins: Sequence[Pinned],
        entries: list[Artifact],
        finder: Finder,
    ) -> None:
        self.cell, self.plan, self.pins = cell, plan, pins
        self.entries, self.finder = entries, finder
        self.cuda = plan.assessment.stacks[0].built_for.cuda
        self.complete = True  # False where some packages could not be measured
        every = [*plan.build, *entries]
        self._names = {n for e in every for lib in e.libraries for n in (lib.name, lib.soname)}
        self._conda = {each.name: each for each in plan.cuda.conda}
        self._exports: dict[str, set[int] | None] = {}

    def wheels_of(self, name: str) -> list[Pinned]:
        family = sonames.family(name)
        return [pin for pin in self.pins if family and sonames.is_wheel_of(pin.name, family)]

    def _wheel(self, name: str) -> Pinned | None:
        exact = sonames.follows_wheel(name)
        fitting = (
            p for p in self.wheels_of(name) if not exact or agree(p.version, sonames.major(name))
        )
        return next(fitting, None)

    def _from_conda(self, package: Artifact, name: str) -> Artifact | None:
        if sonames.family(name) == "cudnn":
            found, wanted = self._conda.get("cudnn"), sonames.major(name)
        else:
            names = (n for lib in package.libraries for n in (*lib.needed, *lib.opens))
            wanted = sonames.cuda_of([name]) or sonames.cuda_of(names) or ""
            found = self._conda.get("cudatoolkit") if sonames.family(name) in sonames.CORE else None
        return found if found and agree(found.version, wanted) else None

    def find(self, package: Artifact, library: Library, name: str) -> Presence:
        if name in self._names or re.match(self.plan.framework.linked_as, name):
            return "found"
        if sonames.family(name):
            if self._wheel(name) or self._from_conda(package, name):
                return "found"
            # An old framework holds CUDA's libraries itself, and the catalogue does not list them.
            is_brief = not all(each.whole for each in self.plan.build)
            unlisted = is_brief and not (self.plan.cuda.requirements or self._conda)
            fits = agree(sonames.cuda_of([name]) or "", self.cuda or "")
            if fits and (unlisted or not (self.complete or self.instead_of(name))):
                return "unknown"
            return "absent"
        apt = [re.split("[:=]", each)[0] for each in self.cell.apt]
        if facts.in_system(name, apt) or self.cell.base != DEFAULT_BASE:
            return "found"
        is_listed = all(map(facts.knows_apt, apt)) and not (self.cell.conda or self.cell.run)
        if not is_listed or not (self.complete or facts.apt_for([name])):
            return "unknown"
        return "absent"

    def instead_of(self, name: str) -> str | None:
        family = sonames.family(name)
        conda = self._conda.get("cudnn" if family == "cudnn" else "cudatoolkit")
        versions = [pin.version for pin in self.wheels_of(name)]
        if family in ("cudart", "cublas", "nvrtc", "cudnn"):
            versions += [conda.version] if conda else []
            versions += [self.cuda] if self.cuda and family != "cudnn" else []
        majors = [numbers(each)[0] for each in versions if not agree(each, sonames.major(name))]
        return f"lib{family}.so.{majors[0]}" if majors else None

    def vendor_code(self, package: Artifact, names: Sequence[str]) -> list[Library]:
        found: dict[str, Artifact] = {}
        for name in (name for name in names if sonames.family(name) in ("cublas", "cudnn")):
            pin = self._wheel(name)
            try:
                each = (
                    self.finder.release(pin.name, pin.version)
                    if pin
                    else self._from_conda(package, name)
                )
            except Unavailable:
                if self.finder.online:
                    raise
                continue
            found |= {each.name: each} if each else {}
        return [lib for each in found.values() for lib in each.libraries if is_vendor_decider(lib)]

    def nvrtc(self, name: str) -> str | None:
        holder = self._wheel(name) or self._conda.get("cudatoolkit")
        return ".".join(holder.version.split(".")[:2]) if holder else None

    def exports(self, package: Artifact, framework: str) -> set[int] | None:
        own = self.plan.build if self.plan.framework.runtime == framework else ()
        whole = [
            each if each.whole else catalogue.remembered(each.name, each.sha256) for each in own
        ]
        if not all(whole):
            # Reading them takes the framework's download, and an exact pin vouches for them.
            stated = (judging.requirement(text) for text in package.depends)
            if not self.finder.online or any(
                r.name == own[0].name and any(s.operator == "==" for s in r.specifier)
                for r in stated
            ):
                return None
            python = self.plan.pythons[0]
            hashes = {pin.name: pin.sha256 for pin in self.pins}
            whole = [self.finder.locked(e.name, e.version, hashes[e.name], python) for e in own]
        if framework not in self._exports:
            libraries = (lib for e in (*whole, *self.entries) if e for lib in e.libraries)
            present = own or any(entry.framework == framework for entry in self.entries)
            keys = {key for library in libraries for key in sets.unpack(library.exports)}
            self._exports[framework] = keys if present else None
        return self._exports[framework]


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
        fix="Run again where the index can be reached.",
    )


def _from_source(entry: Artifact) -> Finding:
    return Finding(
        cause="unknown-build",
        severity="info",
        message=f"{problems.subject(entry)} will be compiled, so only a build can judge it",
        fix="Nothing, if it builds: the build audits the image.",
        package=entry.name,
    )
