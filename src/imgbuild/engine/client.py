"""Connecting to the engine, and its images."""

import http.client
import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
import requests
import urllib3
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException, NotFound
from docker.utils import parse_repository_tag, version_gte

from imgbuild.errors import BadInput, Halt, ImgbuildError, Unavailable
from imgbuild.model import Platform
from imgbuild.oci.description import Description
from imgbuild.support import cancel
from imgbuild.support.limits import timeout
from imgbuild.support.text import clean

_TRANSPORT = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    ConnectionError,
    TimeoutError,
)
# BuildKit's cache keeps the layers that it built on, even after their images are removed.
FREE_SPACE = "Free some space with `imgbuild prune` and then `docker builder prune`"


@dataclass(frozen=True, kw_only=True)
class EngineImage(Description):
    """An image with the names that one engine has for it."""

    id: str
    size: int
    tags: tuple[str, ...]
    digests: tuple[str, ...]
    is_built_here: bool = False  # only the classic builder leaves a sign of that


def stream_error(event: Mapping[str, Any]) -> str | None:
    """Builds and pulls report failure inside an HTTP 200."""
    message = (event.get("errorDetail") or {}).get("message") or event.get("error")
    return clean(message) if message else None


def disk_full() -> Halt:
    return Halt("the container engine's disk is full", f"{FREE_SPACE}, and run again.")


def context_name() -> str:
    if os.environ.get("DOCKER_HOST"):
        return "default"
    return os.environ.get("DOCKER_CONTEXT") or str(get_current_context_name())


def _system_containerd_root() -> Path:
    """Where the system's own containerd keeps images, whatever Docker's `data-root` is."""
    settings = {}
    with suppress(OSError, ValueError):
        settings = tomllib.loads(Path("/etc/containerd/config.toml").read_text(encoding="utf-8"))
    return Path(settings.get("root", "/var/lib/containerd"))


class Engine:
    """One connection. Each thread makes its own."""

    api: Any

    def __init__(self) -> None:
        context = os.environ.get("DOCKER_CONTEXT")
        uses_context = context and not os.environ.get("DOCKER_HOST")
        if uses_context and not docker.ContextAPI.get_context(context):
            fix = "Choose one from `docker context ls`."
            raise BadInput(f"DOCKER_CONTEXT names '{context}', which does not exist", fix)
        self.endpoint = (
            os.environ.get("DOCKER_HOST") or f"the {context or 'current'} Docker context"
        )
        try:
            # docker-py would ask /version, which a busy Podman is slow to answer.
            client = docker.from_env(
                version="1.41", timeout=timeout("CONNECT"), use_ssh_client=True
            )
            self.api = client.api
            answer = self._ping()
            self.api._version = answer.headers["Api-Version"]
        except (DockerException, KeyError, *_TRANSPORT) as error:
            fix = "Start Docker, or point DOCKER_HOST at an engine."
            if "Permission denied" in str(error) or "PermissionError" in str(error):
                fix = "Add yourself to the docker group, and log in again."
            raise Halt(f"no container engine answers at {self.endpoint}: {error}", fix) from error
        self.is_podman = "Libpod-Api-Version" in answer.headers
        self.api.timeout = timeout("SILENCE")
        self._last: requests.Response | None = None
        self.api.hooks["response"].append(lambda reply, **_: setattr(self, "_last", reply))

    def _ping(self) -> Any:
        return self.api.get(f"{self.api.base_url}/_ping", timeout=timeout("CONNECT"))

    def answers(self) -> bool:
        try:
            return bool(self._ping().ok)
        except _TRANSPORT:
            return False

    @contextmanager
    def calling(self) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            if "no space left" in str(error.explanation).lower():
                raise disk_full() from error
            raise Unavailable(
                f"the engine refused: {error.explanation}", "Check its log."
            ) from error
        except _TRANSPORT as error:
            cancel.checkpoint()
            if "timed out" in str(error):
                raise self.silent() from error
            raise self.gone() from error

    def silent(self) -> ImgbuildError:
        fix = "Restart it; if it is only slow, raise IMGBUILD_SILENCE_TIMEOUT."
        return Halt(f"the engine at {self.endpoint} was silent for {timeout('SILENCE')} s", fix)

    def gone(self) -> ImgbuildError:
        fix = "Start it again and rerun; finished cells are kept."
        return Halt(f"the engine at {self.endpoint} stopped answering", fix)

    @contextmanager
    def streaming(self) -> Iterator[requests.Response]:
        """The reply to the last call. Closing it is the only way to make the engine stop."""
        reply = self._last
        assert reply is not None
        try:
            self.api._raise_for_status(reply)  # docker-py would look only once it is iterated
            with cancel.stopped_by(reply.raw.shutdown):
                yield reply
        finally:
            reply.close()

    @cached_property
    def info(self) -> dict[str, Any]:
        with self.calling():
            return dict(self.api.info())

    @property
    def identity(self) -> str:
        """A word that stays the same for this engine. Podman makes up an ID for each call."""
        keys = ("Name", "DockerRootDir") if self.is_podman else ("ID",)
        return re.sub(r"\W", "", "".join(self.info[key] for key in keys))[-200:]

    @property
    def platform(self) -> Platform:
        return Platform.of(self.info.get("Architecture") or "unknown")

    @property
    def has_containerd(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    def unpacked_size(self, image: EngineImage) -> int:
        """The containerd store's own figure counts packed layers."""
        if not self.has_containerd:
            return image.size
        with self.calling():
            return sum(step["Size"] for step in self.api.history(image.id))

    def registry_has(self, name: str) -> bool:
        with self.calling():
            try:
                return bool(self.api.inspect_distribution(name))
            except (APIError, DockerException):
                return False

    def names(self, repository: str) -> list[str]:
        return [tag for each in self._images(name=repository) for tag in each["RepoTags"] or ()]

    def newest(self, count: int) -> list[str]:
        images = sorted(self._images(), key=lambda each: -each["Created"])
        ours = [each for each in images if "imgbuild.invalid/" in str(each["RepoTags"])]
        return [each["Id"] for each in (*ours, *images)][:count]

    def _images(self, **options: object) -> list[dict[str, Any]]:
        """On the containerd store a listing fails if an image goes while it is made."""
        with self.calling():
            for _ in range(4):
                with suppress(APIError):
                    return list(self.api.images(**options))
            return list(self.api.images(**options))

    def network(self, stated: str | None) -> str | None:
        """Without a bridge, the default network has only loopback, so the host's is used."""
        with self.calling():
            bridged = stated or any(each["Driver"] == "bridge" for each in self.api.networks())
        return stated if bridged else "host"

    def free_bytes(self) -> int | None:
        """The free space where images are kept, or None for an engine on another machine."""
        root = Path(self.info.get("DockerRootDir") or "")
        address = (self.info.get("Containerd") or {}).get("Address", "")
        if self.has_containerd and address.startswith("/run/containerd/"):
            root = _system_containerd_root()
        is_local = self.api.base_url == "http+docker://localhost" and root.is_absolute()
        return shutil.disk_usage(root).free if is_local and os.path.exists(root) else None

    def _inspect(self, name: str, platform: Platform | None) -> Any:
        """Docker 28's containerd store describes the host's platform, unless it is given one.

        The ID that it then gives is that platform's manifest, which no other call accepts.
        """
        found = self.api.inspect_image(name)
        if not platform or found.get("Architecture") == platform.architecture:
            return found
        if version_gte(self.api.api_version, "1.49") and not self.is_podman:
            wanted = json.dumps({"os": "linux", "architecture": platform.architecture})
            url = self.api._url("/images/{0}/json", name)
            reply = self.api._get(url, params={"platform": wanted})
            if reply.ok and reply.json().get("Architecture"):
                return reply.json() | {"Id": found["Id"]}
        return found

    def lacks_blobs(self, image: EngineImage) -> bool:
        """Whether a pull into the containerd store has skipped a blob of this image.

        Docker 28 then says nothing of its layers, and Docker 26 leaves it out of listings.
        """
        if not self.has_containerd or not image.layers:
            return self.has_containerd
        if version_gte(self.api.api_version, "1.49") or not image.tags:
            return False
        listed = self._images(name=parse_repository_tag(image.tags[0])[0])
        return all(each["Id"] != image.id for each in listed)

    def image(self, name: str, platform: Platform | None = None) -> EngineImage | None:
        """The image of that name. Of an index, it is this platform's if the engine has that."""
        with self.calling():
            try:
                found = self._inspect(name, platform)
            except APIError as error:
                if isinstance(error, NotFound) or error.status_code == 400:
                    return None
                raise
        return EngineImage(
            id=found["Id"],
            size=found["Size"],
            platform=Platform.of(found.get("Architecture") or platform or self.platform),
            layers=tuple((found.get("RootFS") or {}).get("Layers") or ()),
            config=found.get("Config") or {},
            tags=tuple(found.get("RepoTags") or ()),
            digests=tuple(found.get("RepoDigests") or ()),
            is_built_here=bool(found.get("Parent")),
        )

    def parents(self) -> dict[str, tuple[str, bool]]:
        """Every image by its short ID, with its parent's and whether it has a name."""
        return {
            image["Id"][7:19]: (
                image.get("ParentId", "")[7:19],
                any(tag != "<none>:<none>" for tag in image.get("RepoTags") or ()),
            )
            for image in self._images(all=True)
        }

    def tag(self, image: str, repository: str, tag: str) -> None:
        with self.calling():
            self.api.tag(image, repository, tag, force=True)

    def remove(self, name: str) -> bool:
        """Never by force: an image that a container or another image uses is kept."""
        with self.calling():
            try:
                self.api.remove_image(name, noprune=True)
            except APIError as error:
                if error.status_code in (404, 409):
                    return False
                raise
        return True
