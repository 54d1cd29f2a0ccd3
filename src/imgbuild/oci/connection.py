"""Reaching a registry: HTTP or HTTPS, its certificates, and answering its challenges."""

import hashlib
import io
import os
import re
from base64 import b64encode
from functools import cached_property
from http.cookiejar import DefaultCookiePolicy
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH, parse_dict_header
from urllib3.util import Retry

from imgbuild.errors import Unavailable
from imgbuild.fetch import settings
from imgbuild.oci import logins
from imgbuild.support import files
from imgbuild.support.text import keep_secret

_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?")
_CERTIFICATE_FOLDERS = ("/etc/docker/certs.d", "~/.docker/certs.d", "~/.config/docker/certs.d")
_READS = ("GET", "HEAD")
_CONNECT_SECONDS, _SILENCE_SECONDS = 10, 300
RETRIED = (429, 500, 502, 503, 504)
RETRY = Retry(
    total=2,
    other=0,  # a TLS error will not go away
    backoff_factor=1.5,
    allowed_methods=(*_READS, "POST", "PUT"),
    status_forcelist=RETRIED,
    raise_on_status=False,
    retry_after_max=300,
)


class Denied(Unavailable):
    def __init__(self, host: str, path: str, *, login_accepted: bool = False) -> None:
        hint = ", or has no such repository" if login_accepted else ""
        super().__init__(
            f"{host} refused the credentials for {path}{hint}", logins.advise_on_credentials(host)
        )
        self.login_accepted = login_accepted


def may_be_plain(host: str) -> bool:
    """Say whether a host may use plain HTTP.

    As with Docker, it may only on loopback or where the user says so.
    """
    allowed = os.environ.get("IMGBUILD_INSECURE_REGISTRIES", "").split(",")
    return bool(_LOOPBACK.fullmatch(host)) or host in map(str.strip, allowed)


def certificates(host: str) -> str | None:
    """Return the CA certificates for a registry.

    As with Docker, its own are trusted beside the usual ones.
    """
    folders = (Path(os.path.expanduser(folder), host) for folder in _CERTIFICATE_FOLDERS)
    own = [
        path for folder in folders if os.path.isdir(folder) for path in sorted(folder.glob("*.crt"))
    ]
    usual = settings.certificate_file()
    if not own:
        return str(usual) if usual else None
    text = b"\n".join(Path(path).read_bytes() for path in (usual or DEFAULT_CA_BUNDLE_PATH, *own))
    bundle = files.cache_dir("certificates") / f"{hashlib.sha256(text).hexdigest()}.pem"
    files.write_all({bundle: text})
    return str(bundle)


def _site(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


class Connection:
    """Requests about one repository. A login goes to its registry and that one's token service."""

    def __init__(self, host: str, path: str) -> None:
        self.host, self.path = host, path
        self._authorization = ""
        self._challenge = ""  # the last WWW-Authenticate header
        self._also_reads = ""  # another repository that the token covers
        self._verify = certificates(host) or True
        self._session = requests.Session()
        # Harbor takes a client that returns its cookie for a browser, and wants a CSRF token.
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=RETRY))

    @cached_property
    def url(self) -> str:
        host = f"registry-1.{self.host}" if self.host == "docker.io" else self.host
        is_official = self.host == "docker.io" and "/" not in self.path
        path = f"library/{self.path}" if is_official else self.path
        scheme = "https"
        if may_be_plain(host):
            try:
                self._send("GET", f"https://{host}/v2/", "")
            except requests.exceptions.SSLError as error:
                scheme = "https" if "CERTIFICATE_VERIFY_FAILED" in str(error) else "http"
            except requests.ConnectionError:
                if urlsplit(f"//{host}").port:
                    raise
                scheme = "http"  # on port 80
        return f"{scheme}://{host}/v2/{path}/"

    def _send(self, method: str, url: str, authorization: str, **options: Any) -> requests.Response:
        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers.update({"Authorization": authorization} if authorization else {})
            return request  # with an `auth` of our own, requests does not read .netrc

        connecting = _CONNECT_SECONDS
        if isinstance(body := options.get("data"), io.IOBase):
            body.seek(0)
            connecting = _SILENCE_SECONDS  # urllib3 sends a body under the timeout for connecting
        timeout, place = (connecting, _SILENCE_SECONDS), urlsplit(url)
        if _LOOPBACK.fullmatch(place.netloc):  # as with Docker, since a proxy cannot reach it
            options["proxies"] = {"no_proxy": place.hostname}
        return self._session.request(
            method, url, auth=sign, verify=self._verify, timeout=timeout, **options
        )

    def request(self, method: str, address: str, **options: Any) -> requests.Response:
        url, home = urlsplit(urljoin(self.url, address)), urlsplit(self.url)
        # Behind a proxy that does its TLS, a registry gives its own address as plain HTTP.
        if url.hostname == home.hostname and (url.scheme, home.scheme) == ("http", "https"):
            url = url._replace(scheme=home.scheme, netloc=home.netloc)
        if _site(url) != _site(home):  # such as its blob storage, which gets no credentials
            return self._send(method, url.geturl(), "", **options)
        reply = self._send(method, url.geturl(), self._authorization, **options)
        accepted = False
        # Some registries answer a write with 403, where the token is only for reading.
        needs_push = reply.status_code == 403 and method not in _READS and self._challenge
        if reply.status_code == 401 or needs_push:
            self._challenge = reply.headers.get("WWW-Authenticate") or self._challenge
            accepted = self._answer(self._challenge, method)
            reply = self._send(method, url.geturl(), self._authorization, **options)
        if reply.status_code in (401, 403):
            raise Denied(self.host, self.path, login_accepted=accepted)
        return reply

    def also_read(self, path: str) -> None:
        """Get a token that may also read another repository, to mount its blobs.

        Quay mounts only with such a token, and does not ask for one.
        """
        if self._challenge.lower().startswith("bearer") and self._also_reads != path:
            self._answer(self._challenge, "POST", f"repository:{path}:pull")
            self._also_reads = path

    def _answer(self, challenge: str, method: str, *more_scopes: str) -> bool:
        """Answer an authentication challenge.

        Return whether a token service has accepted the credentials.
        """
        scheme, _, rest = challenge.partition(" ")
        login = logins.find_credentials(self.host)
        pair = f"{login.get('username', '')}:{login.get('password', '')}"
        basic = f"Basic {b64encode(pair.encode()).decode()}" if "password" in login else ""
        if scheme.lower() != "bearer":
            self._authorization = basic
            return False
        asked = {key.lower(): value or "" for key, value in parse_dict_header(rest).items()}
        realm = asked["realm"]
        plain_too = self.url.startswith("http:") or may_be_plain(urlsplit(realm).netloc)
        if not realm.startswith("https:") and not plain_too:
            fix = f"If that is meant, add {urlsplit(realm).netloc} to IMGBUILD_INSECURE_REGISTRIES."
            raise Unavailable(f"{self.host} asks for its credentials over plain HTTP", fix)
        scope = asked.get("scope") or f"repository:{self.path}:pull"
        if method not in _READS and "push" not in scope:
            scope = f"{scope.rpartition(':')[0]}:pull,push"
        query = {"service": asked.get("service"), "scope": [*scope.split(), *more_scopes]}
        if token := login.get("identitytoken"):
            grant = {"grant_type": "refresh_token", "refresh_token": token, "client_id": "imgbuild"}
            reply = self._send("POST", realm, "", data=query | grant)
        else:
            reply = self._send("GET", realm, basic, params=query)
        if reply.status_code in (400, 401, 403):
            raise Denied(self.host, self.path)
        reply.raise_for_status()
        granted = reply.json().get("access_token") or reply.json()["token"]
        keep_secret(granted)
        self._authorization, self._also_reads = f"Bearer {granted}", ""
        return bool(basic or token)
