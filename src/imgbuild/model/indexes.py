"""Where Python packages come from."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True, kw_only=True)
class Index:
    """A package index, or with `flat` a page of links. A folder has a file: address."""

    url: str = field(repr=False)  # may hold credentials or a token
    public: str  # the address without its secrets, or a folder's path from the matrix
    name: str | None = None
    flat: bool = False
    has_secret_address: bool = False  # `public` does not work as an address, even with credentials
    # Its own settings in uv's files, such as `exclude-newer`, by uv's names.
    uv_settings: Mapping[str, Any] = field(default_factory=dict, compare=False)
    unverified_hosts: tuple[str, ...] = field(default=(), compare=False)  # as in `Access`

    @property
    def is_folder(self) -> bool:
        return self.url.startswith("file:")

    @property
    def folder(self) -> Path:
        return Path(unquote(urlsplit(self.url).path))

    def page(self, package: str) -> str:
        """Return the address that lists a package's files."""
        if self.flat:
            return self.url
        parts = urlsplit(self.url)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{package}/").geturl()


# PyPI in a project's files means the host's default index, which may be a mirror of it.
HOST_DEFAULT = Index(url="", public="the default index")
# pip's --no-index.
NO_INDEX = Index(url="", public="no index")


@dataclass(frozen=True)
class Access:
    """How indexes are reached. It never changes what is resolved."""

    uses_keyring: bool = False
    uses_system_certificates: bool = False
    unverified_hosts: tuple[str, ...] = ()  # whose certificates are not checked

    def __or__(self, other: "Access") -> "Access":
        return Access(
            self.uses_keyring or other.uses_keyring,
            self.uses_system_certificates or other.uses_system_certificates,
            tuple(dict.fromkeys([*self.unverified_hosts, *other.unverified_hosts])),
        )


@dataclass(frozen=True, kw_only=True)
class Indexes:
    """The indexes of a project, or of the host."""

    searched: tuple[Index, ...] = ()  # in this order, and before the default
    default: Index | None = None
    bound: tuple[tuple[str, Index], ...] = ()  # packages that must come from one index
    access: Access = Access()

    @property
    def every(self) -> list[Index]:
        default = [self.default] if self.default else []
        return list(dict.fromkeys([*self.searched, *default, *(i for _, i in self.bound)]))

    def binding_only(self, packages: Container[str]) -> "Indexes":
        return replace(self, bound=tuple(pair for pair in self.bound if pair[0] in packages))
