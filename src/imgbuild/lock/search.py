"""Finding what to hold back with few trials. Holding more is taken never to make things worse."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_T = TypeVar("_T")
_IN_TURN = 3


def find_first_passing(count: int, passes: Callable[[int], bool]) -> int:
    """Return the lowest number that passes, where `count` is known to and is not tried."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if passes(middle) else (middle + 1, high)
    return high


def find_newest_passing(count: int, passes: Callable[[int], bool]) -> int:
    """Do as `first_that`, but try the first few in turn: a broken release may lie between two."""
    in_turn = min(count, _IN_TURN)
    first = next(filter(passes, range(in_turn)), None)
    if first is not None:
        return first
    return in_turn + find_first_passing(count - in_turn, lambda number: passes(in_turn + number))


def find_fewest(enough: Sequence[_T], passes: Callable[[list[_T]], bool]) -> list[_T]:
    """Return a part of `enough` that passes, and from which nothing can be left out.

    All of `enough` is known to pass, and none of it to fail. Each item that is needed costs one
    trial for each halving, and fewer if the likely ones come first.
    """
    needed, rest = list[_T](), list(enough)
    while rest and not (needed and passes(needed)):
        last = find_first_passing(len(rest) - 1, lambda n: passes([*needed, *rest[: n + 1]]))  # noqa: B023
        needed.append(rest[last])
        rest = rest[:last]
    return needed
