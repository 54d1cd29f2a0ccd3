"""Writing a build's events to its log and progress, and turning its failure into a finding."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from imgbuild.build.events import (
    BuildError,
    Event,
    Listener,
    Output,
    StepsRan,
    StepStarted,
)
from imgbuild.diagnose.logs import explain_text
from imgbuild.engine.client import Engine
from imgbuild.errors import Unavailable
from imgbuild.fetch.download import INDEX_FIX
from imgbuild.model import Cell, Finding
from imgbuild.support.meters import Detail
from imgbuild.workflow.results import Refused, make_result
from imgbuild.workflow.schedule import Progress
from imgbuild.workflow.workspace import Workspace

_INDEX_TROUBLE = re.compile(
    "Failed to (fetch|download)(?! and build)|error sending request|Download error|HTTP status"
    "|could not be queried|lack of valid authentication|Temporary failure resolving"
    "|Hash mismatch|SHA256 (sum )?doesn't match|Failed to extract|incorrect download"
    "|ECONN|ETIMEDOUT|ENOTFOUND|EAI_AGAIN|EINTEGRITY",
    re.I,
)
_COMPILED = re.compile(r"\[([0-9]+)/([0-9]+)\] \S*(nvcc|[cg]\+\+|gcc|Building)")


@contextmanager
def following_build(
    engine: Engine,
    workspace: Workspace,
    cell: Cell,
    log: Callable[[str], object],
    progress: Progress,
) -> Iterator[Listener]:
    def listen(event: Event) -> None:
        if isinstance(event, Output):
            log(event.line)
            if count := _COMPILED.search(event.line):
                progress(cell.key, f"compiled {count[1]} of {count[2]}")
            else:
                progress(cell.key, Detail(event.line))
        elif isinstance(event, StepStarted):
            progress(cell.key, f"building: {event.step}")
        elif isinstance(event, StepsRan):
            workspace.note_build_steps(event.steps)
        else:
            workspace.note_image(event.name)

    try:
        yield listen
    except BuildError as error:
        if not engine.is_reachable():  # a dead engine's error can look like a failed step
            raise engine.stopped_error() from error
        raise _explain_failure(cell, error) from error


def _explain_failure(cell: Cell, error: BuildError) -> Exception:
    lines = [line.strip() for line in error.tail if line.strip() and not line.startswith("step: ")]
    place = f"The whole log is .imgbuild/logs/{cell.key}.log."
    place += f" For a shell just before that step, run: {error.shell}" if error.shell else ""
    built = error.step.packages if error.step else ()
    text = re.sub(
        r"[_.]", "-", " ".join(line for line in lines if "Failed to build" in line).lower()
    )
    package = next((name for name in built if f"{name}-" in text), next(iter(built), None))
    for line in (line for line in lines if line.startswith("imgbuild-fails: ")):
        cause, message, fix = line.removeprefix("imgbuild-fails: ").split(" | ", 2)
        why = (each.partition(" ")[2] for each in lines if each.startswith("imgbuild-why: "))
        finding = Finding(cause, "error", message, f"{fix} {place}", tuple(why), package=package)
        return Refused(make_result(cell, findings=(finding,)))
    is_users = error.step and error.step.command[0] == "run"
    trouble = [line for line in lines if _INDEX_TROUBLE.search(line)]
    if trouble and not is_users and not any("Failed to build" in line for line in lines):
        detail = " ".join(lines[lines.index(trouble[0]) :][:8])[:600]
        return Unavailable(
            f"an index failed while {cell.id} was built: {detail}", f"{INDEX_FIX} {place}"
        )
    step = f"the step `{error.step}` failed" if error.step else error.message
    evidence, fix = tuple(dict.fromkeys([step, *lines[-6:]])), f"Correct that step. {place}"
    finding = Finding(
        "build-failed", "error", f"{cell.id} did not build", fix, evidence, package=package
    )
    explained = [
        f for f in explain_text("\n".join([*lines, error.message])) if f.severity == "error"
    ]
    return Refused(make_result(cell, findings=(finding, *explained)))
