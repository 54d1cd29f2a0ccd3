"""Finding Linux x86-64 wheels on Python package indexes."""

from collections import defaultdict
from urllib.parse import urlsplit

import pypi_simple
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from imgbuild.compat.pythons import closest_first, pythons_of
from imgbuild.errors import Unavailable
from imgbuild.sources import settings
from imgbuild.sources.download import INDEX_FIX, Remote, reaching
from imgbuild.support.text import numbers


def all_indexes() -> list[str]:
    return [*settings.extra_indexes(), settings.default_index() or pypi_simple.PYPI_SIMPLE_ENDPOINT]


def releases(name: str, indexes: list[str] | None = None) -> list[Remote]:
    """One wheel for each release, oldest first, from the first index that has the package."""
    for index in indexes or all_indexes():
        shown = settings.without_credentials(index)
        try:
            with (
                reaching(f"{name} from {shown}"),
                pypi_simple.PyPISimple(index, session=settings.Session()) as client,
            ):
                return _one_each(name, index, client.get_project_page(name).packages)
        except pypi_simple.NoSuchProjectError:
            continue
        except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
            raise Unavailable(f"{shown} does not answer as a package index", INDEX_FIX) from error
    return []


def _one_each(name: str, index: str, files: list[pypi_simple.DistributionPackage]) -> list[Remote]:
    wheels: dict[Version, dict[str, pypi_simple.DistributionPackage]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: (not file.is_yanked, file.filename)):
        for python in pythons_of(file.filename):
            wheels[parse_wheel_filename(file.filename)[1]][python] = file
    found = []
    for version, by_python in sorted(wheels.items()):
        pythons = sorted(by_python, key=numbers)
        file = by_python[closest_first(pythons)[0]]
        url, home = urlsplit(file.url), urlsplit(index)
        if (url.scheme, url.hostname, url.port) == (home.scheme, home.hostname, home.port):
            url = url._replace(netloc=home.netloc)  # with the index's login
        found.append(
            Remote(
                source="pypi",
                name=name,
                version=str(version),
                file=file.filename,
                url=url.geturl(),
                sha256=file.digests.get("sha256"),
                pythons=tuple(pythons),
            )
        )
    return found
