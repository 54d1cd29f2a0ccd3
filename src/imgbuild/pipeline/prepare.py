"""The steps that need no engine: check, lock and render."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from imgbuild.check.plan import Plan
from imgbuild.check.predict import predict, predict_or_unknown
from imgbuild.errors import CellFailed
from imgbuild.model import Assessment, Cell, CellResult, Finding
from imgbuild.pipeline.results import Refused, result
from imgbuild.pipeline.schedule import Progress, committing
from imgbuild.pipeline.workspace import Workspace
from imgbuild.render import folder
from imgbuild.render.context import Context, render
from imgbuild.render.user_files import Chooser
from imgbuild.resolve import lock as locks
from imgbuild.resolve.lock import Lock
from imgbuild.support import files


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A cell's lock and context, in memory. Nothing is written until its caller succeeds."""

    cell: Cell
    lock: Lock
    is_new: bool
    changes: Sequence[str]
    context: Context
    predicted: Assessment
    warnings: Sequence[Finding]  # that an audit would not repeat

    def result(self, note: str = "") -> CellResult:
        return result(
            self.cell,
            note=note or ("locked" if self.is_new else "unchanged"),
            assessment=self.predicted,
            changes=self.changes,
            findings=self.warnings,
        )


class Preparer:
    def __init__(self, workspace: Workspace, progress: Progress = lambda *_: None) -> None:
        self.workspace, self.progress = workspace, progress
        self._resolved: dict[tuple[str, str], Lock] = {}
        self._resolving = threading.Lock()

    @cached_property
    def _chooser(self) -> Chooser:
        return Chooser(self.workspace.state.parent, self.workspace.generated())

    def check(self, cell: Cell) -> CellResult:
        lock = locks.read(self.workspace.folder(cell))
        pins = lock.versions() if lock else {}
        assessment = predict_or_unknown(cell, pins, lambda text: self.progress(cell.id, text))
        warnings = list(self._chooser.warnings(cell, self._chooser.copied(cell)))
        return result(cell, assessment=assessment, findings=warnings)

    def locked(self, cell: Cell) -> Lock:
        lock = locks.read(self.workspace.folder(cell))
        if not lock or lock.row != locks.row_hash(cell):
            problem = "was locked for a different row" if lock else "has no lock"
            fix = "Run `imgbuild matrix lock`, and commit images/."
            raise CellFailed("lock-stale", f"{cell.id} {problem}", fix)
        return locks.bound(lock, cell)

    def context(self, cell: Cell) -> Context:
        """From the lock and the user's files as they stand."""
        return render(cell, self.locked(cell), self._chooser.copied(cell))

    def prepare(
        self, cell: Cell, *, frozen: bool = False, upgrade: bool = False, base: str | None = None
    ) -> Prepared:
        old = self.locked(cell) if frozen else locks.read(self.workspace.folder(cell))
        kept = None if upgrade else old
        plan, assessment = predict(
            replace(cell, base=base or cell.base),
            kept.versions() if kept else {},
            lambda text: self.progress(cell.id, text),
        )
        if not plan or not assessment.ok:
            raise Refused(result(cell, assessment=assessment))
        lock = self._lock(cell, plan, kept)
        copied = self._chooser.copied(cell)
        return Prepared(
            cell=cell,
            lock=lock,
            is_new=lock != old,
            changes=locks.changes(old, lock) if lock is not old else (),
            context=render(cell, lock, copied),
            predicted=_with_python(assessment, lock),
            warnings=list(self._chooser.warnings(cell, copied)),
        )

    def _lock(self, cell: Cell, plan: Plan, kept: Lock | None) -> Lock:
        row = locks.row_hash(cell)
        if kept and kept.row == row:
            with suppress(CellFailed):  # the user's hashes have changed, and the index may agree
                return locks.bound(kept, cell)
        from imgbuild.resolve.resolver import resolve  # slow to import

        self.progress(cell.id, "locking")
        with self._resolving:  # cells that differ only in name or files are resolved once
            key = (row, kept.text() if kept else "")
            self._resolved[key] = self._resolved.get(key) or resolve(cell, plan, kept)
        return locks.bound(self._resolved[key], cell)

    def lock(self, cell: Cell, *, upgrade: bool) -> CellResult:
        prepared = self.prepare(cell, upgrade=upgrade)
        place = self.workspace.folder(cell)
        with committing:
            if (place / "Dockerfile").exists():  # a rendered folder must not fall behind its lock
                folder.write(prepared.context, place)
            else:
                files.write(place / locks.FILE, prepared.lock.text())
        return prepared.result()

    def render(self, cell: Cell) -> CellResult:
        prepared = self.prepare(cell)
        with committing:
            written = folder.write(prepared.context, self.workspace.folder(cell))
        return prepared.result("rendered" if written else "unchanged")

    def drift(self, cell: Cell) -> CellResult:
        if not (differing := folder.drift(self.context(cell), self.workspace.folder(cell))):
            return result(cell, "passed", "up to date")
        finding = Finding(
            cause="lock-stale",
            severity="error",
            message=f"images/{cell.id} differs from what the matrix renders",
            evidence=tuple(differing[:10]),
            fix="Run `imgbuild matrix render`, and commit images/.",
        )
        return result(cell, "failed", findings=(finding,))


def _with_python(assessment: Assessment, lock: Lock) -> Assessment:
    stacks = (replace(stack, python=lock.versions()["python"]) for stack in assessment.stacks)
    return replace(assessment, stacks=tuple(stacks))
