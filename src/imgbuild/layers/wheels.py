"""Finding the file of each locked package."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from imgbuild.choose.finder import Finder
from imgbuild.errors import CellFailed
from imgbuild.fetch import store
from imgbuild.fetch.download import wrong_hash
from imgbuild.layers.contents import Records
from imgbuild.lock.lockfile import Pin


@dataclass(frozen=True)
class Package:
    """One file: a wheel, or an sdist that a build must make one from."""

    name: str
    version: str
    file: str
    sha256: str
    size: int
    is_made_here: bool = False  # so that no index has it

    @property
    def is_wheel(self) -> bool:
        return self.file.endswith(".whl")

    @classmethod
    def at(cls, path: Path, name: str, version: str, sha256: str) -> "Package":
        return cls(name, version, path.name, sha256, path.stat().st_size)


PACKAGE = TypeAdapter(Package)


class Fetcher:
    def __init__(
        self, records: Records, finder: Finder, python: str, local: Mapping[str, Path]
    ) -> None:
        """Prepare to fetch packages. `local` has the user's own files, by their names."""
        self.records, self.finder, self.python, self.local = records, finder, python, dict(local)
        self._new = set[Package]()

    def choose(self, pin: Pin) -> Package:
        """Return the file that an installer would take. An index is asked once for each pin."""
        if pin.file:
            return Package.at(self.local[pin.file], pin.name, pin.version, pin.sha256[0])
        key = (
            "chosen",
            pin.name,
            pin.version,
            pin.sha256,
            self.python,
            self.finder.platform,
            self.finder.manylinux,
        )
        if not (found := self.records.get(key, PACKAGE)):
            path = self._fetch(pin.name, pin.version, pin.sha256)
            found = Package.at(path, pin.name, pin.version, path.parent.name)
            self.records.put(key, PACKAGE, found)
            self._new.add(found)
        return found

    def is_new(self, package: Package) -> bool:
        """Say whether no build on this machine has used this package before."""
        return package in self._new

    def path(self, package: Package) -> Path:
        """Return the package's file in the cache, which is copied or downloaded if need be."""
        lease = self.records.lease
        if path := store.find(package.sha256, lease):
            return path
        if package.is_made_here:
            raise CellFailed(
                "build-failed", f"{package.file} was removed from the cache", "Run again."
            )
        if not (own := self.local.get(package.file)):
            return self._fetch(package.name, package.version, (package.sha256,))
        with lease.scratch() as folder:
            path = store.keep(shutil.copyfile(own, folder / own.name), lease)
        if path.parent.name != package.sha256:
            message = f"{path.name} is not the file that was locked"
            raise CellFailed("lock-stale", message, "Run `imgbuild matrix lock`.")
        return path

    def _fetch(self, name: str, version: str, hashes: tuple[str, ...]) -> Path:
        if len(hashes) == 1 and (path := store.find(hashes[0], self.records.lease)):
            return path
        remote = self.finder.file(name, version, hashes, self.python)
        # An index need not state a hash, and the lockfile's must hold all the same.
        path = store.fetch(remote, self.records.lease)
        if path.parent.name not in hashes:
            raise wrong_hash(remote.file)
        return path
