"""Fetching one file, with its hash checked."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

import requests

from imgbuild.errors import Unavailable
from imgbuild.fetch.settings import Session
from imgbuild.support import cancel
from imgbuild.support.meters import Meter

INDEX_FIX = "Check the network, and the index, proxy and certificate settings; then run again."
LOGIN_FIX = (
    "Give the index credentials: in .netrc, in UV_INDEX_<NAME>_USERNAME and _PASSWORD, or in a "
    "keyring with UV_KEYRING_PROVIDER=subprocess. If it answers so for a package that it lacks, "
    "list that status under its `ignore-error-codes`."
)


@dataclass(frozen=True, kw_only=True)
class Remote:
    """A package's file on an index or channel."""

    source: Literal["pypi", "conda"]
    name: str
    version: str
    file: str
    url: str = field(repr=False)
    sha256: str | None
    pythons: tuple[str, ...] = ()  # those that any wheel of the release installs on
    yanked: bool = False
    needs_python: bool = False  # whether a conda package depends on Python
    cuda: str | None = None  # the toolkit that a conda package is made for
    unverified_hosts: tuple[str, ...] = ()  # whose certificates are not checked

    @property
    def path(self) -> Path | None:
        """Set if the file is in one of the project's own folders of wheels."""
        return Path(unquote(urlsplit(self.url).path)) if self.url.startswith("file:") else None


@contextmanager
def reaching(what: str) -> Iterator[None]:
    try:
        yield
    except requests.RequestException as error:
        fix = INDEX_FIX
        if error.response is not None and error.response.status_code in (401, 403):
            fix = LOGIN_FIX
        elif isinstance(error, requests.exceptions.SSLError):
            fix = (
                "Add its CA certificate to the system's certificates, or to a bundle in "
                "SSL_CERT_FILE."
            )
        raise Unavailable(f"cannot fetch {what}: {error}", fix) from error


def _chunks(remote: Remote) -> Iterator[bytes]:
    if remote.path:
        with remote.path.open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")
        return
    session = Session(remote.unverified_hosts)
    with reaching(remote.file), session.get(remote.url, stream=True) as reply:
        reply.raise_for_status()
        meter = Meter(
            f"downloading {remote.name}", int(reply.headers.get("Content-Length", 0)) or None
        )
        yield from meter.count(reply.iter_content(1 << 20))


def download(remote: Remote, folder: Path) -> Path:
    path, digest = folder / Path(remote.file).name, hashlib.sha256()
    with path.open("wb") as file:
        for chunk in _chunks(remote):
            cancel.checkpoint()
            digest.update(chunk)
            file.write(chunk)
    if remote.sha256 and digest.hexdigest() != remote.sha256:
        raise wrong_hash(remote.file)
    return path


def wrong_hash(file: str) -> Unavailable:
    fix = "Run again. If it persists, the index or a mirror holds a damaged or altered file."
    return Unavailable(f"Hash mismatch: the index sent another {file} than was expected", fix)
