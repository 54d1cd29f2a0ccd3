"""Deciding whether a failed cell may pass with packages held back, and which earlier releases to
try.
"""

from collections.abc import Iterator
from dataclasses import replace

from imgbuild.choose.finder import Finder
from imgbuild.diagnose.logs import explain_text
from imgbuild.lock.earlier import Earlier
from imgbuild.lock.lockfile import Lock
from imgbuild.lock.preferences import Key, find_held_pins, format_release, index_pins
from imgbuild.lock.row_hash import is_current
from imgbuild.model import Cell, Finding, RunRecord
from imgbuild.spec.project.stated import name_of
from imgbuild.support.limits import most_builds
from imgbuild.support.text import listing
from imgbuild.workflow.build.hold_search import Holds, HoldSearch, OutOfBuilds
from imgbuild.workflow.results import pick_evidence


def hold_back_packages(
    search: HoldSearch, last: Lock | None, finder: Finder, *, upgrade: bool
) -> RunRecord:
    """Return a build that passes with some packages held, or else the failure, with advice.

    `last` is the lockfile that the run began with.
    """
    cell, failure = search.cell, search.failure
    releases = Earlier(search.lock, finder)
    try:
        if last and (moved := _list_moved_pins(search, last, upgrade=upgrade)):
            if search.is_flaky():
                return search.trials.run(cell, search.lock, None)
            if result := search.find_holds(_from_last_lock(last, moved), releases):
                return result
        was_current = last and is_current(last, cell.requirements, cell.targets)
        if not (broken := _list_broken_packages(failure)) or (
            upgrade and last and was_current and not last.held
        ):
            return failure
        result = search.find_holds(_list_earlier_releases(search, releases, broken), releases)
        return result or _advise_on_user_pins(search, releases, broken)
    except OutOfBuilds:
        message = f"the search for a package to hold back stopped after {most_builds()} builds"
        fix = "Pin the package that the error names, or raise IMGBUILD_HEAL_BUILDS."
        warning = Finding("python-dependency", "warning", message, fix)
        return replace(failure, findings=(*failure.findings, warning))


def _list_moved_pins(search: HoldSearch, last: Lock, *, upgrade: bool) -> Holds:
    """Return the previous pins that this run has moved, by `upgrade` or by releasing a hold."""
    released, now = {each.name for each in last.held or ()}, search.pins
    before = {key: pin for key, pin in index_pins(last).items() if upgrade or key.name in released}
    return {
        k: pin
        for k, pin in before.items()
        if k in now and format_release(pin) != format_release(now[k])
    }


def _from_last_lock(last: Lock, moved: Holds) -> Iterator[Holds]:
    """Yield sets of the last lockfile's pins that may pass: first only those that it held, then
    all.

    The project may need a held package's new release by now, so those are also tried upgraded.
    """
    held = [key for key in moved if key in find_held_pins(last)]
    if held and len(held) < len(moved):
        yield {key: moved[key] for key in held}
    yield moved
    for upgraded in ([held] if held[1:] else []) + [[key] for key in held]:
        yield {key: pin for key, pin in moved.items() if key not in upgraded}


def _list_broken_packages(failure: RunRecord) -> dict[str, bool]:
    """Name each package that does not import or build, with whether it failed to build."""
    if any(test.kind == "locked-packages" for test in failure.tests):
        return {}  # the program's Python does not find the locked releases, so none is at fault
    errors = [finding for finding in failure.findings if finding.severity == "error"]
    if any("cannot open shared object" in line for f in errors for line in f.evidence):
        return {}  # which no release of a Python package corrects
    names = {t.package: False for t in failure.tests if t.status == "failed" and t.package}
    return names | {f.package: True for f in errors if f.cause == "build-failed" and f.package}


def _list_earlier_releases(
    search: HoldSearch, releases: Earlier, broken: dict[str, bool]
) -> Iterator[Holds]:
    """Yield the packages as of the broken one's release, and then step by step further back."""
    keys = releases.tools() if any(broken.values()) else releases.dependencies_of(broken)
    pinned = _list_user_pins(search.cell)
    keys = [key for key in keys if key.part == "tools" or key.name not in pinned]
    if date := releases.released(broken):
        yield releases.as_of(keys, date)
    is_own = all(Key("pypi", name) not in search.pins for name in broken) and not date
    named = search.list_suspects(search.failure, keys)
    stepped = named or (() if date or is_own else keys)
    yield from releases.stepping_back(stepped)
    # A release with no wheel comes last, since it must be compiled, and an old one often cannot be.
    if date:
        yield releases.as_of(keys, date, sdists=named or keys)
    yield from releases.stepping_back(stepped, with_sdists=True)


def _list_user_pins(cell: Cell) -> set[str]:
    packages = cell.requirements.packages
    requirements = (*packages.named, *packages.constraints, *packages.overrides)
    return {
        name_of(text) for text in requirements if "==" in text.partition(";")[0] and "*" not in text
    }


def _advise_on_user_pins(
    search: HoldSearch, releases: Earlier, broken: dict[str, bool]
) -> RunRecord:
    """Move the user's own pins one at a time, and name the first move that passes."""
    pinned = _list_user_pins(search.cell)
    keys = [key for key in releases.dependencies_of(broken) if key.name in pinned]
    date, failure = releases.released(broken), search.failure
    for key in search.list_suspects(failure, keys) or keys[:4]:
        other = search.for_cell(_remove_pin(search.cell, key.name))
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
            return _add_pin_advice(
                search, key, format_release(other.raise_holds(holds, releases)[key])
            )
    for key in (Key("pypi", name) for name in broken if name in pinned):
        other = search.for_cell(_remove_pin(search.cell, key.name))
        if key in search.pins and other.try_pins({}, free=[key.name]).status == "passed":
            return _add_pin_advice(
                search, key, format_release(index_pins(other.resolve({}, [key.name]))[key])
            )
    return _name_the_clash(search, releases, broken)


def _name_the_clash(search: HoldSearch, releases: Earlier, broken: dict[str, bool]) -> RunRecord:
    """Name the package that an import clashes with, where no trial could move it."""
    failure, line = search.failure, pick_evidence(search.failure)
    others = (key for key in search.pins if key.part == "pypi" and key.name not in broken)
    key = next(iter(search.list_suspects(failure, others)), None)
    if not key or all(found.cause != "python-dependency" for found in explain_text(line)):
        return failure
    names, date = listing(broken), releases.released(broken)
    then = releases.as_of([key], date).get(key) if date else None
    earlier = (
        f"{key.name} {then.version}, which was current when that package was released"
        if then
        else f"another {key.name}"
    )
    finding = Finding(
        cause="python-dependency",
        severity="error",
        message=f"{names} cannot be imported beside {key.name} {search.pins[key].version}",
        evidence=(line,),
        fix=f"Try {earlier}, with the `version` that it needs, or another release of {names}. "
        "No change of one package has passed.",
        package=key.name,
    )
    return replace(failure, findings=(finding, *failure.findings))


def _remove_pin(cell: Cell, name: str) -> Cell:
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


def _add_pin_advice(search: HoldSearch, key: Key, works: str) -> RunRecord:
    failure, place = search.failure, search.cell.requirements.project.origin_of(key.name)
    finding = Finding(
        cause="python-dependency",
        severity="error",
        message=f"your pin {key.name}=={search.pins[key].version} fails beside the other packages",
        evidence=(pick_evidence(failure),),
        fix=f"Write `{key.name}=={works}` in {place}: with it, what failed here has passed.",
        package=key.name,
    )
    return replace(failure, findings=(finding, *failure.findings))
