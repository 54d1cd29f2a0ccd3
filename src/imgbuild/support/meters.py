"""Counting the bytes of a transfer, for the progress line of the cell that it belongs to."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Say = Callable[[str], object]
_say: ContextVar[Say] = ContextVar("say", default=len)


class Detail(str):
    """A state that changes too often for a log, such as a builder's latest line."""

    done: int | None = None  # in bytes
    total: int | None = None


@contextmanager
def reporting_to(say: Say) -> Iterator[None]:
    """Let the meters that this thread makes in the block report to `say`."""
    token = _say.set(say)
    try:
        yield
    finally:
        _say.reset(token)


def inherit_reporting() -> Callable[[], object]:
    """Return an initializer with which a pool's threads report as this thread does."""
    say = _say.get()
    return lambda: _say.set(say)


class Meter:
    """One transfer. Any thread may add to it."""

    def __init__(self, what: str, total: int | None = None) -> None:
        self._what, self._total, self._done = what, total, 0
        self._say, self._lock = _say.get(), threading.Lock()

    def show(self, done: int, total: int | None) -> None:
        detail = Detail(self._what)
        detail.done, detail.total = min(done, total or done), total
        self._say(detail)

    def count(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            with self._lock:
                self._done += len(chunk)
            self.show(self._done, self._total)
            yield chunk
