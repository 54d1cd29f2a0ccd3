"""The start test: the image's own program is started as it ships, with no network."""

import time
from collections.abc import Callable

from imgbuild.diagnose.startup import fault_in_image
from imgbuild.engine.containers import Containers, Running
from imgbuild.model import Cell, Finding, ImageConfig, Status, TestResult
from imgbuild.support import cancel
from imgbuild.support.text import clean

SECONDS = 20
_CANNOT_RUN = (126, 127)


def is_wanted(config: ImageConfig) -> bool:
    return bool(config.entrypoint or config.command) and config.start_test


def run(
    containers: Containers, cell: Cell, image: str, log: Callable[[str], object]
) -> tuple[TestResult, Finding | None]:
    healthcheck, seconds = cell.config.healthcheck, SECONDS * containers.slowdown
    with containers.started(image, env={"IMGBUILD_DEVICE": "auto"}) as program:
        health = _watch(program, healthcheck, seconds)
        status, output = program.status(), program.output()
    log(f"$ {' '.join((*cell.config.entrypoint, *cell.config.command))}\n{output}")
    last = clean(output).strip().rpartition("\n")[2][:300]
    fault = None
    if program.refusal:
        fault = program.refusal
    elif health in _CANNOT_RUN:
        fault = f"its healthcheck cannot be run: {' '.join(healthcheck)} gave status {health}"
    elif status or (status is None and health):  # a supervisor outlives a worker that cannot start
        fault = fault_in_image(status, output)
    elif status == 0 and "Traceback (most recent" in output:  # a pipe hides a program's status
        fault = fault_in_image(None, output) if fault_in_image(None, last) else None

    finding = None
    detail = f"exit status {status}: {last}" if status else None
    if status is None:
        detail = "healthy" if health == 0 else f"still running after {seconds} s"
    if fault:
        detail = fault[:400]
        finding = Finding(
            cause="start-failed",
            severity="error",
            message=f"{cell.id} does not start",
            evidence=(detail,),
            fix="Add what it lacks under `packages`, `apt` or `copy`, and let `user` read it. If "
            "that is only mounted at run time, set `start_test: false`.",
        )
    elif status:
        finding = Finding(
            cause="harmless",
            severity="info",
            message=f"{cell.id} started, and then ended for no cause that lies in the image",
            evidence=(str(detail),),
            fix="Nothing, if it needs arguments, data or a network.",
        )
    verdict: Status = "failed" if fault else "passed"
    return TestResult("start", "cpu", verdict, cell.requirements.framework, detail=detail), finding


def _watch(program: Running, healthcheck: tuple[str, ...], seconds: int) -> int | None:
    """Wait until it ends, is healthy or has had its time. Return the last healthcheck's status."""
    deadline, health, probe = time.monotonic() + seconds, None, None
    while program.status() is None and time.monotonic() < deadline:
        if probe and (ended := program.status_of(probe)) is not None:
            health, probe = ended, None
            if health == 0 or (health in _CANNOT_RUN and program.status() is None):
                return health
        elif healthcheck and not probe:
            probe = program.execute(["/bin/sh", "-c", 'exec "$@"', "sh", *healthcheck])
        time.sleep(0.25)
        cancel.checkpoint()
    return None if health in _CANNOT_RUN else health
