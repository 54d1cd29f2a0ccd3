"""Finding Linux x86-64 wheels on Python package indexes."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from urllib.parse import urlsplit

import pypi_simple
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from imgbuild.compat.pythons import closest_first, pythons_of, wheel_ranks
from imgbuild.errors import Unavailable
from imgbuild.sources import settings
from imgbuild.sources.download import INDEX_FIX, Remote, reaching
from imgbuild.support.text import numbers

_File = pypi_simple.DistributionPackage


def all_indexes() -> list[str]:
    return [*settings.extra_indexes(), settings.default_index() or pypi_simple.PYPI_SIMPLE_ENDPOINT]


def all_indexes_for(own: str | None) -> list[str]:
    return [*([settings.with_credentials(own)] if own else []), *all_indexes()]


def _page(name: str, indexes: list[str] | None) -> tuple[str, list[_File]]:
    """From the first index that has the package."""
    for index in indexes or all_indexes():
        shown = settings.without_credentials(index)
        try:
            with (
                reaching(f"{name} from {shown}"),
                pypi_simple.PyPISimple(index, session=settings.Session()) as client,
            ):
                return index, client.get_project_page(name).packages
        except pypi_simple.NoSuchProjectError:
            continue
        except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
            raise Unavailable(f"{shown} does not answer as a package index", INDEX_FIX) from error
    return "", []


def _remote(name: str, version: str, index: str, file: _File) -> Remote:
    url, home = urlsplit(file.url), urlsplit(index)
    if (url.scheme, url.hostname, url.port) == (home.scheme, home.hostname, home.port):
        url = url._replace(netloc=home.netloc)  # with the index's login
    return Remote(
        source="pypi",
        name=name,
        version=version,
        file=file.filename,
        url=url.geturl(),
        sha256=file.digests.get("sha256"),
        pythons=tuple(pythons_of(file.filename)),
        yanked=file.is_yanked,
    )


def releases(name: str, indexes: list[str] | None = None) -> list[Remote]:
    """One wheel for each release, oldest first."""
    index, files = _page(name, indexes)
    wheels: dict[Version, dict[str, _File]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: (not file.is_yanked, file.filename)):
        for python in pythons_of(file.filename):
            wheels[parse_wheel_filename(file.filename)[1]][python] = file
    found = []
    for version, by_python in sorted(wheels.items()):
        pythons = sorted(by_python, key=numbers)
        remote = _remote(name, str(version), index, by_python[closest_first(pythons)[0]])
        found.append(replace(remote, pythons=tuple(pythons)))
    return found


def locked_file(
    name: str, version: str, hashes: Collection[str], python: str, indexes: list[str]
) -> Remote | None:
    """The wheel that an installer would take for that Python, or else the source."""
    index, files = _page(name, indexes)
    ranks = wheel_ranks(python)

    def rank(file: _File) -> int:
        if not file.filename.endswith(".whl"):
            return len(ranks)
        return min(ranks.get(tag, len(ranks) + 1) for tag in parse_wheel_filename(file.filename)[3])

    allowed = [
        file
        for file in files
        if file.package_type in ("wheel", "sdist")
        and (
            file.digests["sha256"] in hashes
            if "sha256" in file.digests
            else file.version == version
        )
    ]
    best = min(allowed, key=rank, default=None)
    return _remote(name, version, index, best) if best and rank(best) <= len(ranks) else None
