"""Finding Linux wheels on Python package indexes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import pypi_simple
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import (
    InvalidWheelFilename,
    canonicalize_name,
    canonicalize_version,
    parse_wheel_filename,
)
from packaging.version import InvalidVersion, Version

from imgbuild.errors import Unavailable
from imgbuild.fetch import settings
from imgbuild.fetch.download import INDEX_FIX, Remote, reaching
from imgbuild.fetch.indexes import Search
from imgbuild.model import AMD64, Index, Platform
from imgbuild.reference.pythons import closest_first, list_wheel_pythons
from imgbuild.support import files
from imgbuild.support.text import numbers

_File = pypi_simple.DistributionPackage


def files_on(index: Index, name: str) -> list[_File]:
    try:
        page = _read_folder(index, name) if index.is_folder else _read_page(index, name)
    except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        message = f"{index.public} does not answer as a package index"
        raise Unavailable(message, INDEX_FIX) from error
    return [f for f in page if canonicalize_name(f.project or "") == name and _is_valid(f.filename)]


def _is_valid(filename: str) -> bool:
    """Say whether a wheel's name is valid.

    Indexes hold some old wheels whose names no installer accepts.
    """
    with suppress(InvalidWheelFilename):
        return not filename.endswith(".whl") or bool(parse_wheel_filename(filename))
    return False


def _read_page(index: Index, name: str) -> list[_File]:
    with reaching(f"{name} from {index.public}"):
        session = settings.Session(index.unverified_hosts)
        reply = session.get(index.page(name), headers={"Accept": pypi_simple.ACCEPT_ANY})
        absent = {404, *index.uv_settings.get("ignore-error-codes", ())}
        if re.search("/(cu[0-9]+|cpu)/", index.page(name)):
            absent.add(403)  # PyTorch's index answers so for what it lacks
        if reply.status_code in absent:
            return []
        reply.raise_for_status()
        return pypi_simple.ProjectPage.from_response(reply, name).packages


def _read_folder(index: Index, name: str) -> list[_File]:
    folder = index.folder if index.flat else index.folder / name
    if (folder / "index.html").is_file():
        html = (folder / "index.html").read_text(encoding="utf-8", errors="replace")
    else:
        paths = (p for p in folder.glob("*-*") if canonicalize_name(p.name).startswith(f"{name}-"))
        html = "".join(
            f'<a href="{quote(path.name)}#sha256={files.sha256(path)}">{path.name}</a>'
            for path in paths
            if path.is_file()
        )
    return pypi_simple.ProjectPage.from_html(name, html, f"{folder.as_uri()}/").packages


def _read_pages(name: str, indexes: Sequence[Index] | None) -> Iterator[list[tuple[Index, _File]]]:
    """Yield the files of each index that has the package, with the files on the pages of links."""
    indexes = indexes or Search().order()
    linked = [(index, file) for index in indexes if index.flat for file in files_on(index, name)]
    for index in indexes:
        if not index.flat and (listed := files_on(index, name)):
            yield [*linked, *((index, file) for file in listed)]
    yield linked


def _remote(name: str, version: str, index: Index, file: _File) -> Remote:
    url, home = urlsplit(file.url), urlsplit(index.url)
    if (url.scheme, url.hostname, url.port) == (home.scheme, home.hostname, home.port):
        url = url._replace(netloc=home.netloc)  # with the index's credentials
    return Remote(
        source="pypi",
        name=name,
        version=version,
        file=file.filename,
        url=url.geturl(),
        sha256=file.digests.get("sha256"),
        yanked=file.is_yanked,
        unverified_hosts=index.unverified_hosts,
    )


def releases(
    name: str, indexes: Sequence[Index] | None = None, platform: Platform = AMD64
) -> list[Remote]:
    """Return one wheel for each release, oldest first."""
    wheels: dict[Version, dict[str, tuple[Index, _File]]] = defaultdict(dict)
    for index, file in sorted(
        next(_read_pages(name, indexes)), key=lambda p: (not p[1].is_yanked, p[1].filename)
    ):
        for python in list_wheel_pythons(file.filename, platform):
            wheels[parse_wheel_filename(file.filename)[1]][python] = index, file
    found = []
    for version, by_python in sorted(wheels.items()):
        pythons = sorted(by_python, key=numbers)
        remote = _remote(name, str(version), *by_python[closest_first(pythons)[0]])
        found.append(replace(remote, pythons=tuple(pythons)))
    return found


class Release(NamedTuple):
    date: datetime | None
    has_wheel: bool


def history(
    name: str, indexes: Sequence[Index], platform: Platform, python: str
) -> dict[str, Release]:
    """Return each final release that has a wheel or an sdist for this Python, newest first."""
    found: dict[Version, Release] = {}
    for _, file in next(_read_pages(name, indexes)):
        is_wheel = python in list_wheel_pythons(file.filename, platform)
        with suppress(InvalidVersion, InvalidSpecifier):
            allowed = SpecifierSet(file.requires_python or "")
            is_sdist = file.package_type == "sdist" and allowed.contains(f"{python}.99")
            if (is_wheel or is_sdist) and not file.is_yanked:
                before = found.get(version := Version(file.version or ""), Release(None, False))
                found[version] = Release(
                    before.date or file.upload_time, before.has_wheel or is_wheel
                )
    return {
        str(each): found[each] for each in sorted(found, reverse=True) if not each.is_prerelease
    }


def released(name: str, version: str, indexes: Sequence[Index]) -> datetime | None:
    """Return when a release's first file was uploaded, if the index says."""
    own = (file for _, file in next(_read_pages(name, indexes)) if _is_release(file, version))
    return min(filter(None, (file.upload_time for file in own)), default=None)


def find_locked_file(
    name: str,
    version: str,
    hashes: Collection[str],
    ranks: Mapping[Tag, int],
    indexes: Sequence[Index],
) -> Remote | None:
    """Return the wheel that an installer would take, given its tags, or else the source.

    With no hashes, any file of the version will do, and one on a page of links comes first.
    """

    def rank(file: _File) -> int:
        if not file.filename.endswith(".whl"):
            return len(ranks)
        return min(ranks.get(tag, len(ranks) + 1) for tag in parse_wheel_filename(file.filename)[3])

    def is_allowed(file: _File) -> bool:
        is_stated = hashes and "sha256" in file.digests
        is_it = file.digests["sha256"] in hashes if is_stated else _is_release(file, version)
        return is_it and file.package_type in ("wheel", "sdist") and rank(file) <= len(ranks)

    for page in _read_pages(name, indexes):
        if allowed := [(index, file) for index, file in page if is_allowed(file)]:
            return _remote(name, version, *min(allowed, key=lambda p: (not p[0].flat, rank(p[1]))))
    return None


def with_hash(name: str, sha256: str) -> Remote | None:
    listed = (
        pair for pair in next(_read_pages(name, None)) if pair[1].digests.get("sha256") == sha256
    )
    return next((_remote(name, str(file.version), index, file) for index, file in listed), None)


def sdist(name: str, version: str, indexes: Sequence[Index]) -> Remote | None:
    for index, file in next(_read_pages(name, indexes)):
        if file.package_type == "sdist" and _is_release(file, version):
            return _remote(name, version, index, file)
    return None


def _is_release(file: _File, version: str) -> bool:
    return canonicalize_version(file.version or "") == canonicalize_version(version)
