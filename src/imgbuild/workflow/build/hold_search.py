"""Searching for the fewest packages to hold back, by trial builds with earlier releases."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from imgbuild.errors import CellFailed
from imgbuild.lock import search
from imgbuild.lock.earlier import Earlier
from imgbuild.lock.lockfile import Lock
from imgbuild.lock.preferences import AnyPin, Key, format_release, index_pins, prefer_pins
from imgbuild.model import Cell, Held, RunRecord, TestResult
from imgbuild.support.limits import most_builds
from imgbuild.support.text import some_of
from imgbuild.workflow.results import Refused, make_record, pick_evidence

Holds = Mapping[Key, AnyPin]
_CONFIRMATIONS = 2  # how often a culprit must fail again, so that a flaky test blames nothing


class OutOfBuilds(Exception):
    """The search has reached its limit."""


@dataclass(frozen=True)
class Trials:
    """How a search resolves and builds. Both raise for an outage, which ends it with no blame."""

    resolve: Callable[[Cell, Lock], Lock]  # from a lockfile of preferences
    run: Callable[
        [Cell, Lock, Collection[TestResult] | None], RunRecord
    ]  # only these tests, or all
    say: Callable[[str], object]
    # Given the lockfile that failed and the healed one, it notes in the latter what was searched.
    note_search: Callable[[Lock, Lock], Lock] = lambda _, healed: healed


class HoldSearch:
    def __init__(self, cell: Cell, lock: Lock, failure: RunRecord, trials: Trials) -> None:
        self.cell, self.lock, self.failure, self.trials = cell, lock, failure, trials
        self.pins, self.tests = index_pins(lock), list_failed_tests(failure)
        self.builds_left = most_builds()
        self._known: dict[str, RunRecord] = {lock.model_copy(update={"held": None}).text(): failure}

    def find_holds(self, earlier: Iterable[Holds], releases: Earlier) -> RunRecord | None:
        """Return the result of a whole build that passes with the fewest of some `earlier` pins.

        Each held package is the newest of its releases that works.
        """
        for candidates in earlier:
            while holds := self._minimise(candidates):
                holds = self.raise_holds(holds, releases)
                result = self._build_with_all_tests(self._confirm(holds))
                if result.status != "failed":  # it has passed, or is published already
                    return result
                if list_failed_tests(result) <= self.tests:
                    return None
                self.tests |= list_failed_tests(result)  # which the first failure had hidden
                self._known.clear()
        return None

    def is_flaky(self) -> bool:
        """Say whether the tests that failed pass when they are run again."""
        return bool(self.tests) and self.try_pins({}, again=True).status == "passed"

    def list_suspects(self, failure: RunRecord, among: Iterable[Key]) -> list[Key]:
        """Return the packages that a failure's error lines name."""
        error_text = " ".join(
            line for f in failure.findings if f.severity == "error" for line in f.evidence
        )
        words = set(re.findall(r"[a-z0-9_]+", error_text.lower()))
        return [key for key in among if re.sub(r"[-.]", "_", key.name) in words]

    def try_pins(
        self, holds: Holds, *, again: bool = False, free: Collection[str] = ()
    ) -> RunRecord:
        """Build with these pins, and run only the tests that have failed."""
        try:
            lock = self.resolve(holds, free)
            if again or lock.text() not in self._known:
                if (left := self.builds_left) <= 0:
                    raise OutOfBuilds
                self.builds_left = left - 1
                names = [f"{key.name} {format_release(pin)}" for key, pin in holds.items()]
                names += (f"the newest {name}" for name in free)
                self.trials.say(f"trying with {some_of(names, 3) if names else 'nothing held'}")
                self._known[lock.text()] = self.trials.run(self.cell, lock, self.tests)
        except Refused as refusal:
            return refusal.result
        except CellFailed as failure:
            return make_record(self.cell, "failed", findings=(failure.finding,))
        return self._known[lock.text()]

    def resolve(self, holds: Holds, free: Collection[str] = ()) -> Lock:
        return self.trials.resolve(self.cell, prefer_pins(self.lock, holds, free))

    def passes(self, holds: Holds) -> bool:
        return self.try_pins(holds).status == "passed"

    def _minimise(self, candidates: Holds) -> dict[Key, AnyPin]:
        """Hold what each failure names, and then all the rest.

        Then release every hold that is not needed.
        """
        held, failure = list[Key](), self.failure

        def only(keys: Iterable[Key]) -> dict[Key, AnyPin]:
            return {key: candidates[key] for key in keys}

        while failure.status != "passed":
            rest = [key for key in candidates if key not in held]
            if not rest:
                return {}
            held += self.list_suspects(failure, rest) or rest
            failure = self.try_pins(only(held))
        return only(search.find_fewest(held, lambda keys: self.passes(only(keys))))

    def raise_holds(self, holds: Holds, releases: Earlier) -> dict[Key, AnyPin]:
        """Return pins that pass, each moved up to its newest release that does."""
        raised = dict(holds)
        # One package may be able to move further once the ones after it have.
        for key in (*holds, *list(holds)[:-1]):
            raised[key] = self._newest_of(key, raised, releases.between(key, raised[key]))
        return raised

    def _newest_of(self, key: Key, holds: Holds, later: list[AnyPin]) -> AnyPin:
        """Return the newest of the `later` releases that passes, or else the held one."""

        def works(number: int) -> bool:
            return self.passes({**holds, key: later[number]})

        return [*later, holds[key]][search.find_newest_passing(len(later), works)]

    def _confirm(self, holds: Holds) -> dict[Key, tuple[AnyPin, str]]:
        """Return the pins without which the cell fails each time, with the line that shows it."""
        confirmed = {}
        for key, pin in holds.items():
            without = {other: each for other, each in holds.items() if other != key}
            tries = [self.try_pins(without, again=bool(self.tests)) for _ in range(_CONFIRMATIONS)]
            if key in self.pins and all(each.status != "passed" for each in tries):
                confirmed[key] = pin, pick_evidence(tries[-1])
        return confirmed

    def _build_with_all_tests(self, holds: Mapping[Key, tuple[AnyPin, str]]) -> RunRecord:
        lock = self.resolve({key: pin for key, (pin, _) in holds.items()})
        chosen = index_pins(lock)
        held = [
            Held(
                name=key.name,
                version=format_release(chosen.get(key, pin)),
                refused=format_release(self.pins[key]),
                evidence=line,
            )
            for key, (pin, line) in holds.items()
        ]
        by_name = {each.name: each for each in (*(self.lock.held or ()), *held)}
        ordered = tuple(by_name[name] for name in sorted(by_name)) or None
        lock = self.trials.note_search(self.lock, lock.model_copy(update={"held": ordered}))
        return self.trials.run(self.cell, lock, None)

    def for_cell(self, cell: Cell) -> "HoldSearch":
        """Return a search like this one for another row, with the builds that are left."""
        other = HoldSearch(cell, self.lock, self.failure, self.trials)
        other.builds_left = self.builds_left
        return other


def list_failed_tests(record: RunRecord) -> set[TestResult]:
    """Return the tests that failed, without the details that differ from run to run."""
    return {replace(test, detail=None) for test in record.tests if test.status == "failed"}
