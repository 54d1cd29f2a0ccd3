"""Running one piece of work for each cell, so that one cell's failure does not stop the others."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from imgbuild.errors import CellFailed, Halt, ImgbuildError, Interrupted, from_os_error
from imgbuild.model import Cell, CellResult, Finding, RunRecord
from imgbuild.spec.expand import Matrix
from imgbuild.support import cancel, meters
from imgbuild.support.crash import internal_error
from imgbuild.support.text import listing
from imgbuild.workflow.results import Refused, Unfinished, make_result
from imgbuild.workflow.workspace import Workspace

if TYPE_CHECKING:  # commands that need no engine do not import its client
    from imgbuild.engine.client import Connect

_GRACE = 5  # seconds that cancelled work has to clean up
# Held while a cell's files and tag change together. An interrupted run takes it and keeps it.
committing = threading.Lock()

Progress = Callable[[str, str], object]  # a cell's key, and what it is doing
Order = Mapping[str, Collection[str]]  # for a cell's key, the keys of the cells that it builds on


@dataclass(frozen=True)
class Outcome:
    results: list[RunRecord]
    error: ImgbuildError | None = None  # the gravest error that was not a cell's own fault

    @property
    def status(self) -> int:
        failed = any(result.status == "failed" for result in self.results)
        return self.error.status if self.error else int(failed)


@dataclass(frozen=True)
class Run:
    """One command's cells, its folder, where it reports progress, and its way to an engine."""

    matrix: Matrix
    workspace: Workspace
    progress: Progress
    connect: "Connect"

    def each(
        self, work: Callable[[Cell], CellResult], jobs: int = 1, after: Order | None = None
    ) -> Outcome:
        def shown(cell: Cell) -> CellResult:
            try:
                with meters.reporting_to(partial(self.progress, cell.key)):
                    return work(cell)
            finally:
                self.progress(cell.key, "")

        return for_each(self.matrix.cells, shown, jobs, after)


def for_each(
    cells: Sequence[Cell],
    work: Callable[[Cell], CellResult],
    jobs: int = 1,
    after: Order | None = None,
) -> Outcome:
    """Do the work for each cell. A cell waits for its parents, and is skipped if one has failed."""
    waiting, changed = list(cells), threading.Condition()
    done: dict[str, CellResult] = {}
    errors: list[ImgbuildError] = []
    selected = {cell.key for cell in cells}
    parents = {key: selected.intersection(keys) for key, keys in (after or {}).items()}

    def take_next() -> Cell | None:
        with changed:
            while waiting and not (
                cancel.requested.is_set() or any(isinstance(e, Halt) for e in errors)
            ):
                for cell in (c for c in waiting if parents.get(c.key, set()) <= done.keys()):
                    waiting.remove(cell)
                    return cell
                changed.wait(0.2)
        return None

    def worker(finished: threading.Event) -> None:
        while cell := take_next():
            unbuilt = sorted(key for key in parents.get(cell.key, ()) if not _has_image(done[key]))
            note = f"not built, since {listing(unbuilt)} has no image" if unbuilt else None
            result = make_result(cell, "skipped", note) if note else _run_cell(cell, work, errors)
            with changed:
                done[cell.key] = result
                changed.notify_all()
        finished.set()

    # Daemons, because a call to a frozen engine cannot be interrupted.
    ends = [threading.Event() for _ in range(min(jobs, len(cells)))]
    try:
        for end in ends:
            threading.Thread(target=worker, args=(end,), daemon=True).start()
        for end in ends:
            while not end.wait(0.2):  # a signal that reaches a worker does not wake this thread
                pass
    except KeyboardInterrupt:
        threading.Thread(target=cancel.request, daemon=True).start()
        deadline = time.monotonic() + _GRACE
        for end in ends:
            end.wait(max(0, deadline - time.monotonic()))
        committing.acquire(timeout=2)
        errors.append(Interrupted())
    gravest = max(errors, key=lambda e: (e.status == 130, e.status == 2, e.status), default=None)
    note = "interrupted" if isinstance(gravest, Interrupted) else "not started"
    results = (done.get(cell.key) or make_result(cell, "skipped", note) for cell in cells)
    return Outcome(list(map(RunRecord.of, results)), gravest)


def _has_image(result: CellResult) -> bool:
    image = RunRecord.of(result).image
    return result.status in ("passed", "skipped") and bool(image.id or image.digest)


def _run_cell(
    cell: Cell, work: Callable[[Cell], CellResult], errors: list[ImgbuildError]
) -> CellResult:
    result = None
    try:
        return work(cell)
    except Refused as refusal:
        return refusal.result
    except Unfinished as unfinished:
        result, outage = unfinished.result, unfinished.error
    except CellFailed as failure:
        return make_result(cell, "failed", findings=(failure.finding,))
    except ImgbuildError as error:
        outage = error
    except OSError as error:
        outage = from_os_error(error)
    except Exception as error:
        outage = internal_error(error)
    if cancel.requested.is_set():
        return make_result(cell, "skipped", "interrupted")
    errors.append(outage)
    finding = Finding("build-failed", "error", outage.message, outage.fix)
    result = result or make_result(cell)
    return replace(result, status="error", findings=(*result.findings, finding))
