"""Telling an engine that has stalled from a build step that is only quiet, as nvcc can be."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from imgbuild.engine.client import Engine
from imgbuild.errors import Halt
from imgbuild.support.limits import timeout


@contextmanager
def stop_if_engine_stalls(engine: Engine, stop: Callable[[], object]) -> Iterator[threading.Event]:
    """Call `stop` if the engine answers no ping for too long.

    The event says whether that happened.
    """
    seconds, silent, ended = timeout("SILENCE"), threading.Event(), threading.Event()

    def listen() -> None:
        heard = time.monotonic()
        while not ended.wait(min(30, seconds / 4)):
            try:
                engine.reconnect().api.close()
                heard = time.monotonic()
            except Halt:
                if time.monotonic() - heard > seconds and not ended.is_set():
                    silent.set()
                    with suppress(Exception):  # what it stops may have just ended
                        stop()

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield silent
    finally:
        ended.set()
