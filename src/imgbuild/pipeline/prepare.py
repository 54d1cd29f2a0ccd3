"""The steps that need no engine: check, lock and render."""

import threading
from dataclasses import dataclass, replace

from imgbuild.check.predict import predict, predict_or_unknown
from imgbuild.errors import CellFailed
from imgbuild.model import Assessment, Cell, CellResult, Finding
from imgbuild.pipeline.schedule import Progress, Refused, assessed, committing, result
from imgbuild.pipeline.workspace import Workspace
from imgbuild.render import folder
from imgbuild.render.context import Context, render
from imgbuild.resolve import lock as locks
from imgbuild.resolve.lock import Lock
from imgbuild.support import files


@dataclass(frozen=True)
class Prepared:
    """A cell's lock and context, in memory. Nothing is written until its caller succeeds."""

    lock: Lock
    context: Context
    result: CellResult


class Preparer:
    def __init__(self, workspace: Workspace, progress: Progress) -> None:
        self.workspace, self.progress = workspace, progress
        self._resolved: dict[tuple[str, str], Lock] = {}
        self._resolving = threading.Lock()

    def check(self, cell: Cell) -> CellResult:
        lock = locks.read(self.workspace.folder(cell))
        pins = lock.versions() if lock else {}
        return assessed(cell, predict_or_unknown(cell, pins, lambda t: self.progress(cell.id, t)))

    def locked(self, cell: Cell) -> Lock:
        lock = locks.read(self.workspace.folder(cell))
        if not lock or lock.row != locks.row_hash(cell):
            problem = "was locked for a different row" if lock else "has no lock"
            fix = "Run `imgbuild matrix lock`, and commit images/."
            raise CellFailed("lock-stale", f"{cell.id} {problem}", fix)
        return lock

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
            raise Refused(assessed(cell, assessment))
        row = locks.row_hash(cell)
        if kept and kept.row == row:
            lock = kept
        else:
            from imgbuild.resolve.resolver import resolve  # slow to import

            self.progress(cell.id, "locking")
            with self._resolving:  # cells that differ only in name or files are resolved once
                key = (row, kept.text() if kept else "")
                lock = self._resolved[key] = self._resolved.get(key) or resolve(cell, plan, kept)
        found = replace(
            assessed(cell, _with_python(assessment, lock)),
            changes=tuple(locks.changes(old, lock) if lock is not old else ()),
            note="unchanged" if lock == old else "locked",
        )
        return Prepared(lock, render(cell, lock, self.workspace.images), found)

    def lock(self, cell: Cell, *, upgrade: bool) -> CellResult:
        prepared = self.prepare(cell, upgrade=upgrade)
        place = self.workspace.folder(cell)
        with committing:
            if (place / "Dockerfile").exists():  # a rendered folder must not fall behind its lock
                folder.write(prepared.context, place)
            else:
                files.write(place / locks.FILE, prepared.lock.text())
        return prepared.result

    def render(self, cell: Cell) -> CellResult:
        prepared = self.prepare(cell)
        with committing:
            written = folder.write(prepared.context, self.workspace.folder(cell))
        return replace(prepared.result, note="rendered" if written else "unchanged")

    def drift(self, cell: Cell) -> CellResult:
        context = render(cell, self.locked(cell), self.workspace.images)
        if not (differing := folder.drift(context, self.workspace.folder(cell))):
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
