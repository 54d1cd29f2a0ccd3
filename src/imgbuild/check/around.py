"""What surrounds a package in a lock."""

import re
from collections.abc import Sequence
from typing import Protocol

from imgbuild.check.finder import Finder
from imgbuild.check.plan import Plan
from imgbuild.compat import catalogue, sonames
from imgbuild.compat.kernels import is_vendor_decider
from imgbuild.errors import Unavailable
from imgbuild.model import DEFAULT_BASE, Artifact, Cell, Library
from imgbuild.packages import facts, judging
from imgbuild.packages.needs import Presence
from imgbuild.support import sets
from imgbuild.support.text import agree, numbers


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
