"""Running test commands on a Docker or Podman engine."""

import time
from functools import cached_property

from imgbuild.engine.containers import Containers, Outcome, Running
from imgbuild.engine.gpus import GpuOffer, find_gpu_offer
from imgbuild.support import cancel
from imgbuild.support.limits import timeout
from imgbuild.testing.runner import TestCommand
from imgbuild.testing.start_test import CANNOT_RUN

_MOST_STRETCH = 15  # how many times as long a program may get on a busy machine
_IDLE_SHARE = 0.05  # of a core. A program that uses less is waiting, and has started.


class DockerRunner:
    def __init__(self, containers: Containers, image: str, network: str | None) -> None:
        self.containers, self.image, self.network = containers, image, network
        self.slowdown = containers.slowdown

    @cached_property
    def _offer(self) -> GpuOffer:
        return find_gpu_offer(self.containers, self.image)

    def find_gpus(self) -> GpuOffer:
        return self._offer

    def run(self, command: TestCommand) -> Outcome:
        if command.kind == "start":
            return self._start(command)
        return self.containers.run(
            self.image,
            command.argv,
            env=command.env,
            user=command.user,
            read_only=bool(command.user),
            network=self.network if command.has_network else "none",
            gpus=self._offer.request if command.needs_gpu else None,
        )

    def _start(self, command: TestCommand) -> Outcome:
        seconds = timeout("START", self.slowdown)
        with self.containers.started(self.image, env=command.env) as program:
            probe_status = _watch(program, command.probe, seconds)
            status, output = program.status(), program.output()
        refusal = program.refusal or ""
        return Outcome(status, output, refusal, seconds, not refusal, probe_status)


def _watch(program: Running, healthcheck: tuple[str, ...], seconds: int) -> int | None:
    """Wait until it ends, is healthy or has had its time. Return the last healthcheck's status."""
    began, health, probe = time.monotonic(), None, None
    while program.status() is None and not _has_had(program, seconds, time.monotonic() - began):
        if probe and (ended := program.status_of(probe)) is not None:
            health, probe = ended, None
            if health == 0 or (health in CANNOT_RUN and program.status() is None):
                return health
        elif healthcheck and not probe:
            probe = program.execute(healthcheck)
        time.sleep(0.25)
        cancel.checkpoint()
    return None if health in CANNOT_RUN else health


def _has_had(program: Running, seconds: int, elapsed: float) -> bool:
    """Say whether a program has had its time. On a busy machine, CPU time is what counts."""
    if not seconds <= elapsed < _MOST_STRETCH * seconds:
        return elapsed >= seconds
    before = program.cpu_seconds()
    time.sleep(1)
    return before >= seconds or program.cpu_seconds() - before < _IDLE_SHARE
