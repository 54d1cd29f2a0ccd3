"""The start test: the image's own program is started as it ships, with no network."""

import time
from collections.abc import Callable

from imgbuild.diagnose.startup import fault_of_start
from imgbuild.engine.containers import Containers, Running
from imgbuild.model import Cell, Finding, ImageConfig, Status, TestResult
from imgbuild.support import cancel
from imgbuild.support.limits import timeout
from imgbuild.support.text import clean

_MOST_STRETCH = 15  # how many times as long a program may get on a busy machine
_IDLE_SHARE = 0.05  # of a core. A program that uses less is waiting, and has started.
_CANNOT_RUN = (126, 127)


def is_wanted(config: ImageConfig) -> bool:
    return bool(config.entrypoint or config.command) and config.start_test


def run(
    containers: Containers, cell: Cell, image: str, log: Callable[[str], object]
) -> tuple[TestResult, Finding | None]:
    healthcheck, seconds = cell.config.healthcheck, timeout("START", containers.slowdown)
    with containers.started(image, env={"IMGBUILD_DEVICE": "auto"}) as program:
        # Through a shell, a missing program has its usual status. A Dockerfile's may have none.
        shell = (
            () if cell.is_as_written or not healthcheck else ("/bin/sh", "-c", 'exec "$@"', "sh")
        )
        health = _watch(program, (*shell, *healthcheck), seconds)
        status, output = program.status(), program.output()
    log(f"$ {' '.join((*cell.config.entrypoint, *cell.config.command))}\n{output}")
    last = clean(output).strip().rpartition("\n")[2][:300]
    fault = None
    if program.refusal:
        fault = program.refusal
    elif health in _CANNOT_RUN:
        fault = f"its healthcheck cannot be run: {' '.join(healthcheck)} gave status {health}"
    elif status is not None or health:  # a supervisor outlives a worker that cannot start
        fault = fault_of_start(status, output)

    finding = None
    detail = f"exit status {status}: {last}" if status else None
    if status is None:
        detail = "healthy" if health == 0 else f"still running after {seconds} s"
        detail += ", and not healthy" if healthcheck and health != 0 else ""
    if fault:
        detail = fault[:400]
        where = "under `packages`, `apt` or `copy` and let `user` read it"
        where = f"to {cell.config.dockerfile}" if cell.is_as_written else where
        finding = Finding(
            cause="start-failed",
            severity="error",
            message=f"{cell.id} does not start",
            evidence=(detail,),
            fix=f"Correct that error, or add what it lacks {where}. If that is mounted at run "
            "time, set `start_test: false`.",
        )
    elif status:
        finding = Finding(
            cause="harmless",
            severity="info",
            message=f"{cell.id} started, and then ended for no cause that lies in the image",
            evidence=(str(detail),),
            fix="Nothing, if it needs arguments, data or a network.",
        )
    has_started = status == 0 or (status is None and (not healthcheck or health == 0))
    verdict: Status = "failed" if fault else "passed" if has_started else "skipped"
    return TestResult("start", "cpu", verdict, cell.requirements.framework, detail=detail), finding


def _watch(program: Running, healthcheck: tuple[str, ...], seconds: int) -> int | None:
    """Wait until it ends, is healthy or has had its time. Return the last healthcheck's status."""
    began, health, probe = time.monotonic(), None, None
    while program.status() is None and not _has_had(program, seconds, time.monotonic() - began):
        if probe and (ended := program.status_of(probe)) is not None:
            health, probe = ended, None
            if health == 0 or (health in _CANNOT_RUN and program.status() is None):
                return health
        elif healthcheck and not probe:
            probe = program.execute(healthcheck)
        time.sleep(0.25)
        cancel.checkpoint()
    return None if health in _CANNOT_RUN else health


def _has_had(program: Running, seconds: int, elapsed: float) -> bool:
    """Whether a program has had its time. On a busy machine, one that computes gets it in full."""
    if not seconds <= elapsed < _MOST_STRETCH * seconds:
        return elapsed >= seconds
    before = program.cpu_seconds()
    time.sleep(1)
    return before >= seconds or program.cpu_seconds() - before < _IDLE_SHARE
