"""Sharing one result among the threads that ask for the same thing."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Once(Generic[_T]):
    """Threads with the same key wait for the first. Other keys run at the same time."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, _T] = {}

    def turn(self, key: Hashable) -> threading.Lock:
        """Return a lock for work whose result is kept elsewhere."""
        return self._locks.setdefault(key, threading.Lock())

    def __call__(self, key: Hashable, work: Callable[[], _T]) -> _T:
        with self.turn(key):
            if key not in self._results:
                self._results[key] = work()
        return self._results[key]
