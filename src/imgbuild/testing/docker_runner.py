"""Running test commands on a Docker or Podman engine."""

import io
import tarfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from imgbuild.engine.containers import Containers, Outcome, Running
from imgbuild.engine.gpus import GpuOffer, find_gpu_offer
from imgbuild.errors import Unavailable
from imgbuild.model import Platform
from imgbuild.support import cancel
from imgbuild.testing import http_probe
from imgbuild.testing.runner import TestCommand
from imgbuild.testing.start_test import CANNOT_RUN

_MOST_STRETCH = 15  # how many times as long a program may get on a busy machine
_IDLE_SHARE = 0.05  # of a core. A program that uses less is waiting, and has started.
_gpus = threading.Lock()  # cells take turns, since one test may need all of a GPU's memory
_host_ports = threading.Lock()  # on the host's network, one cell's probe could reach another's


class DockerRunner:
    def __init__(
        self, containers: Containers, image: str, platform: Platform, network: str | None
    ) -> None:
        self.containers, self.image, self.network = containers, image, network
        self.platform, self.slowdown = platform, containers.slowdown

    @cached_property
    def _offer(self) -> GpuOffer:
        return find_gpu_offer(self.containers, self.image)

    def find_gpus(self) -> GpuOffer:
        return self._offer

    def run(self, command: TestCommand) -> Outcome:
        access = {
            "env": command.env,
            "user": command.user,
            "read_only": bool(command.user),
            "network": self.network if command.has_network else "none",
            "gpus": self._offer.request if command.needs_gpu else None,
        }
        with ExitStack() as turns:
            if command.needs_gpu:
                turns.enter_context(_gpus)
            if command.kind != "start":
                return self.containers.run(self.image, command.argv, **access)
            if command.probe and access["network"] == "host":
                turns.enter_context(_host_ports)
                self._refuse_busy_port(command)
            return self._start(command, access)

    def _pack_probe(self, command: TestCommand) -> bytes:
        if not command.probe_url:
            return b""
        program, packed = http_probe.make_probe(command.probe_url, self.platform), io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            member = tarfile.TarInfo(http_probe.PATH[1:])
            member.size, member.mode = len(program), 0o755
            archive.addfile(member, io.BytesIO(program))
        return packed.getvalue()

    def _refuse_busy_port(self, command: TestCommand) -> None:
        """Refuse to test a start whose address is answered before the program has started."""
        if not command.probe_url:
            return
        tar = self._pack_probe(command)
        with self.containers.started(
            self.image, {}, tar, [http_probe.PATH], network="host"
        ) as probe:
            while (status := probe.status()) is None:
                time.sleep(0.05)
        if status:
            message = f"another program on the host's network answers at {command.probe_url}"
            raise Unavailable(message, "Stop that program, or leave out `--network host`.")

    def _start(self, command: TestCommand, access: dict[str, Any]) -> Outcome:
        argv, tar = (*command.watcher, *command.argv), self._pack_probe(command)
        with (
            ThreadPoolExecutor(1) as pool,  # a probe that hangs ends with its container
            self.containers.started(self.image, tar=tar, command=argv, **access) as program,
        ):
            probe_status, probe_output = _watch(program, command, pool)
            status, output = program.status(), program.output()
        refusal = program.refusal or ""
        return Outcome(
            status, output, refusal, command.seconds, not refusal, probe_status, probe_output
        )


def _probe(program: Running, command: TestCommand) -> tuple[int, str] | None:
    """Run the readiness probe once. Return its exit status and output."""
    if not command.probe_url:
        return program.execute(command.probe)
    if not (ended := program.execute([http_probe.PATH])):
        return None
    answer = f"the server answers with HTTP {chr(ended[0])}xx" if ended[0] else "no server answers"
    return int(ended[0] not in http_probe.READY_STATUSES), answer


def _watch(
    program: Running, command: TestCommand, pool: ThreadPoolExecutor
) -> tuple[int | None, str]:
    """Wait until the program ends, is ready or has had its time. Return the last probe's result."""
    began = time.monotonic()
    last: tuple[int | None, str] = (None, "")
    probe: Future[tuple[int, str] | None] | None = None
    while program.status() is None and not _has_had(
        program, command.seconds, time.monotonic() - began
    ):
        if probe and probe.done():
            ended, probe = probe.result(), None
            # A probe also fails because its container has just ended.
            if ended and (ended[0] == 0 or program.status() is None):
                if ended[0] in (0, *CANNOT_RUN):
                    return ended
                last = ended
        elif command.probe and not probe:
            probe = pool.submit(_probe, program, command)
        time.sleep(0.25)
        cancel.checkpoint()
    return last


def _has_had(program: Running, seconds: int, elapsed: float) -> bool:
    """Say whether a program has had its time. On a busy machine, CPU time is what counts."""
    if not seconds <= elapsed < _MOST_STRETCH * seconds:
        return elapsed >= seconds
    before = program.cpu_seconds()
    time.sleep(1)
    return before >= seconds or program.cpu_seconds() - before < _IDLE_SHARE
