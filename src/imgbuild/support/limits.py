"""Deadlines, and the limits of searches. A variable replaces each."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from imgbuild.errors import BadInput

Limit = Literal["CONNECT", "SILENCE", "BUILD", "TEST", "START", "SCHEDULE", "QUEUE"]
_DEFAULTS = {"CONNECT": 10, "SILENCE": 15 * 60, "BUILD": 60 * 60, "TEST": 10 * 60, "START": 20}
_DEFAULTS |= {"SCHEDULE": 30, "QUEUE": 30 * 60}


def _number(variable: str, default: int, unit: str) -> int:
    value = os.environ.get(variable) or str(default)
    if not re.fullmatch("[1-9][0-9]{0,5}", value):
        raise BadInput(f"{variable}={value} is not a limit", f"Give a whole number of {unit}.")
    return int(value)


def timeout(name: Limit, slowdown: int = 1) -> int:
    """Return a deadline in seconds. `slowdown` lengthens the default alone."""
    return _number(f"IMGBUILD_{name}_TIMEOUT", _DEFAULTS[name] * slowdown, "seconds")


def most_builds() -> int:
    """Return how many builds a search for packages to hold back may take."""
    return _number("IMGBUILD_HEAL_BUILDS", 60, "builds")


class Allowance:
    """How far a search for a release that fits may go in vain. What is cached counts too."""

    def __init__(self, *, is_for_advice: bool = False) -> None:
        releases, megabytes = (25, 2000) if is_for_advice else (40, 6000)
        self.releases = _number("IMGBUILD_SEARCH_RELEASES", releases, "releases")
        self.megabytes = _number("IMGBUILD_SEARCH_MEGABYTES", megabytes, "megabytes")
        self._tried, self._bytes = 0, 0

    def spend(self, size: int) -> None:
        """Count one release, whose wheels have this many bytes."""
        self._tried, self._bytes = self._tried + 1, self._bytes + size

    def renew(self) -> None:
        self._tried, self._bytes = 0, 0

    def remains(self) -> bool:
        return self._tried < self.releases and self._bytes < self.megabytes * 10**6

    def __str__(self) -> str:
        return (
            f"{self.releases} releases or {self.megabytes} MB "
            "(IMGBUILD_SEARCH_RELEASES, IMGBUILD_SEARCH_MEGABYTES)"
        )


@contextmanager
def deadline(
    name: Limit, stop: Callable[[], object], slowdown: int = 1
) -> Iterator[threading.Event]:
    """Call `stop` if the block outlasts its deadline. The event says whether it did."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()  # first, because the block may wake before `stop` returns
        with suppress(Exception):  # what it stops may have just ended
            stop()

    timer = threading.Timer(timeout(name, slowdown), expire)
    timer.daemon = True
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()
