"""Short-lived containers. Each is labelled with its owner, and removed whatever happens."""

import tarfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Literal, cast

from docker.errors import APIError
from docker.types import DeviceRequest
from docker.utils import decode_json_header

from imgbuild.engine.client import Engine
from imgbuild.errors import ImgbuildError, Unavailable
from imgbuild.model import Platform
from imgbuild.support import cancel
from imgbuild.support.limits import deadline, timeout

GpuWay = Literal["gpus", "cdi", "nothing"]
CDI_DEVICE = "nvidia.com/gpu=all"
SHM_SIZE = "8g"  # a limit, not a reservation; Docker's 64 MB kills a data loader's workers
RUN_LABEL, FOLDER_LABEL = "imgbuild.run", "imgbuild.folder"
EMULATION_SLOWDOWN = 5  # deadlines are this much longer
_MAX_SCRIPT, _FOLDER_BIT = 1 << 20, 1 << 31
RUN_ID = uuid.uuid4().hex

_REQUESTS = {
    "gpus": DeviceRequest(count=-1, capabilities=[["gpu"]]),
    "cdi": DeviceRequest(driver="cdi", device_ids=[CDI_DEVICE]),
    "nothing": DeviceRequest(driver="cdi", device_ids=["imgbuild.invalid/gpu=all"]),
}


@dataclass(frozen=True)
class GpuRequest:
    way: GpuWay
    groups: tuple[str, ...] = ()  # that own the devices, and that the container's user joins


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if it was stopped at the deadline
    out: str
    err: str
    seconds: int = 0  # its deadline
    started: bool = True  # if not, `err` is the engine's refusal
    probe_status: int | None = None  # in a start, of the last readiness probe that has ended
    probe_output: str = ""
    help_status: int | None = None  # after a start's usage error, of the same command with --help


class Running:
    """A container that has been started, and may still be running."""

    def __init__(self, engine: Engine, container: str) -> None:
        self.engine, self.container = engine, container
        self.refusal: str | None = None  # why the engine could not start it
        with engine.translating_errors():
            try:
                engine.api.start(container)
            except APIError as error:
                if "no space left" in str(error.explanation):
                    raise
                self.refusal = str(error.explanation)

    def status(self) -> int | None:
        """Return the exit status, or None while the container runs."""
        with self.engine.translating_errors():
            state = self.engine.api.inspect_container(self.container)["State"]
        return None if state["Running"] else int(state["ExitCode"])

    def cpu_seconds(self) -> float:
        """Return the CPU time that the container has used, or 0 if the engine cannot tell."""
        api, stats = self.engine.api, {}
        with self.engine.translating_errors(), suppress(APIError, ValueError):
            url = api._url("/containers/{0}/stats", self.container)
            stats = api._result(api._get(url, params={"stream": 0, "one-shot": 1}), json=True)
        return float(stats.get("cpu_stats", {}).get("cpu_usage", {}).get("total_usage", 0)) / 1e9

    def output(self) -> str:
        """Return what the container has printed, with standard error last."""
        with self.engine.translating_errors():
            streams = [
                self.engine.api.logs(self.container, stdout=is_out, stderr=not is_out, tail=2000)
                for is_out in (True, False)
            ]
        return "\n".join(each.decode(errors="replace").rstrip() for each in streams).strip()

    def execute(self, command: Sequence[str]) -> tuple[int, str] | None:
        """Run a command in the container, and return its exit status and its output.

        Return None if the container has ended. This blocks, so it opens a connection of its own.
        """
        engine = self.engine.reconnect()
        with engine.translating_errors(), suppress(APIError):
            execution = engine.api.exec_create(self.container, list(command))["Id"]
            output = engine.api.exec_start(execution).decode(errors="replace")
            status = engine.api.exec_inspect(execution)["ExitCode"]
            return None if status is None else (status, output)
        return None


class Containers:
    def __init__(self, engine: Engine, folder: str = "", platform: Platform | None = None) -> None:
        self.engine = engine
        self.is_emulated = platform is not None and platform != engine.platform
        self.slowdown = EMULATION_SLOWDOWN if self.is_emulated else 1
        self._platform = {"platform": platform} if self.is_emulated else {}
        self._labels = {RUN_LABEL: RUN_ID, FOLDER_LABEL: folder}

    @contextmanager
    def created(
        self, image: str, command: Sequence[str], as_user_would: bool = False, **options: Any
    ) -> Iterator[str]:
        """Create a container, and remove it afterwards.

        The command replaces the entrypoint, unless `as_user_would`.
        """
        cancel.checkpoint()
        api = self.engine.api
        with self.engine.translating_errors():
            container = api.create_container(
                image,
                entrypoint=None if as_user_would else list(command),
                command=(list(command) or None) if as_user_would else [],
                labels=self._labels,
                use_config_proxy=False,
                healthcheck={"test": ["NONE"]},
                **self._platform | options,
            )["Id"]
        try:
            yield container
        finally:
            _remove(self.engine, container)

    def run(self, image: str, command: Sequence[str], **options: Any) -> Outcome:
        with self.finished(image, command, **options) as (_, outcome):
            return outcome

    @contextmanager
    def finished(
        self, image: str, command: Sequence[str], **access: Any
    ) -> Iterator[tuple[str, Outcome]]:
        """Run a container to its end, and give it with its outcome, so that its files can be read.

        By default it has no network and no GPU. `_options` lists what `access` may change.
        """
        with self.created(image, command, **self._options(**access)) as container:
            yield container, self._start_and_wait(container)

    @contextmanager
    def started(
        self,
        image: str,
        env: Mapping[str, str],
        tar: bytes = b"",
        command: Sequence[str] = (),
        **access: Any,
    ) -> Iterator[Running]:
        """Start a command, or else the image's own entrypoint and command, and leave it running.

        The files of `tar` are added to the container first. `access` is as for `finished`.
        """
        with self.created(image, command, not command, **self._options(env, **access)) as made:
            if tar:
                with self.engine.translating_errors():
                    self.engine.api.put_archive(made, "/", tar)
            yield Running(self.engine, made)

    def _options(
        self,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        read_only: bool = False,
        network: str | None = "none",
        gpus: GpuRequest | None = None,
    ) -> dict[str, Any]:
        host = self.engine.api.create_host_config(
            network_mode=network,
            read_only=read_only,
            shm_size=SHM_SIZE,
            tmpfs={"/tmp": "exec"} if read_only else None,
            device_requests=[_REQUESTS[gpus.way]] if gpus else None,
            group_add=list(gpus.groups) if gpus else None,
            log_config={"type": "json-file"},
        )
        # Where nvidia is the default runtime, the image's own variable would ask for GPUs.
        env = {**({} if gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}), **(env or {})}
        return {"environment": env, "user": user, "host_config": host}

    def _start_and_wait(self, container: str) -> Outcome:
        api = self.engine.api
        with self.engine.translating_errors():
            try:
                api.start(container)
            except APIError as error:
                refusal = str(error.explanation)
                if "no space left" in refusal:
                    raise
                return Outcome(125, "", refusal, started=False)  # a refused start is a result
            status = self._wait(container)
            out, err = (
                api.logs(container, stdout=is_out, stderr=not is_out, tail=20000)
                for is_out in (True, False)
            )
        texts = out.decode(errors="replace"), err.decode(errors="replace")
        return Outcome(status, *texts, timeout("TEST", self.slowdown))

    def _wait(self, container: str) -> int | None:
        def kill() -> None:
            self.engine.reconnect().api.kill(container)

        seconds = timeout("TEST", self.slowdown) + timeout("SILENCE")
        with deadline("TEST", kill, self.slowdown) as expired, cancel.stopped_by(kill):
            result = self.engine.api.wait(container, timeout=seconds)
        return None if expired.is_set() else int(result["StatusCode"])

    def stat_folders(self, image: str, paths: Sequence[str]) -> list[tarfile.TarInfo]:
        """Return the owners and permissions of those of these folders that an image has."""
        if not paths:
            return []
        with self.created(image, ["/never-started"]) as container:
            return [found for path in paths if (found := self._stat_folder(container, path))]

    def _stat_folder(self, container: str, path: str) -> tarfile.TarInfo | None:
        with (
            suppress(Unavailable),
            self.open_tar(container, path) as stream,
            tarfile.open(fileobj=stream, mode="r|") as tar,
        ):
            member = next(iter(tar))
            member.name = path
            return member
        return None

    def read_head(self, container: str, path: str) -> bytes | None:
        """Return the first bytes of a container's file, following links, or None if it has none.

        A large file gives no bytes. The engine locks a container until it has sent the whole of a
        file, and a proxy in between may not pass on that the rest is unwanted.
        """
        api = self.engine.api
        with self.engine.translating_errors():
            url = api._url("/containers/{0}/archive", container)
            reply = api.head(url, params={"path": path}, timeout=api.timeout)
        if not reply.ok:  # engines answer 404, or 500 where a folder on the way is a file
            return None
        about = decode_json_header(reply.headers["X-Docker-Container-Path-Stat"])
        if about["linkTarget"] not in ("", path):
            return self.read_head(container, about["linkTarget"])
        if about["size"] > _MAX_SCRIPT or about["mode"] & _FOLDER_BIT:
            return None if about["mode"] & _FOLDER_BIT else b""
        with self.open_file(container, path) as file:
            return file.read()[:1024] if file else None

    @contextmanager
    def open_file(self, container: str, path: str) -> Iterator[IO[bytes] | None]:
        with (
            self.open_tar(container, path) as stream,
            tarfile.open(fileobj=stream, mode="r|") as tar,
        ):
            yield tar.extractfile(next(iter(tar)))

    @contextmanager
    def open_tar(self, container: str, path: str | None = None) -> Iterator[IO[bytes]]:
        """Give a tar stream of one path in a container, or of the whole container."""
        api = self.engine.api
        with self.engine.translating_errors():
            api.get_archive(container, path) if path else api.export(container)
            with self.engine.streaming() as reply:
                yield cast(IO[bytes], reply.raw)


def _remove(engine: Engine, container: str) -> None:
    """Remove a container over a new connection, which gives up soon if the engine is frozen."""
    with suppress(ImgbuildError):
        engine = engine.reconnect()
        with engine.translating_errors():
            engine.api.remove_container(container, force=True, v=True)


def remove_containers(engine: Engine, label: str, value: str) -> None:
    """Remove the containers of one run, or those that a killed run left in one folder."""
    with engine.translating_errors():
        containers = engine.api.containers(all=True, filters={"label": f"{label}={value}"})
    for container in containers:
        _remove(engine, container["Id"])
