"""Finding Linux x86-64 wheels on Python package indexes."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from urllib.parse import urlsplit

import pypi_simple
from packaging.utils import canonicalize_name, canonicalize_version, parse_wheel_filename
from packaging.version import Version

from imgbuild.compat.pythons import closest_first, pythons_of, wheel_ranks
from imgbuild.errors import Unavailable
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.sources import settings
from imgbuild.sources.download import INDEX_FIX, Remote, reaching
from imgbuild.support.text import numbers, without_credentials

_File = pypi_simple.DistributionPackage


def all_indexes() -> list[str]:
    return [*settings.extra_indexes(), settings.default_index() or pypi_simple.PYPI_SIMPLE_ENDPOINT]


def all_indexes_for(own: Sequence[str]) -> list[str]:
    """A flat+ page of links keeps that prefix."""
    pages = [f"flat+{url}" for url in settings.link_pages(own)]
    return [*pages, *settings.extra_indexes(own), all_indexes()[-1]]


def _read(url: str, name: str, *, forbids: bool) -> list[_File]:
    shown = without_credentials(url.removeprefix("flat+"))
    try:
        with reaching(f"{name} from {shown}"), settings.Session() as session:
            if not url.startswith("flat+"):
                return pypi_simple.PyPISimple(url, session=session).get_project_page(name).packages
            reply = session.get(url.removeprefix("flat+"))
            if reply.status_code == 404 or (forbids and reply.status_code == 403):
                return []
            reply.raise_for_status()
            files = pypi_simple.ProjectPage.from_response(reply, name).packages
            return [file for file in files if canonicalize_name(file.project or "") == name]
    except pypi_simple.NoSuchProjectError:
        return []
    except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise Unavailable(f"{shown} does not answer as a package index", INDEX_FIX) from error


def _page(name: str, indexes: list[str] | None) -> list[tuple[str, _File]]:
    """From each page of links, and from the first index that has the package."""
    found = []
    for url in indexes or all_indexes():
        # PyTorch's index answers 403 for what it lacks.
        files = _read(url, name, forbids=bool(re.search("/cu[0-9]+/", url)))
        found += [(url.removeprefix("flat+"), file) for file in files]
        if files and not url.startswith("flat+"):
            break
    return found


@cache
def torch_pages(index: str) -> list[str]:
    """The pages of the packages that are PyTorch's own, as far as that index has them."""
    pages = {name: f"flat+{index}/{name}/" for name in OWN_PACKAGES}
    return [page for name, page in pages.items() if _page(name, [page])]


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
    wheels: dict[Version, dict[str, tuple[str, _File]]] = defaultdict(dict)
    for index, file in sorted(
        _page(name, indexes), key=lambda p: (not p[1].is_yanked, p[1].filename)
    ):
        for python in pythons_of(file.filename):
            wheels[parse_wheel_filename(file.filename)[1]][python] = index, file
    found = []
    for version, by_python in sorted(wheels.items()):
        pythons = sorted(by_python, key=numbers)
        remote = _remote(name, str(version), *by_python[closest_first(pythons)[0]])
        found.append(replace(remote, pythons=tuple(pythons)))
    return found


def locked_file(
    name: str, version: str, hashes: Collection[str], python: str, indexes: list[str]
) -> Remote | None:
    """The wheel that an installer would take for that Python, or else the source.

    With no hashes, any file of the version will do.
    """
    listed = _page(name, indexes)
    homes = {id(file): index for index, file in listed}
    ranks = wheel_ranks(python)

    def rank(file: _File) -> int:
        if not file.filename.endswith(".whl"):
            return len(ranks)
        return min(ranks.get(tag, len(ranks) + 1) for tag in parse_wheel_filename(file.filename)[3])

    allowed = [
        file
        for _, file in listed
        if file.package_type in ("wheel", "sdist")
        and (
            file.digests["sha256"] in hashes
            if hashes and "sha256" in file.digests
            else canonicalize_version(file.version or "") == canonicalize_version(version)
        )
    ]
    best = min(allowed, key=rank, default=None)
    return (
        _remote(name, version, homes[id(best)], best) if best and rank(best) <= len(ranks) else None
    )


def sdist(name: str, version: str, indexes: list[str]) -> Remote | None:
    for index, file in _page(name, indexes):
        if file.package_type == "sdist" and canonicalize_version(
            file.version or ""
        ) == canonicalize_version(version):
            return _remote(name, version, index, file)
    return None
