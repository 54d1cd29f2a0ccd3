"""Deadlines, in seconds. IMGBUILD_<NAME>_TIMEOUT replaces one."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from imgbuild.errors import BadInput

Limit = Literal["CONNECT", "SILENCE", "BUILD", "TEST", "START", "SEARCH"]
_DEFAULTS = {
    "CONNECT": 10,
    "SILENCE": 15 * 60,
    "BUILD": 60 * 60,
    "TEST": 10 * 60,
    "START": 20,
    "SEARCH": 3 * 60,
}


def timeout(name: Limit, slowdown: int = 1) -> int:
    """`slowdown` lengthens the default alone."""
    variable = f"IMGBUILD_{name}_TIMEOUT"
    value = os.environ.get(variable) or str(_DEFAULTS[name] * slowdown)
    if not re.fullmatch("[1-9][0-9]{0,5}", value):
        raise BadInput(f"{variable}={value} is not a deadline", "Give a whole number of seconds.")
    return int(value)


class Allowance:
    """The time for one limit, which runs from the first time that it is asked about."""

    def __init__(self, name: Limit) -> None:
        self.seconds, self.ran_out, self._end = timeout(name), False, 0.0

    def renew(self) -> None:
        self.ran_out, self._end = False, 0.0

    def remains(self) -> bool:
        self._end = self._end or time.monotonic() + self.seconds
        self.ran_out = time.monotonic() > self._end
        return not self.ran_out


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
