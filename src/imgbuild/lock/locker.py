"""What a cell will serve, before it is built: from its lock if that is current, or by resolving."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from imgbuild import catalogue, frameworks
from imgbuild.choose import floating
from imgbuild.choose.build import Plan, demands
from imgbuild.choose.finder import Finder
from imgbuild.choose.predict import predict
from imgbuild.errors import Unavailable
from imgbuild.lock import assess, lockfile
from imgbuild.lock.lockfile import Layer, Lock, Pin
from imgbuild.model import Artifact, Assessment, Cell
from imgbuild.verdict.judging import requirement


@dataclass(frozen=True)
class Forecast:
    version: str | None
    assessment: Assessment
    notes: tuple[str, ...] = ()
    lock: Callable[[], Lock] | None = None  # None if the cell is refused, or was not resolved
    is_of_lock: bool = False


class Forecaster:
    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Forecast] = {}
        self._solving = threading.Lock()

    def _once(
        self, kind: str, cell: Cell, lock: Lock | None, work: Callable[[], Forecast]
    ) -> Forecast:
        """Cells that differ only in name or files are judged once."""
        asked = (
            cell.driver,
            cell.allow_jit,
            cell.arm_targets,
            cell.optional,
            cell.apt,
            cell.base,
            cell.bounds,
            cell.brought,
            bool(cell.run),
            cell.build_env,
        )
        pins = lock and (
            lock.resolved,
            lock.sources,
            tuple((p.name, p.version, p.sha256[0]) for p in (*lock.pypi, *lock.conda)),
        )
        key = (
            kind,
            lockfile.row_hash(cell),
            cell.indexes,
            asked,
            pins,
            cell.id * (not frameworks.ALL[cell.framework].wheel_names),
        )
        with self._solving:
            if key not in self._known:
                self._known[key] = work()
        return self._known[key]

    def of_lock(self, cell: Cell, lock: Lock, finder: Finder) -> Forecast:
        """It needs no index where this machine has measured the lock's packages before."""
        finder = replace(finder, locked_hashes=frozenset(h for p in lock.pypi for h in p.sha256))

        def work() -> Forecast:
            exact = replace(
                lockfile.naming(cell, lock.sources), version=lock.resolved or cell.version
            )
            plan, found = predict(exact, lock.versions(), finder)
            if plan and found.ok:
                python = lock.versions()["python"]
                own = _entries(exact, lock, finder)
                found = assess.judge(exact, plan, lock.pypi, python, finder, (), own).assessment
            return Forecast(exact.version, found, is_of_lock=True)

        found = self._once("lock", cell, lock, work)
        return replace(found, lock=(lambda: lock) if found.assessment.ok else None)

    def by_resolving(self, cell: Cell, previous: Lock | None, finder: Finder) -> Forecast:
        from imgbuild.lock import (
            python,  # slow to import
            resolver,  # slow to import
        )

        def work() -> Forecast:
            solution = resolver.solve(cell, previous, finder)
            if not (fitted := solution.fitted):
                return Forecast(solution.version, solution.assessment)
            made = cache(lambda: resolver.to_lock(cell, solution.version, fitted, previous, finder))
            if cell.conda or fitted.attempt.resolution.sources:
                made()  # conda-forge may refuse
            notes = list(fitted.attempt.notes)
            # Later locks keep these versions, and print each one that moves.
            if (cell.files or cell.sources) and not previous:
                explained = {limit.partition("==")[0] for limit in fitted.attempt.limits}
                pins = [pin for pin in fitted.attempt.pins if pin.name not in explained]
                exact = replace(cell, version=solution.version)
                notes += python.changes_by_row(exact, fitted.python, pins)
            return Forecast(solution.version, solution.assessment, tuple(notes), made)

        return self._once("resolve", cell, previous, work)

    def check(self, cell: Cell, lock: Lock | None, finder: Finder) -> Forecast:
        """A row that is only a framework needs no index, since the catalogue tells all of it."""
        if lock and lockfile.is_current(lock, cell):
            return self.of_lock(cell, lock, finder)
        is_python = frameworks.ALL[cell.framework].language != "node"
        if not ((cell.packages and is_python) or cell.sources or cell.conda or cell.floats):
            return self._once("catalogue", cell, lock, lambda: _unresolved(cell, lock, finder))
        try:
            return self.by_resolving(cell, lock, finder)
        except Unavailable:
            found = None
            with suppress(Unavailable):
                found = _unresolved(cell, lock, replace(finder, online=False, index=None))
            # The catalogue's refusal stands, unless the row's index may have another build.
            if found and not cell.index and (not found.assessment.ok or _is_framework_alone(cell)):
                return found
            raise


def _is_framework_alone(cell: Cell) -> bool:
    wanted = map(requirement, cell.packages)
    others = [r for r in wanted if r.name not in frameworks.ALL[cell.framework].wheel_names]
    return not (others or cell.sources or cell.conda or cell.indexes.every)


def _entries(cell: Cell, lock: Lock, finder: Finder) -> list[Artifact]:
    if not lock.sources:
        return []
    from imgbuild.lock import sources  # slow to import

    return list(sources.entries(cell, lock.sources, finder))


def _unresolved(cell: Cell, stale: Lock | None, finder: Finder) -> Forecast:
    refusals = []
    for release in floating.candidates(cell, finder) if cell.floats else [cell.version]:
        exact = replace(cell, version=release)
        if cell.floats and not all(release in wanted for wanted in _asked_of_framework(cell)):
            continue
        plan, found = predict(exact, stale.versions() if stale else {}, finder)
        if plan and found.ok:
            pins = _exact_pins(exact, plan, stale)
            named = demands(cell).required | set(cell.optional)
            named -= set(plan.framework.wheel_names)
            named |= {source.name or source.place for source in cell.sources}
            rest = sorted(named - {pin.name for pin in pins} - {each.name for each in plan.build})
            rest += ["what its packages depend on"] * bool(named)
            offline = replace(finder, online=False)
            return Forecast(
                release, assess.judge(exact, plan, pins, plan.pythons[0], offline, rest).assessment
            )
        refusals.append(Forecast(release, found))
    if not refusals:
        raise Unavailable(f"the catalogue has no release of {cell.framework} that matches")
    return refusals[0]


def _asked_of_framework(cell: Cell) -> Iterator[SpecifierSet]:
    """By the pinned packages that have been measured."""
    framework = frameworks.ALL[cell.framework]
    for wanted in map(requirement, cell.packages if framework.wheel_names else ()):
        for known in catalogue.measured(canonicalize_name(wanted.name)):
            if str(wanted.specifier) == f"=={known.version}":
                stated = map(requirement, known.depends)
                yield from (each.specifier for each in stated if each.name == framework.known_as)


def _exact_pins(cell: Cell, plan: Plan, stale: Lock | None) -> list[Pin]:
    """What is certain with no resolver: the versions that the row and its framework state."""
    is_python = plan.framework.language == "python"
    stated: list[tuple[str, Layer]] = [
        *((text, "cuda") for text in plan.cuda.requirements),
        *((text, "large") for each in plan.build for text in each.depends if is_python),
        *((text, "packages") for text in cell.packages if plan.framework.language != "node"),
    ]
    before = {pin.name: pin for pin in (stale.pypi if stale else ())}
    pins, seen = {}, catalogue.remembered_names()
    for text, layer in stated:
        wanted = requirement(text)
        name = canonicalize_name(wanted.name)
        exact = [s.version for s in wanted.specifier if s.operator == "==" and "*" not in s.version]
        if layer == "cuda":  # a prefix says enough of one of NVIDIA's
            exact = [s.version.removesuffix(".*") for s in wanted.specifier if s.operator == "=="]
        if name in cell.without:
            continue
        if name in before and wanted.specifier.contains(before[name].version):
            pins[name] = before[name]
        elif exact:
            known = [
                a.sha256
                for a in (catalogue.measured if name in seen else catalogue.builds)(name)
                if Version(a.version) == Version(exact[0])
            ]
            if known or layer != "large":
                pins[name] = Pin(
                    name=name, version=exact[0], layer=layer, sha256=(*known, "0" * 64)
                )
    return list(pins.values())
