"""Locking the newest of everything, but for what must stay held."""

import re
from collections.abc import Callable
from dataclasses import replace

from imgbuild.lock.lockfile import Lock, LockResult
from imgbuild.lock.preferences import preferring, still_held
from imgbuild.model import Held
from imgbuild.workflow.results import Refused, evidence_of

Solve = Callable[[Lock | None], LockResult]  # it keeps that lock's pins, and raises a refusal


def upgraded(solve: Solve, last: Lock | None) -> LockResult:
    """Return the upgrade of the `last` lock. What that holds stays until another release comes."""
    found, held = _newest(solve, last)
    if last and found.lock and (pins := still_held(last, found.lock)):
        found, names = solve(preferring(found.lock, pins)), {key.name for key in pins}
        held += (each for each in last.held or () if each.name in names)
    by_name = tuple(sorted(held, key=lambda each: each.name))
    return replace(
        found, lock=found.lock and found.lock.model_copy(update={"held": by_name or None})
    )


def _newest(solve: Solve, last: Lock | None) -> tuple[LockResult, list[Held]]:
    """Resolve afresh. A package whose newest release stops the resolver stays as it was."""
    before = {pin.name: pin.version for pin in last.pypi} if last else {}
    held: dict[str, Held] = {}
    while True:
        try:
            kept = preferring(last, {}, before.keys() - held.keys()) if last and held else None
            return solve(kept), list(held.values())
        except Refused as refusal:
            error = next(f for f in refusal.result.findings if f.severity == "error")
            name = error.package or ""
            release = re.match(rf"{re.escape(name)} ([0-9]\S*)", error.message)
            if name not in before.keys() - held.keys() or not release or release[1] == before[name]:
                raise
            evidence = evidence_of(refusal.result)
            held[name] = Held(
                name=name, version=before[name], refused=release[1], evidence=evidence
            )
