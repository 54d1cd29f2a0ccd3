"""Earlier releases of a lockfile's packages, to try when one of them does not import or build."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from functools import cache

from packaging.utils import canonicalize_name
from packaging.version import Version

from imgbuild.choose.finder import Finder
from imgbuild.fetch import pypi
from imgbuild.lock.lockfile import Lock, Pin
from imgbuild.lock.preferences import AnyPin, Key, index_pins
from imgbuild.verdict.required import requirement

_STEPS_BACK = (1, 2, 4, 8, 16, 32, 64)


class Earlier:
    def __init__(self, lock: Lock, finder: Finder) -> None:
        self.pins, self.finder = index_pins(lock), finder
        self.python = ".".join(lock.versions()["python"].split(".")[:2])
        self._history = cache(self._read_history)

    def dependencies_of(self, names: Collection[str]) -> list[Key]:
        """Return what these packages need, short of the framework and CUDA, nearest first."""
        movable = {k.name: p for k, p in self.pins.items() if k.part == "pypi" and _is_movable(p)}
        queue = list(names)
        for name in queue:
            if isinstance(pin := movable.get(name), Pin):
                entry = self.finder.locked(name, pin.version, pin.sha256, self.python)
                texts = (*entry.depends, *(text for _, text in entry.extras))
                needed: list[str] = [canonicalize_name(requirement(text).name) for text in texts]
            else:  # a source's dependencies are not on record
                needed = list(movable) if name in names else []
            queue += (
                each for each in dict.fromkeys(needed) if each in movable and each not in queue
            )
        return [Key("pypi", name) for name in queue if name not in names]

    def tools(self) -> list[Key]:
        return [key for key in self.pins if key.part == "tools"]

    def released(self, names: Iterable[str]) -> datetime | None:
        """Return when the oldest of these packages' locked releases came out, if that is known."""
        pins = (pin for key, pin in self.pins.items() if key.name in names and key.part != "tools")
        dates = (pypi.released(p.name, p.version, self.finder.indexes(p.name)) for p in pins)
        return min(filter(None, dates), default=None)

    def as_of(
        self, keys: Iterable[Key], date: datetime, sdists: Collection[Key] = ()
    ) -> dict[Key, AnyPin]:
        """Return each package as it was on a date, or as near to that as has a wheel.

        The packages among `sdists` may take a release that has only an sdist.
        """
        found: dict[Key, AnyPin] = {}
        for key in keys:
            older = self.older(key, with_sdists=key in sdists)
            dates = {
                version: each.date or date for version, each in self._history(key.name).items()
            }
            is_newer = dates.get(self.pins[key].version, date) > date
            then = [each for each in older if dates[each.version] <= date] or older[-1:]
            found |= {key: then[0]} if then and is_newer else {}
        return found

    def stepping_back(
        self, keys: Collection[Key], *, with_sdists: bool = False
    ) -> Iterator[dict[Key, AnyPin]]:
        """Yield the packages one release back, then two, and so on by doubling."""
        before: dict[Key, AnyPin] = {}
        every = {key: self.older(key, with_sdists=with_sdists) for key in keys}
        for steps in _STEPS_BACK:
            found = {key: older[:steps][-1] for key, older in every.items() if older}
            if found != before:
                yield (before := found)

    def older(self, key: Key, *, with_sdists: bool = True) -> list[AnyPin]:
        """Return a package's releases before the locked one, newest first."""
        pin = self.pins[key]
        return [
            pin.model_copy(update={"version": version})
            for version, release in self._history(key.name).items()
            if Version(version) < Version(pin.version) and (with_sdists or release.has_wheel)
        ]

    def between(self, key: Key, held: AnyPin) -> list[AnyPin]:
        """Return the releases after a held one and before the locked one, newest first."""
        pin = self.pins.get(key)
        if not (isinstance(pin, Pin) and key.part in ("pypi", "tools") and not pin.file):
            return []  # only a package index lists its releases
        if pin.layer == "framework":
            return []  # its release is chosen with its CUDA libraries
        return [each for each in self.older(key) if Version(each.version) > Version(held.version)]

    def _read_history(self, name: str) -> dict[str, pypi.Release]:
        return pypi.history(name, self.finder.indexes(name), self.finder.platform, self.python)


def _is_movable(pin: AnyPin) -> bool:
    return isinstance(pin, Pin) and pin.layer not in ("framework", "cuda")
