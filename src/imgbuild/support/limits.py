"""Deadlines, in seconds. IMGBUILD_<NAME>_TIMEOUT replaces one."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from imgbuild.errors import BadInput

Limit = Literal["CONNECT", "SILENCE", "BUILD", "TEST"]
_DEFAULTS = {"CONNECT": 10, "SILENCE": 15 * 60, "BUILD": 60 * 60, "TEST": 10 * 60}


def timeout(name: Limit) -> int:
    variable = f"IMGBUILD_{name}_TIMEOUT"
    value = os.environ.get(variable) or str(_DEFAULTS[name])
    if not re.fullmatch("[1-9][0-9]{0,5}", value):
        raise BadInput(f"{variable}={value} is not a deadline", "Give a whole number of seconds.")
    return int(value)


@contextmanager
def deadline(name: Limit, stop: Callable[[], object]) -> Iterator[threading.Event]:
    """Call `stop` if the block outlasts its deadline. The event says whether it did."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()  # first, because the block may wake before `stop` returns
        with suppress(Exception):  # what it stops may have just ended
            stop()

    timer = threading.Timer(timeout(name), expire)
    timer.daemon = True
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()
