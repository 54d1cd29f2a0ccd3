"""Judging a start: the image's own program was started as it ships."""

from imgbuild.diagnose.startup import fault_of_start
from imgbuild.engine.containers import Outcome
from imgbuild.model import Cell, Finding, Status, TestResult
from imgbuild.support.text import clean

CANNOT_RUN = (126, 127)  # a shell's exit statuses for a program that it cannot run


def judge_start(cell: Cell, outcome: Outcome) -> tuple[TestResult, Finding | None]:
    healthcheck, health, status = cell.config.healthcheck, outcome.probe_status, outcome.status
    last = clean(outcome.out).strip().rpartition("\n")[2][:300]
    fault = None
    if not outcome.started:
        fault = outcome.err
    elif health in CANNOT_RUN:
        fault = f"its healthcheck cannot be run: {' '.join(healthcheck)} gave status {health}"
    elif status is not None or health:  # a supervisor outlives a worker that cannot start
        fault = fault_of_start(status, outcome.out)
    finding = None
    detail = f"exit status {status}: {last}" if status else None
    if status is None:
        detail = "healthy" if health == 0 else f"still running after {outcome.seconds} s"
        detail += ", and not healthy" if healthcheck and health != 0 else ""
    if fault:
        detail = fault[:400]
        finding = Finding(
            cause="start-failed",
            severity="error",
            message=f"{cell.id} does not start",
            evidence=(detail,),
            fix="Correct that error, or add what it lacks under `packages`, `apt` or `copy` and "
            "let `user` read it.",
            dockerfile_fix="Correct that error, or add what it lacks to {dockerfile}.",
        ).with_advice("If that is mounted at run time, set `start_test: false`.")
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
    framework = cell.requirements.framework
    return TestResult("start", "cpu", verdict, framework, detail=detail, kind="start"), finding
