"""The releases that `latest` or a prefix may stand for."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from imgbuild import frameworks
from imgbuild.check.finder import Finder
from imgbuild.check.predict import question
from imgbuild.check.propose import passes
from imgbuild.model import Cell


def specifier(cell: Cell) -> str:
    own = [] if cell.version == "latest" else [f"=={cell.version}"]
    return ",".join([*own, *(bound.specifier for bound in cell.demanded("framework"))])


def candidates(cell: Cell, finder: Finder) -> Iterator[str]:
    """Newest first. One that would have to be downloaded is skipped if its neighbours fail."""
    framework = frameworks.ALL[cell.framework]
    if cell.wheel:
        yield Version(cell.wheel.name.split("-")[1]).public
        return
    known = framework.releases()
    listed = known
    if finder.online and framework.wheel_names:
        offered = [Version(each).public for each in finder.versions(framework.wheel_names[0])]
        listed = offered if cell.index else [*known, *offered]

    def serves(release: str) -> bool:
        return bool(passes(replace(question(cell), version=release, cuda=None)))

    wanted = sorted(SpecifierSet(specifier(cell)).filter(set(listed)), key=Version, reverse=True)
    for release in wanted:
        older = [each for each in known if Version(each) < Version(release)]
        newer = [each for each in known if Version(each) > Version(release)]
        promising = (
            not older
            or serves(older[-1])
            or (serves(newer[0]) if newer else not any(map(serves, older)))
        )
        if release in known or cell.index or promising or release == wanted[-1]:
            yield release
