"""The steps that need no engine: check, lock and render."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from imgbuild.check.finder import Finder
from imgbuild.errors import CellFailed
from imgbuild.model import Assessment, Cell, CellResult, Finding
from imgbuild.packages.problems import MENDABLE
from imgbuild.pipeline.forecast import Forecaster
from imgbuild.pipeline.results import Refused, result
from imgbuild.pipeline.schedule import Progress, committing
from imgbuild.pipeline.workspace import Workspace
from imgbuild.render import folder
from imgbuild.render.context import Context, render
from imgbuild.render.plan import place_of
from imgbuild.render.user_files import Chooser, UserFile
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
            resolved=self.lock.resolved,
            changes=self.changes,
            findings=self.warnings,
        )


class Preparer:
    def __init__(self, workspace: Workspace, progress: Progress = lambda *_: None) -> None:
        self.workspace, self.progress = workspace, progress
        self._forecaster = Forecaster()

    @cached_property
    def _chooser(self) -> Chooser:
        return Chooser(self.workspace.state.parent, self.workspace.generated())

    def _finder(self, cell: Cell) -> Finder:
        return Finder(
            index=cell.index, places=cell.places, announce=lambda text: self.progress(cell.id, text)
        )

    def _remarks(self, cell: Cell, copied: Mapping[str, UserFile]) -> list[Finding]:
        notes = [
            Finding(cause="harmless", severity="info", message=n, fix="Nothing.")
            for n in cell.notes
        ]
        return [*self._chooser.warnings(cell, copied), *notes]

    def _render(self, cell: Cell, lock: Lock, copied: Mapping[str, UserFile]) -> Context:
        local = dict(copied)
        for pin in (pin for pin in lock.sources or () if pin.kind == "path"):
            local |= self._chooser.package(place_of(pin), cell.folder / str(pin.place))
        return render(cell, lock, local)

    def fetched(self, cell: Cell, lock: Lock) -> dict[str, UserFile]:
        """The sources that the lock pins by hash, so that they are no part of a context's own."""
        found: dict[str, UserFile] = {}
        for pin in (pin for pin in lock.sources or () if pin.kind != "path"):
            from imgbuild.resolve import sources  # slow to import

            path = sources.fetch(cell, pin, self._finder(cell))
            found |= Chooser(path, set(), obeys=False).tree(place_of(pin), path)
        return found

    def write(self, prepared: Prepared) -> list[str]:
        """Its folder, with all that a build with no imgbuild needs."""
        place, fetched = (
            self.workspace.folder(prepared.cell),
            self.fetched(prepared.cell, prepared.lock),
        )
        with committing:
            written = folder.write(prepared.context, place)
            folder.write_fetched(fetched, place)
        return written

    def check(self, cell: Cell) -> CellResult:
        lock = locks.read(self.workspace.folder(cell))
        found = self._forecaster.check(cell, lock, self._finder(cell))
        assessment = _to_relock(found.assessment) if found.is_of_lock else found.assessment
        warnings = self._remarks(cell, self._chooser.copied(cell))
        return result(
            cell,
            assessment=assessment,
            resolved=found.version,
            changes=found.notes,
            findings=warnings,
        )

    def locked(self, cell: Cell) -> Lock:
        lock = locks.read(self.workspace.folder(cell))
        if not lock or lock.row != locks.row_hash(cell):
            problem = "was locked for a different row" if lock else "has no lock"
            fix = "Run `imgbuild matrix lock`, and commit images/."
            raise CellFailed("lock-stale", f"{cell.id} {problem}", fix)
        return locks.bound(lock, cell)

    def context(self, cell: Cell) -> Context:
        """From the lock and the user's files as they stand."""
        return self._render(cell, self.locked(cell), self._chooser.copied(cell))

    def prepare(
        self, cell: Cell, *, frozen: bool = False, upgrade: bool = False, base: str | None = None
    ) -> Prepared:
        old = self.locked(cell) if frozen else locks.read(self.workspace.folder(cell))
        kept = None if upgrade else old
        asked, finder = replace(cell, base=base or cell.base), self._finder(cell)
        found = None
        if kept and kept.row == locks.row_hash(cell):
            with suppress(CellFailed):  # the user's hashes have changed, and the index may agree
                found = self._forecaster.of_lock(asked, locks.bound(kept, cell), finder)
        if not found or not (found.lock or frozen):
            self.progress(cell.id, "locking")
            found = self._forecaster.by_resolving(asked, kept, finder)
        if not found.lock:
            refusal = _to_relock(found.assessment) if frozen else found.assessment
            raise Refused(result(cell, assessment=refusal, resolved=found.version))
        lock = locks.bound(found.lock(), cell)
        copied = self._chooser.copied(cell)
        notes = found.notes if lock != old else ()
        return Prepared(
            cell=cell,
            lock=lock,
            is_new=lock != old,
            changes=[*notes, *(locks.changes(old, lock) if lock is not old else ())],
            context=self._render(cell, lock, copied),
            predicted=_with_python(found.assessment, lock),
            warnings=self._remarks(cell, copied),
        )

    def lock(self, cell: Cell, *, upgrade: bool) -> CellResult:
        prepared = self.prepare(cell, upgrade=upgrade)
        place = self.workspace.folder(cell)
        if (place / "Dockerfile").exists():  # a rendered folder must not fall behind its lock
            self.write(prepared)
        else:
            with committing:
                files.write(place / locks.FILE, prepared.lock.text())
        return prepared.result()

    def render(self, cell: Cell) -> CellResult:
        prepared = self.prepare(cell)
        return prepared.result("rendered" if self.write(prepared) else "unchanged")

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


def _to_relock(assessment: Assessment) -> Assessment:
    """A lock from before packages were judged may hold a set that locking would mend."""
    own = {package.name for package in assessment.packages if package.bundled}
    hint = " `imgbuild matrix lock` looks for a set that fits."
    findings = (
        replace(f, fix=f.fix + hint)
        if f.severity == "error" and f.cause in MENDABLE and own and f.package not in own
        else f
        for f in assessment.findings
    )
    return replace(assessment, findings=tuple(findings))
