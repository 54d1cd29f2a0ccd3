"""The package indexes that a row's files name, gathered in the order in which they are searched."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from imgbuild.errors import BadInput
from imgbuild.model import HOST_DEFAULT, Access, Index, Indexes
from imgbuild.support import secrets
from imgbuild.support.text import clean, without_credentials

# An explicit index provides only the packages that are bound to it.
Role = Literal["extra", "default", "explicit"]
PYPI = "pypi"  # for settings that mean PyPI and give no address
_OF_ONE_INDEX = ("exclude-newer", "ignore-error-codes", "authenticate")  # uv's settings


def is_pypi(url: str) -> bool:
    return url == PYPI or bool(re.match(r"https?://pypi(\.python)?\.org(/|$)", url))


def is_remote(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def make_remote_index(url: str, *, name: str | None = None, flat: bool = False) -> Index:
    try:
        parts = urlsplit(url)
        is_valid = is_remote(url) and parts.port != 0 and re.fullmatch("[!-~]+", url)
    except ValueError:
        is_valid = False
    if not is_valid:
        fix = "Write one like https://example.com/simple, or the path of a folder."
        raise BadInput(f"'{clean(url)}' is not the URL of an index", fix)
    secrets.add_login(url)
    secrets.add_query(url)
    return Index(
        url=url,
        public=secrets.public(parts._replace(query="").geturl()),
        name=name,
        flat=flat,
        has_secret_address=bool(parts.query) or secrets.has_variable(without_credentials(url)),
    )


def locate(
    text: str, beside: Path, home: Path, *, name: str | None = None, flat: bool = False
) -> Index:
    """Return the index at a URL, or in a folder whose path starts at `beside`.

    `home` is the matrix's folder.
    """
    if is_pypi(text) and not flat:
        return HOST_DEFAULT
    if "://" in text and not text.startswith("file:"):
        return make_remote_index(text, name=name, flat=flat)
    relative = unquote(re.sub("^file:(//)?", "", text)) if text.startswith("file:") else text
    relative = os.path.expanduser(relative.replace("\\", "/"))
    paths = [Path(os.path.realpath(each / relative)) for each in (beside, home)]
    if not (path := next((each for each in paths if os.path.isdir(each)), None)):
        fix = "A relative path starts at the folder of the file that names it."
        raise BadInput(f"there is no folder '{clean(text)}' to take packages from", fix)
    public = Path(os.path.relpath(path, home.resolve())).as_posix()
    return Index(url=path.as_uri(), public=public, name=name, flat=flat)


@dataclass(frozen=True)
class Declared:
    """An index as a settings file writes it."""

    url: str
    role: Role = "extra"
    name: str | None = None
    flat: bool = False
    uv_settings: Mapping[str, Any] = field(default_factory=dict, compare=False)


def read_uv_access(table: Mapping[str, Any]) -> Access:
    """Return how a uv.toml or a [tool.uv] table says to reach indexes."""
    table = {**table, **table.get("pip", {})}
    return Access(
        uses_keyring=table.get("keyring-provider") == "subprocess",
        uses_system_certificates=bool(table.get("system-certs") or table.get("native-tls")),
        unverified_hosts=tuple(table.get("allow-insecure-host", ())),
    )


def read_uv_indexes(table: Mapping[str, Any]) -> Iterator[Declared]:
    """Yield the indexes in a uv.toml or a [tool.uv] table, in the order in which uv searches."""
    for each in table.get("index", ()):
        role: Role = "extra"
        if each.get("explicit"):
            role = "explicit"
        elif each.get("default"):
            role = "default"
        own = {key: each[key] for key in _OF_ONE_INDEX if key in each}
        yield Declared(each["url"], role, each.get("name"), each.get("format") == "flat", own)
    yield from (Declared(url) for url in table.get("extra-index-url", ()))
    if "index-url" in table:
        yield Declared(table["index-url"], "default")
    yield from (Declared(url, flat=True) for url in table.get("find-links", ()))


@dataclass
class IndexList:
    searched: list[Index] = field(default_factory=list)
    defaults: list[Index] = field(default_factory=list)
    explicit: list[Index] = field(default_factory=list)
    bound: dict[str, Index] = field(default_factory=dict)
    access: Access = field(default_factory=Access)

    def add(self, index: Index, role: Role) -> None:
        by_role = {"extra": self.searched, "default": self.defaults, "explicit": self.explicit}
        by_role[role].append(index)

    def declared_as(self, url: str) -> Index | None:
        """Return the declaration of the index at this URL.

        A lockfile gives only the URL, and the declaration has the name and the credentials.
        """
        for index in (*self.searched, *self.defaults, *self.explicit):
            if without_credentials(index.url).rstrip("/") == without_credentials(url).rstrip("/"):
                return index
        return None

    def bind(self, package: str, index: Index) -> None:
        self.bound.setdefault(package, index)

    def finish(self) -> Indexes:
        """Return the indexes in their order.

        Where files name several defaults, each is searched, and the public one last.
        """
        defaults = sorted(dict.fromkeys(self.defaults), key=lambda index: index == HOST_DEFAULT)
        order = list(dict.fromkeys([*self.searched, *defaults]))
        default = defaults[-1] if defaults else HOST_DEFAULT
        if order[-1:] == [default]:
            order.pop()
        # With no other index in play, a package that is bound to the default comes from it anyway.
        is_plain = not order and default == HOST_DEFAULT
        bound = ((n, i) for n, i in self.bound.items() if not (is_plain and i == HOST_DEFAULT))
        return Indexes(
            searched=tuple(order),
            default=None if default == HOST_DEFAULT else default,
            bound=tuple(sorted(bound, key=lambda pair: pair[0])),
            access=self.access,
        )
