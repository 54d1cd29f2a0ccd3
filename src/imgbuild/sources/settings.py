"""The host's index, proxy and certificate settings."""

import configparser
import netrc
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from imgbuild.support.text import keep_secret

_PIP_CONFIGS = ("/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def _first(*names: str) -> str:
    return next((os.environ[name] for name in names if os.environ.get(name)), "")


def _pip_setting(key: str) -> str:
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        paths = (*_PIP_CONFIGS, _first("PIP_CONFIG_FILE"))
        parser.read([os.path.expanduser(path) for path in paths], encoding="utf-8")
    return parser.get("install", key, fallback="") or parser.get("global", key, fallback="")


def with_credentials(url: str) -> str:
    """The address with its login: its own, one from the environment, or one from .netrc."""
    parts = urlsplit(url)
    if not parts.username:
        with suppress(OSError, netrc.NetrcParseError):
            logins = netrc.netrc(_first("NETRC") or None).hosts
            if login := logins.get(parts.hostname or ""):
                user, password = quote(login[0], safe=""), quote(login[2], safe="")
                parts = urlsplit(
                    parts._replace(netloc=f"{user}:{password}@{parts.netloc}").geturl()
                )
    secret = parts.password or parts.username or ""
    keep_secret(secret)
    keep_secret(unquote(secret))
    return parts.geturl()


def _remote(urls: str) -> list[str]:
    """Folders on this host are left out: a build cannot reach them."""
    return [with_credentials(url) for url in urls.split() if url.startswith(("http:", "https:"))]


def default_index() -> str | None:
    stated = _first("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL") or _pip_setting(
        "index-url"
    )
    return next(iter(_remote(stated)), None)


def extra_indexes(own: Sequence[str] = ()) -> list[str]:
    """The indexes to look in before the default one, starting with the cell's own."""
    stated = _first("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL")
    return _remote(f"{' '.join(own)} {stated or _pip_setting('extra-index-url')}")


def conda_channel() -> str | None:
    """A mirror of conda-forge, if one is set."""
    alias = _first("CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS")
    stated = _first("IMGBUILD_CONDA_CHANNEL") or (alias and f"{alias.rstrip('/')}/conda-forge")
    return next(iter(_remote(stated.rstrip("/"))), None)


def certificate_file() -> Path | None:
    stated = _first("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")
    return Path(stated) if stated else None


def link_pages(own: Sequence[str]) -> list[str]:
    return [with_credentials(url.removeprefix("flat+")) for url in own if url.startswith("flat+")]


def installer_env(own: Sequence[str] = ()) -> dict[str, str]:
    """What uv, npm and the image's installer need. It can hold passwords."""
    env = {
        "UV_DEFAULT_INDEX": default_index(),
        "UV_INDEX": " ".join(extra_indexes(own)),
        "UV_FIND_LINKS": ",".join(link_pages(own)),
        "UV_INSECURE_HOST": _first("UV_INSECURE_HOST", "PIP_TRUSTED_HOST"),
        "UV_HTTP_TIMEOUT": _first("UV_HTTP_TIMEOUT") or "120",
        "CONDA_CHANNEL": conda_channel(),
        "NPM_CONFIG_REGISTRY": " ".join(
            _remote(_first("NPM_CONFIG_REGISTRY", "npm_config_registry"))
        ),
    }
    for name in _PROXIES:
        env[name] = env[name.upper()] = _first(name, name.upper())
    return {name: value for name, value in env.items() if value}


class Session(requests.Session):
    """Three tries, a deadline, and the host's certificates."""

    def __init__(self) -> None:
        super().__init__()
        retry = Retry(total=2, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retry))

    def request(self, *args: Any, **options: Any) -> requests.Response:
        options["timeout"] = options.get("timeout") or (10, 120)
        options["verify"] = str(certificate_file() or "") or True
        return super().request(*args, **options)
