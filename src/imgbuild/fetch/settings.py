"""The host's mirror, proxy and certificate settings."""

import netrc
import os
import ssl
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests
import truststore
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InsecureRequestWarning
from urllib3.util import Retry

from imgbuild.model import Access
from imgbuild.support import secrets

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
warnings.simplefilter("ignore", InsecureRequestWarning)  # the user has named that host


def first(*names: str) -> str:
    """Return the value of the first of these variables that is set."""
    return next((os.environ[name] for name in names if os.environ.get(name)), "")


def add_credentials(url: str, login: tuple[str, str] | None = None) -> str:
    """Return the URL with these credentials, or else with its own, or else with those in .netrc."""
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
    """Return a mirror's URL. A folder on this host is left out: a build cannot reach it."""
    return add_credentials(url) if url.startswith(("http:", "https:")) else None


def conda_channel() -> str | None:
    """Return a mirror of conda-forge, if one is set."""
    alias = first("CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS")
    stated = first("IMGBUILD_CONDA_CHANNEL") or (alias and f"{alias.rstrip('/')}/conda-forge")
    return _mirror(stated.rstrip("/"))


def certificate_file() -> Path | None:
    stated = first("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")
    return Path(stated) if stated else None


def access_in_environment() -> Access:
    return Access(
        uses_keyring=first("UV_KEYRING_PROVIDER") == "subprocess",
        uses_system_certificates=first("UV_SYSTEM_CERTS", "UV_NATIVE_TLS").lower() in ("1", "true"),
        unverified_hosts=tuple(first("UV_INSECURE_HOST", "PIP_TRUSTED_HOST").split()),
    )


def network_env(access: Access | None = None) -> dict[str, str]:
    """Return the proxy and TLS settings that uv needs to reach any index."""
    env = {
        "UV_INSECURE_HOST": " ".join((access or access_in_environment()).unverified_hosts),
        "UV_HTTP_TIMEOUT": first("UV_HTTP_TIMEOUT") or "120",
    }
    for name in _PROXIES:
        env[name] = env[name.upper()] = first(name, name.upper())
        if "://" in env[name]:
            secrets.add_login(env[name])
    return {name: value for name, value in env.items() if value}


def mirror_env() -> dict[str, str]:
    """Return the variables for the mirrors of conda-forge and npm, with their credentials."""
    npm = _mirror(first("NPM_CONFIG_REGISTRY", "npm_config_registry"))
    env = {"CONDA_CHANNEL": conda_channel(), "NPM_CONFIG_REGISTRY": npm}
    return {name: value for name, value in env.items() if value}


class _Adapter(HTTPAdapter):
    """Trusts the system's authorities beside the bundled ones, as pip does."""

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        super().init_poolmanager(*args, ssl_context=_system_trust(), **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, ssl_context=_system_trust(), **options)


def _system_trust() -> ssl.SSLContext:
    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@cache
def _connections(process: int, *, trust_system: bool) -> HTTPAdapter:
    """Return the process's connection pool.

    Each new pool would read all the certificates again, which takes 50 ms.
    """
    retry = Retry(total=2, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
    return (_Adapter if trust_system else HTTPAdapter)(max_retries=retry)


class Session(requests.Session):
    """Three tries, a deadline, and the host's certificates. It needs no closing."""

    def __init__(self, unverified_hosts: Sequence[str] = ()) -> None:
        """Start a session.

        Each unverified host may have a port or a scheme, as uv and pip write them.
        """
        super().__init__()
        named = (*unverified_hosts, *access_in_environment().unverified_hosts)
        self._unverified = [urlsplit(each if "://" in each else f"//{each}") for each in named]

    def _is_verified(self, url: str) -> bool:
        to = urlsplit(url)
        return not any(
            each.hostname in (to.hostname, "*") and each.port in (None, to.port or 443)
            for each in self._unverified
        )

    def get_adapter(self, url: str) -> HTTPAdapter:
        trust_system = self._is_verified(url) and not certificate_file()
        return _connections(os.getpid(), trust_system=trust_system)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Send a request.

        This is called again for each redirect, which may lead to another host.
        """
        options["timeout"] = options.get("timeout") or (10, 120)
        trusted = str(certificate_file() or "") or True
        options["verify"] = self._is_verified(str(request.url)) and trusted
        return super().send(request, **options)
