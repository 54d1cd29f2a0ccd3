"""The host's package indexes, their credentials, and the order in which a row searches them all."""

import configparser
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from imgbuild.errors import BadInput
from imgbuild.fetch import keyring, settings
from imgbuild.model import HOST_DEFAULT, NO_INDEX, Access, Index, Indexes
from imgbuild.spec.project.dependencies import checking_forms
from imgbuild.spec.project.indexes import (
    Declared,
    Role,
    is_pypi,
    is_remote,
    make_remote_index,
    read_uv_access,
    read_uv_indexes,
)
from imgbuild.spec.project.pyproject import read_toml


def _config_folders() -> list[Path]:
    user = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(os.path.expanduser(each)) for each in (user, *system)]


def _list_pip_files() -> list[str]:
    """List pip's config files in the order in which pip reads them.

    A later file overrides an earlier one.
    """
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    user, *system = (f"{folder}/pip/pip.conf" for folder in _config_folders())
    paths = [*system, "/etc/pip.conf", "/Library/Application Support/pip/pip.conf"]
    if not os.path.exists(named):
        paths += ["~/.pip/pip.conf", "~/Library/Application Support/pip/pip.conf", user]
    environment = settings.first("VIRTUAL_ENV", "CONDA_PREFIX") or sys.prefix
    return [os.path.expanduser(path) for path in (*paths, f"{environment}/pip.conf", named)]


class _PipConfig(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr.lower().replace("_", "-").removeprefix("--")


def _read_pip_file(parser: _PipConfig, path: str) -> None:
    try:
        parser.read_string(Path(path).read_text(encoding="utf-8-sig", errors="replace"), path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        pass
    except (configparser.Error, OSError) as error:  # it may name a private index
        line = getattr(error, "lineno", None) or getattr(error, "errors", [[None]])[0][0]
        why = error.strerror if isinstance(error, OSError) else f"line {line} is not in its format"
        fix = "Correct it: each setting is `name = value`, below a heading such as [global]."
        raise BadInput(f"pip's settings in {path} cannot be read: {why}", fix) from None


def _pip_setting(key: str) -> str:
    parser = _PipConfig(strict=False)
    for path in filter(None, _list_pip_files()):
        _read_pip_file(parser, path)
    from_files = parser.get("install", key, fallback="") or parser.get("global", key, fallback="")
    return settings.first("PIP_" + key.upper().replace("-", "_")) or from_files


def _uv_files() -> list[Path]:
    if settings.first("UV_NO_CONFIG"):
        return []
    paths = [folder / "uv/uv.toml" for folder in (*_config_folders(), Path("/etc"))]
    if named := settings.first("UV_CONFIG_FILE"):
        paths = [Path(named)]
    return list(filter(os.path.isfile, paths))


def _in_uv_files() -> Iterator[Declared]:
    for path in _uv_files():
        with checking_forms(str(path)):
            table = read_toml(path)
            yield from (*read_uv_indexes(table.get("pip", {})), *read_uv_indexes(table))


def _host_access() -> Access:
    access = settings.access_in_environment() | Access(
        uses_keyring=_pip_setting("keyring-provider") in ("subprocess", "import"),
        unverified_hosts=tuple(_pip_setting("trusted-host").split()),
    )
    for path in _uv_files():
        with checking_forms(str(path)):
            access |= read_uv_access(read_toml(path))
    return access


def _parse_index_list(text: str, role: Role, *, flat: bool = False) -> Iterator[Declared]:
    """Yield the indexes in a variable. uv's variables also take name=URL."""
    for item in text.split():
        named = re.fullmatch(r"([\w.-]+)=(.+)", item)
        yield Declared(named[2] if named else item, role, named[1] if named else None, flat)


def _list_host_indexes() -> list[Declared]:
    """Return the host's indexes.

    Folders on this host are left out, since they belong to no project.
    """
    every = [
        *_parse_index_list(
            f"{settings.first('UV_INDEX')} {settings.first('UV_EXTRA_INDEX_URL')}", "extra"
        ),
        *_parse_index_list(settings.first("UV_DEFAULT_INDEX", "UV_INDEX_URL"), "default"),
        *_parse_index_list(settings.first("UV_FIND_LINKS").replace(",", " "), "extra", flat=True),
        *_parse_index_list(settings.first("PIP_INDEX_URL"), "default"),
        *_in_uv_files(),
        *_parse_index_list(_pip_setting("extra-index-url"), "extra"),
        *_parse_index_list(_pip_setting("index-url"), "default"),
        *_parse_index_list(_pip_setting("find-links"), "extra", flat=True),
    ]
    return [each for each in every if is_remote(each.url)]


def _add_credentials(index: Index) -> str:
    """Return an index's URL with credentials from uv's or Poetry's variables, or from .netrc."""
    name = re.sub(r"\W", "_", index.name or "").upper()
    for prefix in (f"UV_INDEX_{name}", f"POETRY_HTTP_BASIC_{name}") if name else ():
        user, password = (settings.first(f"{prefix}_{key}") for key in ("USERNAME", "PASSWORD"))
        if user or password:
            return settings.add_credentials(index.url, (user, password))
    return settings.add_credentials(index.url)


def _authenticate(index: Index, access: Access) -> Index:
    """Return the index with its credentials.

    As with uv, a keyring is asked if only the user name is known.
    """
    if index.is_folder:
        return index
    parts = urlsplit(url := _add_credentials(index))
    needs_login = parts.username or index.uv_settings.get("authenticate") == "always"
    if access.uses_keyring and needs_login and not parts.password:
        url = settings.add_credentials(url, keyring.find_credentials(url))
    return replace(index, url=url, unverified_hosts=access.unverified_hosts)


def _remote(declared: Declared) -> Index:
    index = make_remote_index(declared.url, name=declared.name, flat=declared.flat)
    return replace(index, uv_settings=declared.uv_settings)


class Search:
    """Where one row's packages are looked for. Each index that it gives has its credentials."""

    def __init__(self, own: Indexes | None = None) -> None:
        self.own = own or Indexes()
        self.access = self.own.access | _host_access()
        host = [(_remote(each), each.role) for each in _list_host_indexes()]
        default = next((index for index, role in host if role == "default"), None)
        default = default or make_remote_index(PYPI_SIMPLE_ENDPOINT.rstrip("/"))
        self.host_default = _authenticate(default, self.access)
        self._by_name = {index.name: index for index, _ in reversed(host) if index.name}
        # PyPI goes last even as an extra index, so that it cannot shadow a private name.
        extra = [index for index, role in host if role == "extra"]
        self._host_extra = [index for index in extra if not is_pypi(index.url)]
        self._also_pypi = [index for index in extra if is_pypi(index.url)]

    def _usable(self, index: Index) -> Index:
        """Return the index to use.

        As with uv, the host's index of a name replaces the project's.
        """
        if index == HOST_DEFAULT:
            return self.host_default
        return _authenticate(self._by_name.get(index.name or "", index), self.access)

    def order(self, *, with_host_default: bool = False) -> list[Index]:
        """Return the indexes in the order of search.

        The project's indexes come first, so that no index of the host's shadows one of them.

        A project may replace the default index. The row's own packages can still ask for it.
        """
        own = self.own
        listed = [*own.searched, *([own.default] if own.default else [])]
        if own.default != NO_INDEX or with_host_default:
            listed += self._host_extra
        if not own.default or with_host_default:
            listed += [HOST_DEFAULT, *self._also_pypi]
        usable = (self._usable(index) for index in listed if index != NO_INDEX)
        unique: dict[str, Index] = {}
        for index in usable:
            unique.setdefault(index.url.rstrip("/"), index)
        return list(unique.values())

    def bound(self) -> dict[str, Index]:
        usable = {index: self._usable(index) for index in {index for _, index in self.own.bound}}
        return {name: usable[index] for name, index in self.own.bound}

    def for_package(self, name: str) -> list[Index]:
        index = dict(self.own.bound).get(name)
        return [self._usable(index)] if index else self.order(with_host_default=True)

    def installer_env(self) -> dict[str, str]:
        """Return the variables with which uv finds locked packages in a build.

        They hold credentials.
        """
        order = [index for index in self.order(with_host_default=True) if not index.is_folder]
        indexes = [index.url for index in order if not index.flat]
        pages = [index.url for index in order if index.flat]
        env = {}
        for name, index in self.bound().items():
            if index.url not in indexes and not index.is_folder:
                pages.append(index.page(name))
            elif index.url in indexes[1:]:  # an earlier index may have the name; the hash decides
                env["UV_INDEX_STRATEGY"] = "unsafe-first-match"
        if not is_pypi(indexes[-1]):
            env["UV_DEFAULT_INDEX"] = indexes[-1]
        env |= {"UV_INDEX": " ".join(indexes[:-1]), "UV_FIND_LINKS": ",".join(dict.fromkeys(pages))}
        return {name: value for name, value in env.items() if value}
