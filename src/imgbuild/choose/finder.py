"""Finding the measured build of a package: in the catalogue, or else by measuring it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from imgbuild import catalogue
from imgbuild.errors import Unavailable
from imgbuild.model import AMD64, Artifact, Index, Indexes, Platform
from imgbuild.reference.pythons import list_wheel_pythons, rank_wheel_tags
from imgbuild.support.text import agree

if TYPE_CHECKING:
    from imgbuild.fetch.download import Remote


@dataclass(frozen=True, kw_only=True)
class Finder:
    """Answers None when no such build exists, and raises `Unavailable` when it cannot tell.

    The network's modules are imported only when they are needed, which keeps `check` quick.
    """

    online: bool = True
    platform: Platform = AMD64
    manylinux: int = 36  # the newest that the base takes wheels for
    index: Index | None = None  # the row's `index`, which may have its own build of the framework
    own: Indexes = field(default_factory=Indexes)  # `index` and the project's indexes
    locked_hashes: frozenset[str] = frozenset()  # of every file in a current lockfile
    destination: Path | None = None  # the catalogue that new measurements join
    announce: Callable[[str], object] = len

    def wheel(self, name: str, versions: SpecifierSet) -> Artifact | None:
        def fits(version: str) -> bool:
            exact = any(spec.operator == "==" for spec in versions)
            return versions.contains(version, prereleases=exact)

        if self.index:
            from imgbuild.choose.measure import measure
            from imgbuild.fetch import pypi
            from imgbuild.fetch.indexes import Search

            for known in catalogue.measured(name, self.platform):
                if known.sha256 in self.locked_hashes and fits(known.version):
                    pythons = known.pythons or tuple(list_wheel_pythons(known.file, self.platform))
                    return replace(known, pythons=pythons)
            first = Search(Indexes(searched=(self.index,), access=self.own.access)).order()[:1]
            if own := pypi.releases(name, first, self.platform):
                remote = next((r for r in reversed(own) if fits(r.version)), None)
                same = (a for a in self._list_builds(name) if remote and a.sha256 == remote.sha256)
                return (next(same, None) or measure(remote)) if remote else None
        return self._find_newest(name, False, lambda version, _: fits(version))

    def release(self, name: str, version: str) -> Artifact | None:
        return self.wheel(name, SpecifierSet(f"=={Version(version)}"))

    def locked(self, name: str, version: str, hashes: Collection[str], python: str) -> Artifact:
        """Return the whole measurement of a locked release. Any of its wheels will do."""
        if known := self.known(name, hashes):
            return known
        if not self.online:
            raise Unavailable(f"{name} {version} is not in the catalogue")
        from imgbuild.choose.measure import measure

        measured = measure(self.file(name, version, hashes, python))
        self._remembered.add(measured.sha256)
        return measured

    def file(self, name: str, version: str, hashes: Collection[str], python: str) -> "Remote":
        from imgbuild.fetch import pypi

        ranks = rank_wheel_tags(python, self.platform, self.manylinux)
        if remote := pypi.find_locked_file(
            name, version, hashes, ranks, self.indexes(name, version)
        ):
            return remote
        fix = "Check the index. If it was withdrawn, run `imgbuild matrix lock --upgrade`."
        raise Unavailable(
            f"the index has no file of {name} {version} that the lockfile allows", fix
        )

    def indexes(self, name: str, version: str = "") -> list[Index]:
        from imgbuild.fetch import torch_index
        from imgbuild.fetch.indexes import Search

        page = None if self.index else torch_index.find_page(name, version)
        return [page] if page else Search(self.own).for_package(name)

    def from_torch_index(self, name: str, version: str, cuda: str) -> Artifact | None:
        build = f"cu{cuda.replace('.', '')}"
        wanted = Version(f"{version}+{build}")
        for known in catalogue.measured(name, self.platform):
            if Version(known.version) == wanted:
                return known
        if not self.online:
            raise Unavailable(f"{name} {wanted} is not in the catalogue")
        from imgbuild.choose.measure import measure
        from imgbuild.fetch import torch_index

        for remote in torch_index.releases(name, build, self.platform):
            if Version(remote.version) == wanted:
                self.announce(f"measuring {remote.file}")
                measured = replace(measure(remote), pythons=remote.pythons)
                catalogue.remember(measured)
                return measured
        return None

    def known(self, name: str, hashes: Collection[str]) -> Artifact | None:
        for digest in self._remembered.intersection(hashes):
            if (found := catalogue.remembered(name, digest)) and self.platform.takes(found.file):
                return found
        return next((a for a in self._list_builds(name) if a.whole and a.sha256 in hashes), None)

    def _list_builds(self, name: str) -> list[Artifact]:
        return catalogue.builds(name, self.platform)

    @cached_property
    def _remembered(self) -> set[str]:
        return catalogue.remembered_hashes()

    def versions(self, name: str) -> list[str]:
        """Return the final releases that have a wheel, newest first."""
        from imgbuild.fetch import pypi

        releases = pypi.releases(name, self.indexes(name), self.platform)
        listed = (release.version for release in releases if not release.yanked)
        return [version for version in listed if not Version(version).is_prerelease][::-1]

    def conda(self, name: str, prefix: str, cuda: str | None = None) -> Artifact | None:
        def fits(version: str, made_for: str | None) -> bool:
            return agree(version, prefix) and (not cuda or bool(made_for and agree(made_for, cuda)))

        return self._find_newest(name, True, fits)

    def _find_newest(
        self, name: str, is_conda: bool, fits: Callable[[str, str | None], bool]
    ) -> Artifact | None:
        for artifact in reversed(self._list_builds(name)):
            if fits(artifact.version, artifact.built_for.cuda):
                return artifact
        if not self.online:
            raise Unavailable(f"this build of {name} is not in the catalogue")
        from imgbuild.choose.measure import measure
        from imgbuild.fetch import conda, pypi

        subdir = self.platform.conda_subdir
        offered = (
            conda.releases(name, subdir) if is_conda else pypi.releases(name, None, self.platform)
        )
        for remote in reversed(offered):
            if fits(remote.version, remote.cuda):
                self.announce(f"measuring {remote.file}, which the catalogue lacks")
                artifact = measure(remote)
                catalogue.add(artifact, self.destination or catalogue.user_folder())
                return artifact
        return None
