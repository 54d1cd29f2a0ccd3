"""Short-lived containers. Each is labelled with its owner, and removed whatever happens."""

import tarfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Literal, cast

from docker.errors import APIError
from docker.types import DeviceRequest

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


class Running:
    def __init__(self, engine: Engine, container: str) -> None:
        self.engine, self.container = engine, container
        self.refusal: str | None = None  # why the engine could not start it
        with engine.calling():
            try:
                engine.api.start(container)
            except APIError as error:
                if "no space left" in str(error.explanation):
                    raise
                self.refusal = str(error.explanation)

    def status(self) -> int | None:
        """None while it runs."""
        with self.engine.calling():
            state = self.engine.api.inspect_container(self.container)["State"]
        return None if state["Running"] else int(state["ExitCode"])

    def cpu_seconds(self) -> float:
        """The CPU time that it has used, or 0 where the engine cannot count that."""
        api, stats = self.engine.api, {}
        with self.engine.calling(), suppress(APIError, ValueError):
            url = api._url("/containers/{0}/stats", self.container)
            stats = api._result(api._get(url, params={"stream": 0, "one-shot": 1}), json=True)
        return float(stats.get("cpu_stats", {}).get("cpu_usage", {}).get("total_usage", 0)) / 1e9

    def output(self) -> str:
        """Standard error comes last, where the reason for an exit is looked for."""
        with self.engine.calling():
            streams = [
                self.engine.api.logs(self.container, stdout=is_out, stderr=not is_out, tail=2000)
                for is_out in (True, False)
            ]
        return "\n".join(each.decode(errors="replace").rstrip() for each in streams).strip()

    def execute(self, command: Sequence[str]) -> str | None:
        """Start a command in it, for `status_of`. None if the container has just ended."""
        with self.engine.calling(), suppress(APIError):
            started: str = self.engine.api.exec_create(self.container, list(command))["Id"]
            self.engine.api.exec_start(started, detach=True)
            return started
        return None

    def status_of(self, execution: str) -> int | None:
        with self.engine.calling(), suppress(APIError):
            state = self.engine.api.exec_inspect(execution)
            return None if state["Running"] else state["ExitCode"]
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
        """The command replaces the entrypoint, unless it is run `as_user_would`."""
        cancel.checkpoint()
        api = self.engine.api
        with self.engine.calling():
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
            _remove(container)

    def run(self, image: str, command: Sequence[str], **options: Any) -> Outcome:
        with self.finished(image, command, **options) as (_, outcome):
            return outcome

    @contextmanager
    def finished(
        self,
        image: str,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        read_only: bool = False,
        network: str | None = "none",
        gpus: GpuRequest | None = None,
        as_user_would: bool = False,
    ) -> Iterator[tuple[str, Outcome]]:
        """A container that has run to its end, and whose files can still be read."""
        api = self.engine.api
        host = api.create_host_config(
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
        options = {"environment": env, "user": user, "host_config": host}
        with self.created(image, command, as_user_would, **options) as container:
            yield container, self._outcome(container)

    @contextmanager
    def started(self, image: str, env: Mapping[str, str], tar: bytes = b"") -> Iterator[Running]:
        """Start the image's own entrypoint and command, with no network and no GPU.

        The files of `tar` are added to the container first.
        """
        host = self.engine.api.create_host_config(
            network_mode="none", shm_size=SHM_SIZE, log_config={"type": "json-file"}
        )
        env = {"NVIDIA_VISIBLE_DEVICES": "void", **env}
        with self.created(image, [], as_user_would=True, environment=env, host_config=host) as made:
            if tar:
                with self.engine.calling():
                    self.engine.api.put_archive(made, "/", tar)
            yield Running(self.engine, made)

    def _outcome(self, container: str) -> Outcome:
        api = self.engine.api
        with self.engine.calling():
            try:
                api.start(container)
            except APIError as error:
                said = str(error.explanation)
                if "no space left" in said:
                    raise
                return Outcome(125, "", said, started=False)  # a refused start is a result
            status = self._wait(container)
            out, err = (
                api.logs(container, stdout=is_out, stderr=not is_out, tail=20000)
                for is_out in (True, False)
            )
        texts = out.decode(errors="replace"), err.decode(errors="replace")
        return Outcome(status, *texts, timeout("TEST", self.slowdown))

    def _wait(self, container: str) -> int | None:
        def kill() -> None:
            Engine().api.kill(container)

        seconds = timeout("TEST", self.slowdown) + timeout("SILENCE")
        with deadline("TEST", kill, self.slowdown) as expired, cancel.stopped_by(kill):
            result = self.engine.api.wait(container, timeout=seconds)
        return None if expired.is_set() else int(result["StatusCode"])

    def folder(self, container: str, path: str) -> tarfile.TarInfo | None:
        """Return the owner and permissions of a container's folder, or None if it has none."""
        with (
            suppress(Unavailable),
            self.files(container, path) as stream,
            tarfile.open(fileobj=stream, mode="r|") as tar,
        ):
            found = next(iter(tar))
            found.name = path
            return found
        return None

    def head(self, container: str, path: str) -> bytes | None:
        """The first bytes of a container's file, behind any links. None if there is none."""
        with self.engine.calling():
            try:
                about = self.engine.api.get_archive(container, path)[1]
            except APIError:  # engines answer 404, or 500 where a folder on the way is a file
                return None
            with (
                self.engine.streaming() as reply,
                tarfile.open(fileobj=reply.raw, mode="r|") as tar,
            ):
                member = next(iter(tar))
                if not member.issym():
                    file = tar.extractfile(member)
                    return file.read(1024) if file else None
        return self.head(container, about["linkTarget"]) if about["linkTarget"] != path else None

    @contextmanager
    def file(self, container: str, path: str) -> Iterator[IO[bytes] | None]:
        with self.files(container, path) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            yield tar.extractfile(next(iter(tar)))

    @contextmanager
    def files(self, container: str, path: str | None = None) -> Iterator[IO[bytes]]:
        """A tar stream of one path in a container, or of all of it."""
        api = self.engine.api
        with self.engine.calling():
            api.get_archive(container, path) if path else api.export(container)
            with self.engine.streaming() as reply:
                yield cast(IO[bytes], reply.raw)


def _remove(container: str) -> None:
    """This uses a new connection with a short deadline, since the engine may be frozen."""
    with suppress(ImgbuildError):
        engine = Engine()
        with engine.calling():
            engine.api.remove_container(container, force=True, v=True)


def sweep(label: str, value: str) -> None:
    """Remove the containers of one run, or those that a killed run left in one folder."""
    engine = Engine()
    with engine.calling():
        found = engine.api.containers(all=True, filters={"label": f"{label}={value}"})
    for container in found:
        _remove(container["Id"])
