"""Judging a start: the image's own program was started as it ships."""

import json
import re
from dataclasses import replace

from imgbuild.diagnose.start_errors import Ending, Excuse, find_hidden_failure, read_ending
from imgbuild.diagnose.tracebacks import CRASHES
from imgbuild.engine.containers import Outcome
from imgbuild.model import Cell, Finding, TestResult
from imgbuild.testing.runner import TestCommand

CANNOT_RUN = (126, 127)  # a shell's exit statuses for a program that it cannot run
_JOB = re.compile(r"\n?^imgbuild-background-job: (\{.*\})$", re.M)  # from start_watcher.py.txt
_DIED = re.compile(r"^Traceback \(most|can't open file|No module named|^Node\.js v|^panic: ", re.M)
_LACKS: dict[Excuse, str] = {
    "network": "a network or a service",
    "variable": "an environment variable",
    "volume": "a file under a volume",
    "display": "a display",
    "gpu": "a GPU",
    "arguments": "arguments",
}
_HOW_TO_GIVE = (
    "If it needs arguments or variables, give them as `start_test: {args: [...], env: {...}}`. "
    "If it cannot start without what is mounted at run time, set `start_test: false`."
)


def find_ending(cell: Cell, outcome: Outcome) -> Ending | None:
    """Return the error that ended the program, or None if the program runs or has succeeded."""
    output = _JOB.sub("", outcome.out).rstrip()
    if not outcome.started:
        return Ending(outcome.err)
    if outcome.status is None or (outcome.status == 0 and not find_hidden_failure(output)):
        return None
    return read_ending(outcome.status, output, cell.config.volumes)


def _list_dead_jobs(cell: Cell, outcome: Outcome) -> list[Ending]:
    """Return the background jobs that died of a crash, an uncaught exception or a missing file."""
    endings, since = [], 0
    for match in _JOB.finditer(outcome.out):
        job = json.loads(match[1])
        output = job["log"] or outcome.out[since : match.start()]
        since, status = match.end(), job["status"]
        if (
            status - 128 in CRASHES
            or status in CANNOT_RUN
            or (status < 128 and _DIED.search(output))
        ):
            ending = read_ending(status, output, cell.config.volumes)
            line = f"the background job `{job['command']}` died: {ending.line}"
            endings.append(replace(ending, line=line))
    return endings


def judge_start(
    cell: Cell, command: TestCommand, outcome: Outcome
) -> tuple[TestResult, Finding | None]:
    test = TestResult("start", "cpu", "passed", cell.requirements.framework, kind="start")
    allowed = set(_LACKS)
    if command.needs_gpu or cell.targets.cpu:
        allowed.remove("gpu")
    if outcome.help_status not in (None, 0):
        allowed.remove("arguments")
    endings = [*_list_dead_jobs(cell, outcome), *filter(None, [find_ending(cell, outcome)])]
    fault = next((each.line for each in endings if not each.excuses & allowed), None)
    if fault is None and not endings and command.probe and outcome.probe_status != 0:
        return _fail(cell, test, "is never ready", _describe_probe(command, outcome))
    if fault is not None:
        return _fail(cell, test, "does not start", fault)
    if endings:
        lacking = _LACKS[min(endings[0].excuses & allowed)]
        message = f"the start of {cell.id} was not tested to its end: it needs {lacking}"
        evidence = endings[0].line[:400]
        note = Finding("harmless", "info", message, f"Nothing. {_HOW_TO_GIVE}", (evidence,))
        return replace(test, status="skipped", detail=evidence), note
    running = f"still running after {outcome.seconds} s" if outcome.status is None else None
    ready = "ready" if cell.config.ready else "healthy"
    return replace(test, detail=ready if command.probe else running), None


def _describe_probe(command: TestCommand, outcome: Outcome) -> str:
    probe = f"`{' '.join(command.probe)}`"
    if outcome.status == 0:
        return f"the program ended before {probe} succeeded"
    last = f": {outcome.probe_output.strip()}" if outcome.probe_output.strip() else ""
    if outcome.probe_status in CANNOT_RUN:
        return f"{probe} cannot be run{last}"
    return f"{probe} did not succeed in {outcome.seconds} s (IMGBUILD_START_TIMEOUT){last}"


def _fail(cell: Cell, test: TestResult, problem: str, evidence: str) -> tuple[TestResult, Finding]:
    finding = Finding(
        cause="start-failed",
        severity="error",
        message=f"{cell.id} {problem}",
        evidence=(evidence[:400],),
        fix="Correct that error, or add what it lacks under `packages`, `apt` or `copy` and let "
        "`user` read it.",
        dockerfile_fix="Correct that error, or add what it lacks to {dockerfile}.",
    )
    return replace(test, status="failed", detail=evidence[:400]), finding.with_advice(_HOW_TO_GIVE)
