"""One repository of an image registry: its tags, manifests and blobs."""

import hashlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, cast

import requests

from imgbuild.errors import BadInput, CellFailed, Unavailable
from imgbuild.model import AMD64, Platform
from imgbuild.oci.connection import RETRIED, RETRY, Connection
from imgbuild.oci.description import Description, entry_for
from imgbuild.oci.digest import digest_of
from imgbuild.oci.logins import split_name
from imgbuild.support import cancel

DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
_DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"
_ACCEPT = {"Accept": ", ".join([DOCKER_MANIFEST, OCI_MANIFEST, _DOCKER_INDEX, OCI_INDEX])}
_MAX_CONFIG = 8 << 20
_LAYER_LIMITS = {"ghcr.io": 10 * 2**30}


class BlockedByPolicy(Unavailable):
    """Harbor answers 412 for an image until it has the signature or scan that a project demands."""

    def __init__(self, repository: str, reference: str) -> None:
        super().__init__(
            f"a policy of {repository} blocks {reference} (HTTP status 412)",
            "If the project demands signatures, publish with --sign. If it demands a scan, wait "
            "for the scan and run again; an image that failed its scan needs the project's CVE "
            "allowlist.",
        )


@dataclass(frozen=True)
class RawManifest:
    """A manifest's exact bytes, which its digest is the hash of."""

    content: bytes

    @property
    def digest(self) -> str:
        return digest_of(self.content)

    def entry(self, platform: Platform) -> dict[str, Any]:
        """Return this manifest's entry for an index."""
        return {
            "mediaType": self.data.get("mediaType", OCI_MANIFEST),
            "size": len(self.content),
            "digest": self.digest,
            "platform": {"architecture": platform.architecture, "os": "linux"},
        }

    @cached_property
    def data(self) -> dict[str, Any]:
        return dict(json.loads(self.content))


def index_of(images: Mapping[Platform, RawManifest]) -> RawManifest:
    """Join images into an index. The same images give the same bytes, on any runner.

    Docker's manifests get Docker's kind of list, since Quay refuses them in OCI's.
    """
    entries = [images[platform].entry(platform) for platform in sorted(images)]
    kind = _DOCKER_INDEX if all(e["mediaType"] == DOCKER_MANIFEST for e in entries) else OCI_INDEX
    document = {"schemaVersion": 2, "mediaType": kind, "manifests": entries}
    return RawManifest(json.dumps(document, indent=2).encode())


class _Checked(io.RawIOBase):
    """A blob as a stream, which fails at its end if it does not have its digest."""

    def __init__(self, chunks: Iterator[bytes], digest: str) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")
        self._digest, self._hash = digest, hashlib.new(digest.partition(":")[0])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        cancel.checkpoint()
        if not self._rest:
            self._rest = memoryview(next(self._chunks, b""))
            self._hash.update(self._rest)
            if not self._rest and not self._digest.endswith(self._hash.hexdigest()):
                raise ValueError(f"the blob {self._digest} has another digest")
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class Registry:
    def __init__(self, name: str) -> None:
        self.host, self.path, _ = split_name(name)
        self.name = f"{self.host}/{self.path}"
        if not re.fullmatch(r"[a-z0-9][a-z0-9._/-]*", self.path):
            raise BadInput(f"'{name}' is not a repository", "Write one like example.com/team/ml.")
        self.connection = Connection(self.host, self.path)
        self._manifests: dict[str, RawManifest] = {}  # by digest: Docker Hub counts each GET
        self._images: dict[str, Description] = {}
        self._written: dict[str, str] = {}  # the digest that this process gave each reference

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (requests.RequestException, ValueError, KeyError) as error:
            cancel.checkpoint()
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                fix = "Point SSL_CERT_FILE at a bundle that holds its CA certificate."
                raise Unavailable(f"{self.host} is not trusted: {error}", fix) from error
            fix = (
                "Check that the registry is up, has disk space and accepts your credentials; "
                "then run again."
            )
            raise Unavailable(f"the registry {self.host} failed: {error}", fix) from error

    def _call(self, method: str, address: str, **options: Any) -> requests.Response:
        reply = self.connection.request(method, address, **options)
        if reply.status_code == 412 and method in ("GET", "HEAD"):
            raise BlockedByPolicy(self.name, address.rpartition("/")[2])
        if not reply.ok and (reply.status_code != 404 or method not in ("GET", "HEAD")):
            said = f"HTTP status {reply.status_code} {reply.text[:300]}".strip()
            raise requests.HTTPError(said, response=reply)
        return reply

    def _read(self, method: str, address: str, **options: Any) -> requests.Response | None:
        """Send a request. Return None if the registry has no such thing."""
        with self._talking():
            reply = self._call(method, address, headers=_ACCEPT, **options)
        return reply if reply.ok else None

    def tags(self) -> list[str]:
        found: list[str] = []
        page = "tags/list"
        while page and (reply := self._read("GET", page)):
            with self._talking():
                found += reply.json()["tags"] or []
            page = reply.links.get("next", {}).get("url", "")
        return found

    def manifest(self, reference: str) -> RawManifest | None:
        if reference in self._manifests:
            return self._manifests[reference]
        if not (reply := self._read("GET", f"manifests/{reference}")):
            return None
        found = RawManifest(reply.content)
        if reference.startswith("sha256:") and found.digest != reference:
            raise Unavailable(f"{self.name} gave another manifest for {reference}", "Run again.")
        return self._manifests.setdefault(found.digest, found)

    def digest(self, reference: str) -> str | None:
        try:
            reply = self._read("HEAD", f"manifests/{reference}")
        except BlockedByPolicy:
            if reference in self._written:
                return self._written[reference]
            raise
        if not reply:
            return None
        if stated := reply.headers.get("Docker-Content-Digest"):
            return stated
        manifest = self.manifest(reference)
        return manifest.digest if manifest else None

    def put(self, reference: str, manifest: RawManifest, *, replace: bool = True) -> None:
        """Upload a manifest. Without `replace`, a tag that exists is left alone."""
        kind = OCI_INDEX if "manifests" in manifest.data else OCI_MANIFEST
        headers = {"Content-Type": manifest.data.get("mediaType", kind)}
        if not replace:
            if self.digest(reference):
                return
            headers["If-None-Match"] = "*"  # most registries ignore this, hence the check above
        address = f"manifests/{reference}"
        try:
            with self._talking():
                self._call("PUT", address, headers=headers, data=manifest.content)
        except Unavailable:
            if replace or not self.digest(reference):
                raise
        self._manifests[manifest.digest] = manifest
        self._written[reference] = stated = manifest.digest
        with suppress(Unavailable):  # the write was accepted, so a failed check is no failed write
            stated = str(self.digest(reference)) if replace else stated
        if stated != manifest.digest:
            fix = "Check that the tag may be overwritten and no other job moves it; run again."
            raise Unavailable(f"{self.name}:{reference} does not name {manifest.digest}", fix)

    def image_manifest(self, reference: str, platform: Platform = AMD64) -> dict[str, Any] | None:
        """Return an image's manifest, looked up in an index if there is one."""
        raw = self.manifest(reference)
        with self._talking():
            manifest = raw.data if raw else {}
            if entry := entry_for(platform, manifest.get("manifests", [])):
                return self.image_manifest(entry["digest"], platform)
        return manifest if "config" in manifest else None

    def image(self, manifest: dict[str, Any]) -> Description:
        if "image" not in manifest["config"]["mediaType"]:
            return Description.parse({})  # a signature, chart or other artefact
        digest = manifest["config"]["digest"]
        if digest not in self._images:
            with self.blob(digest) as stream:
                self._images[digest] = Description.parse(json.loads(stream.read(_MAX_CONFIG)))
        return self._images[digest]

    def preview_manifest(self, manifest: RawManifest) -> None:
        """Answer this process's reads as if a manifest had been pushed. Nothing is sent."""
        self._manifests.setdefault(manifest.digest, manifest)

    def preview_image(self, image: Description) -> str:
        """Do the same for an image of which only the config is at hand. Return a made-up digest."""
        config = {"mediaType": "image", "digest": digest_of(repr(image).encode())}
        manifest = RawManifest(json.dumps({"config": config, "layers": []}).encode())
        self._images[config["digest"]] = image
        self.preview_manifest(manifest)
        return manifest.digest

    def labels(self, reference: str, platform: Platform = AMD64) -> dict[str, str]:
        manifest = self.image_manifest(reference, platform)
        return self.image(manifest).labels if manifest else {}

    @contextmanager
    def blob(self, digest: str) -> Iterator[io.BufferedReader]:
        if not (reply := self._read("GET", f"blobs/{digest}", stream=True)):
            raise Unavailable(f"{self.name} has lost the blob {digest}", "Push the image again.")
        with reply, self._talking():
            stream = io.BufferedReader(_Checked(reply.iter_content(1 << 20), digest), 1 << 20)
            yield cast(io.BufferedReader, stream)
            while not stream.closed and stream.read(1 << 20):
                pass

    def has_blob(self, digest: str) -> bool:
        return self._read("HEAD", f"blobs/{digest}") is not None

    def mount(self, digest: str, repository: str | None) -> bool:
        """Take a blob from another repository. With none named, a registry may look by itself."""
        query = {"mount": digest} | ({"from": repository} if repository else {})
        with (
            suppress(Unavailable),
            self._talking(),
        ):  # the credentials may not cover that repository
            if repository:
                self.connection.also_read(repository)
            return self._call("POST", "blobs/uploads/", params=query).status_code == 201
        return False

    def upload(self, digest: str, content: IO[bytes]) -> None:
        size, limit = content.seek(0, io.SEEK_END), _LAYER_LIMITS.get(self.host)
        if limit and size > limit:
            raise CellFailed(
                "build-failed",
                f"a layer has {size / 2**30:.1f} GiB, and {self.host} takes {limit >> 30} at most",
                "Split the largest `copy` or `run` into several, or use another registry.",
            )
        headers = {"Content-Type": "application/octet-stream"}
        # The connection retries all but a PATCH. After a failed one, the upload must start anew.
        for tries_left in reversed(range(3)):
            place = self.start_upload()
            with self._talking():
                try:
                    place = self._call("PATCH", place, headers=headers, data=content).headers[
                        "Location"
                    ]
                    self._call("PUT", place, params={"digest": digest}, headers=headers)
                    return
                except requests.RequestException as error:
                    reply = error.response
                    if not tries_left or (reply is not None and reply.status_code not in RETRIED):
                        raise
                    RETRY.sleep(None if reply is None else reply.raw)

    def start_upload(self) -> str:
        """Return the address to upload to. A missing repository is created."""
        with self._talking():
            return self._call("POST", "blobs/uploads/").headers["Location"]
