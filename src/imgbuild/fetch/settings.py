"""The host's mirror, proxy and certificate settings."""

import netrc
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from imgbuild.support import secrets

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def first(*names: str) -> str:
    """The value of the first of these variables that is set."""
    return next((os.environ[name] for name in names if os.environ.get(name)), "")


def with_login(url: str, login: tuple[str, str] | None = None) -> str:
    """The address with that login, or else its own, or else the one in .netrc."""
    parts = urlsplit(url)
    if not login and not parts.username:
        with suppress(OSError, netrc.NetrcParseError):
            if entry := netrc.netrc(first("NETRC") or None).hosts.get(parts.hostname or ""):
                login = entry[0], entry[2]
    if login:
        user, password = (quote(each, safe="") for each in login)
        url = parts._replace(netloc=f"{user}:{password}@{parts.netloc.rpartition('@')[2]}").geturl()
    secrets.add_login(url)
    return url


def _mirror(url: str) -> str | None:
    """A folder on this host is left out: a build cannot reach it."""
    return with_login(url) if url.startswith(("http:", "https:")) else None


def conda_channel() -> str | None:
    """A mirror of conda-forge, if one is set."""
    alias = first("CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS")
    stated = first("IMGBUILD_CONDA_CHANNEL") or (alias and f"{alias.rstrip('/')}/conda-forge")
    return _mirror(stated.rstrip("/"))


def certificate_file() -> Path | None:
    stated = first("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")
    return Path(stated) if stated else None


def network_env() -> dict[str, str]:
    """The proxy and TLS settings that uv needs to reach any index."""
    env = {
        "UV_INSECURE_HOST": first("UV_INSECURE_HOST", "PIP_TRUSTED_HOST"),
        "UV_HTTP_TIMEOUT": first("UV_HTTP_TIMEOUT") or "120",
    }
    for name in _PROXIES:
        env[name] = env[name.upper()] = first(name, name.upper())
        if "://" in env[name]:
            secrets.add_login(env[name])
    return {name: value for name, value in env.items() if value}


def mirror_env() -> dict[str, str]:
    """The mirrors of conda-forge and npm, with their logins."""
    npm = _mirror(first("NPM_CONFIG_REGISTRY", "npm_config_registry"))
    env = {"CONDA_CHANNEL": conda_channel(), "NPM_CONFIG_REGISTRY": npm}
    return {name: value for name, value in env.items() if value}


@cache
def _connections(process: int) -> HTTPAdapter:
    """Shared, since each new one reads all the certificates again, which takes 50 ms."""
    retry = Retry(total=2, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
    return HTTPAdapter(max_retries=retry)


class Session(requests.Session):
    """Three tries, a deadline, and the host's certificates. It needs no closing."""

    def __init__(self) -> None:
        super().__init__()
        for scheme in ("http://", "https://"):
            self.mount(scheme, _connections(os.getpid()))

    def request(self, *args: Any, **options: Any) -> requests.Response:
        options["timeout"] = options.get("timeout") or (10, 120)
        options["verify"] = str(certificate_file() or "") or True
        return super().request(*args, **options)
