"""Reaching a registry: HTTP or HTTPS, its certificates, and answering its challenges."""

import io
import os
import re
from base64 import b64encode
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.utils import parse_dict_header

from imgbuild.engine import logins
from imgbuild.errors import Unavailable
from imgbuild.sources import settings
from imgbuild.support.text import keep_secret

_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?")


class Denied(Unavailable):
    def __init__(self, host: str, path: str, *, login_accepted: bool = False) -> None:
        hint = ", or has no such repository" * login_accepted
        super().__init__(f"{host} refused the login for {path}{hint}", logins.fix_for(host))
        self.login_accepted = login_accepted


def may_be_plain(host: str) -> bool:
    """As with Docker, plain HTTP is used only on loopback or where the user says so."""
    allowed = os.environ.get("IMGBUILD_INSECURE_REGISTRIES", "").split(",")
    return bool(_LOOPBACK.fullmatch(host)) or host in map(str.strip, allowed)


def certificates(host: str) -> str | None:
    dockers = Path("/etc/docker/certs.d", host, "ca.crt")
    return str(dockers if os.path.exists(dockers) else settings.certificate_file() or "") or None


class Connection:
    """Requests about one repository. A login goes to its registry and that one's token service."""

    def __init__(self, host: str, path: str) -> None:
        self.host, self.path = host, path
        self._authorization = ""
        self._verify = certificates(host) or True

    @cached_property
    def url(self) -> str:
        host = f"registry-1.{self.host}" if self.host == "docker.io" else self.host
        path = "library/" * (self.host == "docker.io" and "/" not in self.path) + self.path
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
            return request  # being given, this also keeps requests from reading .netrc

        if isinstance(body := options.get("data"), io.IOBase):
            body.seek(0)
        return requests.request(
            method, url, auth=sign, verify=self._verify, timeout=(10, 300), **options
        )

    def request(self, method: str, address: str, **options: Any) -> requests.Response:
        url = urljoin(self.url, address)
        if urlsplit(url).hostname != urlsplit(self.url).hostname:  # its storage, or a next page
            return self._send(method, url, "", **options)
        reply = self._send(method, url, self._authorization, **options)
        accepted = False
        if reply.status_code == 401:
            accepted = self._answer(reply.headers.get("WWW-Authenticate", ""), method)
            reply = self._send(method, url, self._authorization, **options)
        if reply.status_code in (401, 403):
            raise Denied(self.host, self.path, login_accepted=accepted)
        return reply

    def _answer(self, challenge: str, method: str) -> bool:
        """Returns whether a token service has accepted a login."""
        scheme, _, rest = challenge.partition(" ")
        login = logins.login_for(self.host)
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
            raise Unavailable(f"{self.host} asks for its login over plain HTTP", fix)
        actions = "pull" if method in ("GET", "HEAD") else "pull,push"
        scope = asked.get("scope") or f"repository:{self.path}:{actions}"
        query = {"service": asked.get("service"), "scope": scope.split()}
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
        self._authorization = f"Bearer {granted}"
        return bool(basic or token)
