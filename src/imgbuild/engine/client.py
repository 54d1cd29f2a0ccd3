"""Connecting to the engine, and inspecting, tagging and removing its images."""

import http.client
import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterator, Mapping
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
    """Return the error in an event, if any. Builds and pulls report failure inside an HTTP 200."""
    message = (event.get("errorDetail") or {}).get("message") or event.get("error")
    return clean(message) if message else None


def make_disk_full_error() -> Halt:
    return Halt("the container engine's disk is full", f"{FREE_SPACE}, and run again.")


def context_name() -> str:
    if os.environ.get("DOCKER_HOST"):
        return "default"
    return os.environ.get("DOCKER_CONTEXT") or str(get_current_context_name())


def _system_containerd_root() -> Path:
    """Return where the system's containerd keeps images, whatever Docker's `data-root` is."""
    settings = {}
    with suppress(OSError, ValueError):
        settings = tomllib.loads(Path("/etc/containerd/config.toml").read_text(encoding="utf-8"))
    return Path(settings.get("root", "/var/lib/containerd"))


class Engine:
    """One connection to the engine. Each thread needs a connection of its own."""

    api: Any

    def __init__(self, environment: Mapping[str, str]) -> None:
        """Connect to the engine that DOCKER_HOST or DOCKER_CONTEXT names in these variables."""
        self._environment = environment
        context = environment.get("DOCKER_CONTEXT")
        uses_context = context and not environment.get("DOCKER_HOST")
        if uses_context and not docker.ContextAPI.get_context(context):
            fix = "Choose one from `docker context ls`."
            raise BadInput(f"DOCKER_CONTEXT names '{context}', which does not exist", fix)
        self.endpoint = (
            environment.get("DOCKER_HOST") or f"the {context or 'current'} Docker context"
        )
        try:
            # docker-py would ask /version, which a busy Podman is slow to answer.
            client = docker.from_env(
                version="1.41",
                timeout=timeout("CONNECT"),
                use_ssh_client=True,
                environment=environment,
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

    @classmethod
    def from_environment(cls) -> "Engine":
        """Connect as this process's variables say. Only a command does so, and passes it on."""
        return cls(dict(os.environ))

    def reconnect(self) -> "Engine":
        """Open another connection to the same engine: for a thread, or while this one streams."""
        return Engine(self._environment)

    def _ping(self) -> Any:
        return self.api.get(f"{self.api.base_url}/_ping", timeout=timeout("CONNECT"))

    def is_reachable(self) -> bool:
        try:
            return bool(self._ping().ok)
        except _TRANSPORT:
            return False

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn docker-py's exceptions into imgbuild's errors, each with a fix."""
        try:
            yield
        except APIError as error:
            if "no space left" in str(error.explanation).lower():
                raise make_disk_full_error() from error
            raise Unavailable(
                f"the engine refused: {error.explanation}", "Check its log."
            ) from error
        except _TRANSPORT as error:
            cancel.checkpoint()
            if "timed out" in str(error):
                raise self.stalled_error() from error
            raise self.stopped_error() from error

    def stalled_error(self) -> ImgbuildError:
        fix = "Restart it; if it is only slow, raise IMGBUILD_SILENCE_TIMEOUT."
        return Halt(f"the engine at {self.endpoint} was silent for {timeout('SILENCE')} s", fix)

    def stopped_error(self) -> ImgbuildError:
        fix = "Start it again and rerun; finished cells are kept."
        return Halt(f"the engine at {self.endpoint} stopped answering", fix)

    @contextmanager
    def streaming(self) -> Iterator[requests.Response]:
        """Give the reply to the last call.

        Closing the reply is the only way to stop the engine's work.
        """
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
        with self.translating_errors():
            return dict(self.api.info())

    @property
    def identity(self) -> str:
        """A string that stays the same for this engine. Podman makes up a new ID for each call."""
        keys = ("Name", "DockerRootDir") if self.is_podman else ("ID",)
        return re.sub(r"\W", "", "".join(self.info[key] for key in keys))[-200:]

    @property
    def platform(self) -> Platform:
        return Platform.of(self.info.get("Architecture") or "unknown")

    @property
    def has_containerd(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    def unpacked_size(self, image: EngineImage) -> int:
        """Return an image's size on disk. The containerd store reports compressed sizes."""
        if not self.has_containerd:
            return image.size
        with self.translating_errors():
            return sum(step["Size"] for step in self.api.history(image.id))

    def registry_has(self, name: str) -> bool:
        with self.translating_errors():
            try:
                return bool(self.api.inspect_distribution(name))
            except (APIError, DockerException):
                return False

    def list_tags(self, repository: str) -> list[str]:
        return [
            tag for each in self._list_images(name=repository) for tag in each["RepoTags"] or ()
        ]

    def list_newest_images(self, count: int) -> list[str]:
        images = sorted(self._list_images(), key=lambda each: -each["Created"])
        ours = [each for each in images if "imgbuild.invalid/" in str(each["RepoTags"])]
        return [each["Id"] for each in (*ours, *images)][:count]

    def _list_images(self, **options: object) -> list[dict[str, Any]]:
        """List images, with retries: on the containerd store, a listing fails if an image is
        removed meanwhile.
        """
        with self.translating_errors():
            for _ in range(4):
                with suppress(APIError):
                    return list(self.api.images(**options))
            return list(self.api.images(**options))

    def choose_network(self, stated: str | None) -> str | None:
        """Return the network to use.

        With no bridge, the default network has only loopback, so the host's is used.
        """
        with self.translating_errors():
            bridged = stated or any(each["Driver"] == "bridge" for each in self.api.networks())
        return stated if bridged else "host"

    def free_bytes(self) -> int | None:
        """Return the free space where images are kept, or None for an engine on another machine."""
        root = Path(self.info.get("DockerRootDir") or "")
        address = (self.info.get("Containerd") or {}).get("Address", "")
        if self.has_containerd and address.startswith("/run/containerd/"):
            root = _system_containerd_root()
        is_local = self.api.base_url == "http+docker://localhost" and root.is_absolute()
        return shutil.disk_usage(root).free if is_local and os.path.exists(root) else None

    def _inspect(self, name: str, platform: Platform | None) -> Any:
        """Inspect one platform of an image.

        Docker 28's containerd store describes the host's platform unless it is given one. It
        then returns the ID of that platform's manifest, which no other call accepts, so the
        index's ID is kept.
        """
        inspected = self.api.inspect_image(name)
        if not platform or inspected.get("Architecture") == platform.architecture:
            return inspected
        if version_gte(self.api.api_version, "1.49") and not self.is_podman:
            wanted = json.dumps({"os": "linux", "architecture": platform.architecture})
            url = self.api._url("/images/{0}/json", name)
            reply = self.api._get(url, params={"platform": wanted})
            if reply.ok and reply.json().get("Architecture"):
                return reply.json() | {"Id": inspected["Id"]}
        return inspected

    def lacks_blobs(self, image: EngineImage) -> bool:
        """Say whether a pull into the containerd store has skipped a blob of this image.

        Docker 28 then says nothing of its layers, and Docker 26 leaves it out of listings.
        """
        if not self.has_containerd or not image.layers:
            return self.has_containerd
        if version_gte(self.api.api_version, "1.49") or not image.tags:
            return False
        listed = self._list_images(name=parse_repository_tag(image.tags[0])[0])
        return all(each["Id"] != image.id for each in listed)

    def image(self, name: str, platform: Platform | None = None) -> EngineImage | None:
        """Return the image of that name.

        For an index, that is this platform's image if the engine has it.
        """
        with self.translating_errors():
            try:
                inspected = self._inspect(name, platform)
            except APIError as error:
                if isinstance(error, NotFound) or error.status_code == 400:
                    return None
                raise
        return EngineImage(
            id=inspected["Id"],
            size=inspected["Size"],
            platform=Platform.of(inspected.get("Architecture") or platform or self.platform),
            layers=tuple((inspected.get("RootFS") or {}).get("Layers") or ()),
            config=inspected.get("Config") or {},
            tags=tuple(inspected.get("RepoTags") or ()),
            digests=tuple(inspected.get("RepoDigests") or ()),
            is_built_here=bool(inspected.get("Parent")),
        )

    def list_parents(self) -> dict[str, tuple[str, bool]]:
        """Map each image's short ID to its parent's, and to whether the image has a tag."""
        return {
            image["Id"][7:19]: (
                image.get("ParentId", "")[7:19],
                any(tag != "<none>:<none>" for tag in image.get("RepoTags") or ()),
            )
            for image in self._list_images(all=True)
        }

    def tag(self, image: str, repository: str, tag: str) -> None:
        with self.translating_errors():
            self.api.tag(image, repository, tag, force=True)

    def remove(self, name: str) -> bool:
        """Remove a tag or an image, but never by force: an image that is in use is kept."""
        with self.translating_errors():
            try:
                self.api.remove_image(name, noprune=True)
            except APIError as error:
                if error.status_code in (404, 409):
                    return False
                raise
        return True


Connect = Callable[[], Engine]  # for a step that may not need an engine at all
