"""When a failed cell's lock is healed, and from which earlier releases."""

from collections.abc import Iterator
from dataclasses import replace

from imgbuild.choose.finder import Finder
from imgbuild.diagnose.logs import explain_text
from imgbuild.lock.earlier import Earlier
from imgbuild.lock.lockfile import Lock
from imgbuild.lock.preferences import Key, held_pins, pins_of, release_of
from imgbuild.lock.row_hash import is_current
from imgbuild.model import Cell, CellResult, Finding
from imgbuild.spec.project.stated import name_of
from imgbuild.support.limits import most_builds
from imgbuild.support.text import listing
from imgbuild.workflow.heal import Healer, Holds, OutOfBuilds
from imgbuild.workflow.results import evidence_of


def mend(healer: Healer, last: Lock | None, finder: Finder, *, upgrade: bool) -> CellResult:
    """Return a build that passes with some packages held, or else the failure, with advice.

    `last` is the lock that the run began with.
    """
    cell, failure = healer.cell, healer.failure
    releases = Earlier(healer.lock, finder)
    try:
        if last and (moved := _moved(healer, last, upgrade=upgrade)):
            if healer.is_flaky():
                return healer.trials.run(cell, healer.lock, None)
            if found := healer.heal(_from_last_lock(last, moved), releases):
                return found
        was_current = last and is_current(last, cell.requirements, cell.targets)
        if not (broken := _broken(failure)) or (upgrade and last and was_current and not last.held):
            return failure
        found = healer.heal(_earlier(healer, releases, broken), releases)
        return found or _with_advice(healer, releases, broken)
    except OutOfBuilds:
        message = f"the search for a package to hold back stopped after {most_builds()} builds"
        fix = "Pin the package that the error names, or raise IMGBUILD_HEAL_BUILDS."
        warning = Finding("python-dependency", "warning", message, fix)
        return replace(failure, findings=(*failure.findings, warning))


def _moved(healer: Healer, last: Lock, *, upgrade: bool) -> Holds:
    """Return the last lock's pins that this run has moved: by `upgrade`, or by letting them go."""
    let_go, now = {each.name for each in last.held or ()}, healer.pins
    before = {key: pin for key, pin in pins_of(last).items() if upgrade or key.name in let_go}
    return {
        k: pin for k, pin in before.items() if k in now and release_of(pin) != release_of(now[k])
    }


def _from_last_lock(last: Lock, moved: Holds) -> Iterator[Holds]:
    """Yield sets of the last lock's pins that may pass: first only those that it held, then all.

    The project may need a held package's new release by now, so those are also tried upgraded.
    """
    held = [key for key in moved if key in held_pins(last)]
    if held and len(held) < len(moved):
        yield {key: moved[key] for key in held}
    yield moved
    for upgraded in ([held] if held[1:] else []) + [[key] for key in held]:
        yield {key: pin for key, pin in moved.items() if key not in upgraded}


def _broken(failure: CellResult) -> dict[str, bool]:
    """Name each package that does not import or build, with whether it failed to build."""
    errors = [finding for finding in failure.findings if finding.severity == "error"]
    if any("cannot open shared object" in line for f in errors for line in f.evidence):
        return {}  # which no release of a Python package mends
    failed = (test.name.partition(" ") for test in failure.tests if test.status == "failed")
    names = {name: False for kind, _, name in failed if kind in ("import", "load")}
    names.pop("together", None)
    return names | {f.package: True for f in errors if f.cause == "build-failed" and f.package}


def _earlier(healer: Healer, releases: Earlier, broken: dict[str, bool]) -> Iterator[Holds]:
    """Yield the packages as of the broken one's release, and then step by step further back."""
    keys = releases.tools() if any(broken.values()) else releases.dependencies_of(broken)
    pinned = _pinned(healer.cell)
    keys = [key for key in keys if key.part == "tools" or key.name not in pinned]
    if date := releases.released(broken):
        yield releases.as_of(keys, date)
    is_own = all(Key("pypi", name) not in healer.pins for name in broken) and not date
    named = healer.suspects(healer.failure, keys)
    stepped = named or (() if date or is_own else keys)
    yield from releases.stepping_back(stepped)
    # A release with no wheel comes last, since it must be compiled, and an old one often cannot be.
    if date:
        yield releases.as_of(keys, date, sdists=named or keys)
    yield from releases.stepping_back(stepped, with_sdists=True)


def _pinned(cell: Cell) -> set[str]:
    packages = cell.requirements.packages
    every = (*packages.named, *packages.constraints, *packages.overrides)
    return {name_of(text) for text in every if "==" in text.partition(";")[0] and "*" not in text}


def _with_advice(healer: Healer, releases: Earlier, broken: dict[str, bool]) -> CellResult:
    """Try moving the user's own pins, one at a time, and name the first that mends the cell."""
    pinned = _pinned(healer.cell)
    keys = [key for key in releases.dependencies_of(broken) if key.name in pinned]
    date, failure = releases.released(broken), healer.failure
    for key in healer.suspects(failure, keys) or keys[:4]:
        other = healer.for_cell(_unpinned(healer.cell, key.name))
        earlier = [
            holds
            for sdists in ([], [key])
            for holds in (
                [releases.as_of([key], date, sdists)]
                if date
                else releases.stepping_back([key], with_sdists=bool(sdists))
            )
        ]
        for holds in (each for each in earlier if each and other.passes(each)):
            return _advised(healer, key, release_of(other.newest(holds, releases)[key]))
    for key in (Key("pypi", name) for name in broken if name in pinned):
        other = healer.for_cell(_unpinned(healer.cell, key.name))
        if key in healer.pins and other.outcome({}, free=[key.name]).status == "passed":
            return _advised(healer, key, release_of(pins_of(other.resolved({}, [key.name]))[key]))
    return _with_the_clash(healer, releases, broken)


def _with_the_clash(healer: Healer, releases: Earlier, broken: dict[str, bool]) -> CellResult:
    """Name the package that an import clashes with, where no trial could move it."""
    failure, line = healer.failure, evidence_of(healer.failure)
    others = (key for key in healer.pins if key.part == "pypi" and key.name not in broken)
    key = next(iter(healer.suspects(failure, others)), None)
    if not key or all(found.cause != "python-dependency" for found in explain_text(line)):
        return failure
    names, date = listing(broken), releases.released(broken)
    then = releases.as_of([key], date).get(key) if date else None
    earlier = f"{key.name} {then.version}, which is of its day" if then else f"another {key.name}"
    finding = Finding(
        cause="python-dependency",
        severity="error",
        message=f"{names} cannot be imported beside {key.name} {healer.pins[key].version}",
        evidence=(line,),
        fix=f"Try {earlier}, with the `version` that it needs, or another release of {names}. "
        "No change of one package has passed.",
        package=key.name,
    )
    return replace(failure, findings=(finding, *failure.findings))


def _unpinned(cell: Cell, name: str) -> Cell:
    def others(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(text for text in texts if name_of(text) != name)

    old = cell.requirements.packages
    packages = replace(
        old,
        named=tuple(name if name_of(text) == name else text for text in old.named),
        constraints=others(old.constraints),
        overrides=others(old.overrides),
        hashes=tuple(pair for pair in old.hashes if not pair[0] or name_of(pair[0]) != name),
    )
    return replace(cell, requirements=replace(cell.requirements, packages=packages))


def _advised(healer: Healer, key: Key, works: str) -> CellResult:
    failure, place = healer.failure, healer.cell.requirements.project.origin_of(key.name)
    finding = Finding(
        cause="python-dependency",
        severity="error",
        message=f"your pin {key.name}=={healer.pins[key].version} fails beside the other packages",
        evidence=(evidence_of(failure),),
        fix=f"Write `{key.name}=={works}` in {place}: with it, what failed here has passed.",
        package=key.name,
    )
    return replace(failure, findings=(finding, *failure.findings))
