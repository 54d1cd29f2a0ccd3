"""Locking the newest of everything. Last night's holds stay only if nothing has changed since."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace

from imgbuild.choose.finder import Finder
from imgbuild.lock.earlier import Earlier
from imgbuild.lock.lockfile import Lock, LockResult
from imgbuild.lock.preferences import (
    AnyPin,
    Key,
    find_held_pins,
    format_release,
    index_pins,
    prefer_pins,
)
from imgbuild.model import Held
from imgbuild.workflow.results import Refused, pick_evidence

Solve = Callable[[Lock | None], LockResult]  # it keeps that lockfile's pins, and raises a refusal


def upgrade_lock(
    solve: Solve, last: Lock | None, finder: Finder, project: Callable[[Lock], str]
) -> LockResult:
    """Return the upgrade of the `last` lock. `project` hashes the row and the project's files."""
    resolved, held = _resolve_newest(solve, last, finder)
    assert resolved.lock
    newest = resolved.lock.model_copy(update={"held": tuple(held) or None})
    if last and last.held_for and last.held_for == hash_search(newest, last, finder, project(last)):
        return solve(last)
    return replace(resolved, lock=newest)


def hash_search(newest: Lock, healed: Lock, finder: Finder, project: str) -> str:
    """Hash all that a search for holds depends on. While it is the same, so is the result.

    That is the project, every newest release, and each release between a held one and the newest.
    """
    releases = Earlier(newest, finder)
    pins = sorted((key, format_release(pin)) for key, pin in index_pins(newest).items())
    between = [
        (key, [each.version for each in releases.between(key, pin)])
        for key, pin in sorted(find_held_pins(healed).items())
    ]
    return hashlib.sha256(json.dumps([project, pins, between]).encode()).hexdigest()[:16]


def _resolve_newest(
    solve: Solve, last: Lock | None, finder: Finder
) -> tuple[LockResult, list[Held]]:
    """Resolve afresh. A package whose newest release stops the resolver steps back to the last."""
    before = {pin.name: pin for pin in last.pypi} if last else {}
    held, untried = dict[str, Held](), dict[str, list[AnyPin]]()
    pins = dict[Key, AnyPin]()
    while True:
        try:
            kept = prefer_pins(last, pins, before.keys() - held.keys()) if last and held else None
            return solve(kept), [held[name] for name in sorted(held)]
        except Refused as refusal:
            error = next(f for f in refusal.result.findings if f.severity == "error")
            name, key = error.package or "", Key("pypi", error.package or "")
            release = error.version
            if not last or name not in before or not release or untried.get(name) == []:
                raise
            if name not in held:
                if release == before[name].version:
                    raise
                refused = {key: before[name].model_copy(update={"version": release})}
                between = Earlier(prefer_pins(last, refused), finder).between(key, before[name])
                untried[name] = [*between, before[name]]
                evidence = pick_evidence(refusal.result)
                held[name] = Held(name=name, version="", refused=release, evidence=evidence)
            pins[key] = untried[name].pop(0)
            held[name] = replace(held[name], version=pins[key].version)
