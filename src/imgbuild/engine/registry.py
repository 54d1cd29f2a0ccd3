"""One repository of an image registry: its tags, manifests and blobs."""

import hashlib
import io
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

import requests
from dxf import DXF, exceptions

from imgbuild.engine.transfer import LOGIN_FIX, credentials, split_name
from imgbuild.errors import BadInput, Unavailable
from imgbuild.sources import settings
from imgbuild.support import cancel

_T = TypeVar("_T")
_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?")
_MAX_CONFIG = 8 << 20
TRIES = 3


@dataclass(frozen=True)
class RawManifest:
    """Kept as it came: its bytes are its digest."""

    content: bytes

    @property
    def digest(self) -> str:
        return "sha256:" + hashlib.sha256(self.content).hexdigest()


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        cancel.checkpoint()
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class Registry:
    def __init__(self, name: str) -> None:
        self.host, self.path, _ = split_name(name)
        self.name = f"{self.host}/{self.path}"
        if not re.fullmatch(r"[a-z0-9][a-z0-9._/-]*", self.path):
            raise BadInput(f"'{name}' is not a repository", "Write one like example.com/team/ml.")

    @cached_property
    def _client(self) -> Any:
        client = self._connect(plain=False)
        # As with Docker, plain HTTP is tried only on loopback or where the user says so.
        allowed = os.environ.get("IMGBUILD_INSECURE_REGISTRIES", "").split(",")
        if _LOOPBACK.fullmatch(self.host) or self.host in allowed:
            try:
                requests.get(f"https://{self.host}/v2/", timeout=10, verify=self._certificates())
            except requests.exceptions.SSLError as error:
                if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                    return self._connect(plain=True)
        return client

    def _certificates(self) -> str | bool:
        dockers = Path("/etc/docker/certs.d", self.host, "ca.crt")
        return (
            str(dockers if os.path.exists(dockers) else settings.certificate_file() or "") or True
        )

    def _connect(self, *, plain: bool) -> Any:
        def log_in(client: Any, response: requests.Response) -> None:
            login = credentials(self.name, from_env=True)
            client._insecure = False  # it refuses to log in over HTTP, which Docker allows here
            client.authenticate(login.get("username"), login.get("password"), response=response)

        host = f"registry-1.{self.host}" if self.host == "docker.io" else self.host
        return DXF(host, self.path, log_in, plain, tlsverify=self._certificates(), timeout=60)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except exceptions.DXFUnauthorizedError as error:
            raise Unavailable(
                f"{self.host} refused the login for {self.path}", LOGIN_FIX
            ) from error
        except requests.exceptions.SSLError as error:
            fix = "Point SSL_CERT_FILE at a bundle that holds its authority."
            raise Unavailable(f"{self.host} is not trusted: {error}", fix) from error
        except (requests.RequestException, exceptions.DXFError, ValueError, KeyError) as error:
            fix = "Check that the registry is up, has room and lets you in; then run again."
            raise Unavailable(f"the registry {self.host} failed: {error}", fix) from error

    def _ask(self, call: Callable[[], _T], tries: int = TRIES) -> _T | None:
        """None if the registry has no such thing."""
        with self._talking():
            try:
                return call()
            except requests.RequestException as error:
                status = error.response.status_code if error.response is not None else 500
                if status == 404:
                    return None
                if tries == 1 or (status < 500 and status != 429):
                    raise
        time.sleep(1)
        cancel.checkpoint()
        return self._ask(call, tries - 1)

    def tags(self) -> list[str]:
        return self._ask(lambda: list(self._client.list_aliases())) or []

    def manifest(self, reference: str) -> RawManifest | None:
        return self._ask(
            lambda: RawManifest(self._client.get_manifest_and_response(reference)[1].content)
        )

    def digest(self, reference: str) -> str | None:
        manifest = self.manifest(reference)
        return manifest.digest if manifest else None

    def point(self, tag: str, manifest: RawManifest) -> None:
        """Make a tag name a manifest that is already there, and confirm that it does."""
        self._ask(lambda: self._client.set_manifest(tag, manifest.content))
        if self.digest(tag) != manifest.digest:
            fix = "Check that the registry lets this tag be overwritten, then run again."
            raise Unavailable(f"{self.name}:{tag} does not name {manifest.digest}", fix)

    def image_manifest(self, reference: str) -> dict[str, Any] | None:
        """The manifest for Linux on x86-64, looked up in an index if there is one."""
        raw = self.manifest(reference)
        with self._talking():
            manifest: dict[str, Any] = json.loads(raw.content) if raw else {}
            for entry in manifest.get("manifests", ()):
                platform = entry.get("platform", {})
                if (platform.get("os"), platform.get("architecture")) == ("linux", "amd64"):
                    return self.image_manifest(entry["digest"])
        return manifest if "config" in manifest else None

    def config(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """An image's environment and labels."""
        if "image" not in manifest["config"]["mediaType"]:
            return {}  # a signature, chart or other artefact
        with self.blob(manifest["config"]["digest"]) as stream:
            return dict(json.loads(stream.read(_MAX_CONFIG)).get("config") or {})

    @contextmanager
    def blob(self, digest: str) -> Iterator[IO[bytes]]:
        chunks = self._ask(lambda: iter(self._client.pull_blob(digest, chunk_size=1 << 20)))
        if chunks is None:
            raise Unavailable(f"{self.name} has lost the blob {digest}", "Push the image again.")
        with self._talking():
            yield io.BufferedReader(_Chunks(chunks), 1 << 20)
            for _ in chunks:  # its digest is checked at its end
                cancel.checkpoint()
