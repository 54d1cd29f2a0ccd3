"""Healing a lock whose cell fails, by trying it with some packages at earlier releases."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from imgbuild.errors import CellFailed
from imgbuild.lock import search
from imgbuild.lock.earlier import Earlier
from imgbuild.lock.lockfile import Lock
from imgbuild.lock.preferences import AnyPin, Key, pins_of, preferring, release_of
from imgbuild.model import Cell, CellResult, Held
from imgbuild.support.limits import most_builds
from imgbuild.support.text import some_of
from imgbuild.workflow.results import Refused, evidence_of, result

Holds = Mapping[Key, AnyPin]
_CONFIRMATIONS = 2  # how often a culprit must fail again, so that a flaky test blames nothing


class OutOfBuilds(Exception):
    """The search has reached its limit."""


@dataclass(frozen=True)
class Trials:
    """How a search resolves and builds. Both raise for an outage, which ends it with no blame."""

    resolve: Callable[[Cell, Lock], Lock]  # from a lock of preferences
    run: Callable[[Cell, Lock, Collection[str] | None], CellResult]  # only these tests, or all
    say: Callable[[str], object]
    # Given the lock that failed and the healed one, it notes in the latter what was searched.
    note_search: Callable[[Lock, Lock], Lock] = lambda _, healed: healed


class Healer:
    def __init__(self, cell: Cell, lock: Lock, failure: CellResult, trials: Trials) -> None:
        self.cell, self.lock, self.failure, self.trials = cell, lock, failure, trials
        self.pins, self.tests = pins_of(lock), failed_tests(failure)
        self.builds_left = most_builds()
        self._known: dict[str, CellResult] = {
            lock.model_copy(update={"held": None}).text(): failure
        }

    def heal(self, earlier: Iterable[Holds], releases: Earlier) -> CellResult | None:
        """Return the result of a whole build that passes with the fewest of some `earlier` pins.

        Each held package is the newest of its releases that works.
        """
        for candidates in earlier:
            while holds := self._fewest(candidates):
                holds = self.newest(holds, releases)
                found = self._whole(self._confirmed(holds))
                if found.status != "failed":  # it has passed, or is published already
                    return found
                if failed_tests(found) <= self.tests:
                    return None
                self.tests |= failed_tests(found)  # which the first failure had hidden
                self._known.clear()
        return None

    def is_flaky(self) -> bool:
        """Whether the tests that failed pass when they are run again."""
        return bool(self.tests) and self.outcome({}, again=True).status == "passed"

    def suspects(self, failure: CellResult, among: Iterable[Key]) -> list[Key]:
        """Return the packages that a failure's own lines name."""
        said = " ".join(
            line for f in failure.findings if f.severity == "error" for line in f.evidence
        )
        words = set(re.findall(r"[a-z0-9_]+", said.lower()))
        return [key for key in among if re.sub(r"[-.]", "_", key.name) in words]

    def outcome(
        self, holds: Holds, *, again: bool = False, free: Collection[str] = ()
    ) -> CellResult:
        """Build with these pins, and run only the tests that have failed."""
        try:
            lock = self.resolved(holds, free)
            if again or lock.text() not in self._known:
                if (left := self.builds_left) <= 0:
                    raise OutOfBuilds
                self.builds_left = left - 1
                names = [f"{key.name} {release_of(pin)}" for key, pin in holds.items()]
                names += (f"the newest {name}" for name in free)
                self.trials.say(f"trying with {some_of(names, 3) if names else 'nothing held'}")
                self._known[lock.text()] = self.trials.run(self.cell, lock, self.tests)
        except Refused as refusal:
            return refusal.result
        except CellFailed as failure:
            return result(self.cell, "failed", findings=(failure.finding,))
        return self._known[lock.text()]

    def resolved(self, holds: Holds, free: Collection[str] = ()) -> Lock:
        return self.trials.resolve(self.cell, preferring(self.lock, holds, free))

    def passes(self, holds: Holds) -> bool:
        return self.outcome(holds).status == "passed"

    def _fewest(self, candidates: Holds) -> dict[Key, AnyPin]:
        """Hold what each failure names, and then all the rest. Then let go of all that can be."""
        held, failure = list[Key](), self.failure

        def only(keys: Iterable[Key]) -> dict[Key, AnyPin]:
            return {key: candidates[key] for key in keys}

        while failure.status != "passed":
            rest = [key for key in candidates if key not in held]
            if not rest:
                return {}
            held += self.suspects(failure, rest) or rest
            failure = self.outcome(only(held))
        return only(search.fewest(held, lambda keys: self.passes(only(keys))))

    def newest(self, holds: Holds, releases: Earlier) -> dict[Key, AnyPin]:
        """Return pins that pass, each moved up to its newest release that does."""
        found = dict(holds)
        # One package may be able to move further once the ones after it have.
        for key in (*holds, *list(holds)[:-1]):
            found[key] = self._newest_of(key, found, releases.between(key, found[key]))
        return found

    def _newest_of(self, key: Key, holds: Holds, later: list[AnyPin]) -> AnyPin:
        """Return the newest of the `later` releases that passes, or else the held one."""

        def works(number: int) -> bool:
            return self.passes({**holds, key: later[number]})

        return [*later, holds[key]][search.newest_that(len(later), works)]

    def _confirmed(self, holds: Holds) -> dict[Key, tuple[AnyPin, str]]:
        """Return the pins without which the cell fails each time, with the line that shows it."""
        found = {}
        for key, pin in holds.items():
            without = {other: each for other, each in holds.items() if other != key}
            tries = [self.outcome(without, again=bool(self.tests)) for _ in range(_CONFIRMATIONS)]
            if key in self.pins and all(each.status != "passed" for each in tries):
                found[key] = pin, evidence_of(tries[-1])
        return found

    def _whole(self, holds: Mapping[Key, tuple[AnyPin, str]]) -> CellResult:
        lock = self.resolved({key: pin for key, (pin, _) in holds.items()})
        chosen = pins_of(lock)
        held = [
            Held(
                name=key.name,
                version=release_of(chosen.get(key, pin)),
                refused=release_of(self.pins[key]),
                evidence=line,
            )
            for key, (pin, line) in holds.items()
        ]
        every = {each.name: each for each in (*(self.lock.held or ()), *held)}
        ordered = tuple(every[name] for name in sorted(every)) or None
        lock = self.trials.note_search(self.lock, lock.model_copy(update={"held": ordered}))
        return self.trials.run(self.cell, lock, None)

    def for_cell(self, cell: Cell) -> "Healer":
        """Return a search like this one for another row, with the builds that are left."""
        other = Healer(cell, self.lock, self.failure, self.trials)
        other.builds_left = self.builds_left
        return other


def failed_tests(found: CellResult) -> set[str]:
    return {test.name for test in found.tests if test.status == "failed"}
