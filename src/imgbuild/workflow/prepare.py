"""The steps that need no engine: check, lock and render."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from imgbuild.choose.finder import Finder
from imgbuild.errors import CellFailed
from imgbuild.lock import lockfile
from imgbuild.lock.locker import Forecaster
from imgbuild.lock.lockfile import Lock
from imgbuild.model import Assessment, Cell, CellResult, Finding
from imgbuild.render import folder, leaks
from imgbuild.render.context import Context, render
from imgbuild.render.plan import place_of
from imgbuild.render.user_files import Chooser, UserFile
from imgbuild.support import files
from imgbuild.verdict.problems import MENDABLE
from imgbuild.workflow.results import Refused, result
from imgbuild.workflow.schedule import Progress, committing
from imgbuild.workflow.workspace import Workspace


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
            index=cell.index,
            own=cell.own_indexes,
            announce=lambda text: self.progress(cell.id, text),
        )

    def _copied(self, cell: Cell) -> dict[str, UserFile]:
        copied = self._chooser.copied(cell)
        leaks.check_copied(cell, copied)
        return copied

    def _render(self, cell: Cell, lock: Lock, copied: Mapping[str, UserFile]) -> Context:
        sources: dict[str, UserFile] = {}
        for pin in (pin for pin in lock.sources or () if pin.kind == "path"):
            sources |= self._chooser.package(place_of(pin), cell.folder / str(pin.place))
        for name in leaks.untracked_secrets(cell, sources):  # a build could put one in its wheel
            del sources[name]
        context = render(cell, lock, {**copied, **sources, **_own_wheels(cell, lock)})
        # A package's other files are mostly settings, which may hold a login and reach no image.
        modules = {name: entry for name, entry in sources.items() if name.endswith(".py")}
        leaks.check_values(cell, {**copied, **modules}, context.generated)
        return context

    def fetched(self, cell: Cell, lock: Lock) -> dict[str, UserFile]:
        """The sources that the lock pins by hash, so that they are no part of a context's own."""
        found: dict[str, UserFile] = {}
        for pin in (pin for pin in lock.sources or () if pin.kind != "path"):
            from imgbuild.lock import sources  # slow to import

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

    def _read_lock(self, cell: Cell) -> Lock | None:
        for message, fix in cell.behind:
            raise CellFailed("lock-stale", message, fix)
        return lockfile.read(self.workspace.folder(cell))

    def check(self, cell: Cell) -> CellResult:
        lock = self._read_lock(cell)
        found = self._forecaster.check(cell, lock, self._finder(cell))
        assessment = _to_relock(found.assessment) if found.is_of_lock else found.assessment
        if copied := self._copied(cell):
            leaks.check_values(cell, copied, {})
        return result(
            cell,
            assessment=assessment,
            resolved=found.version,
            changes=found.notes,
            findings=_remarks(cell),
        )

    def locked(self, cell: Cell) -> Lock:
        lock = self._read_lock(cell)
        if not lock or not lockfile.is_current(lock, cell):
            problem = "was locked for a different row or other files" if lock else "has no lock"
            fix = "Run `imgbuild matrix lock`, and commit images/."
            raise CellFailed("lock-stale", f"{cell.id} {problem}", fix)
        return lockfile.bound(lock, cell)

    def context(self, cell: Cell) -> Context:
        """From the lock and the user's files as they stand."""
        return self._render(cell, self.locked(cell), self._copied(cell))

    def prepare(
        self, cell: Cell, *, frozen: bool = False, upgrade: bool = False, base: str | None = None
    ) -> Prepared:
        old = self.locked(cell) if frozen else self._read_lock(cell)
        copied = self._copied(cell)
        kept = None if upgrade else old
        asked, finder = replace(cell, base=base or cell.base), self._finder(cell)
        found = None
        if kept and lockfile.is_current(kept, cell):
            with suppress(CellFailed):  # the user's hashes have changed, and the index may agree
                found = self._forecaster.of_lock(asked, lockfile.bound(kept, cell), finder)
        if not found or not (found.lock or frozen):
            self.progress(cell.id, "locking")
            found = self._forecaster.by_resolving(asked, kept, finder)
        if not found.lock:
            refusal = _to_relock(found.assessment) if frozen else found.assessment
            raise Refused(result(cell, assessment=refusal, resolved=found.version))
        lock = lockfile.bound(found.lock(), cell)
        notes = found.notes if lock != old else ()
        return Prepared(
            cell=cell,
            lock=lock,
            is_new=lock != old,
            changes=[*notes, *(lockfile.changes(old, lock) if lock is not old else ())],
            context=self._render(cell, lock, copied),
            predicted=_with_python(found.assessment, lock),
            warnings=_remarks(cell),
        )

    def lock(self, cell: Cell, *, upgrade: bool) -> CellResult:
        prepared = self.prepare(cell, upgrade=upgrade)
        place = self.workspace.folder(cell)
        if folder.is_rendered(place):  # a rendered folder must not fall behind its lock
            self.write(prepared)
        else:
            with committing:
                files.write(place / lockfile.FILE, prepared.lock.text())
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


def _remarks(cell: Cell) -> list[Finding]:
    return [
        Finding(cause="harmless", severity="info", message=note, fix="Nothing.")
        for note in cell.notes
    ]


def _own_wheels(cell: Cell, lock: Lock) -> dict[str, UserFile]:
    """The locked files that are on this machine: the row's `wheel`, and those in its folders."""
    folders = [lockfile.folder_of(index) for index in cell.indexes.every if index.is_folder]
    built_with = (pin for source in lock.sources or () for pin in source.build)
    found = {}
    for file in {pin.file for pin in (*lock.pypi, *built_with) if pin.file}:
        paths = (path for folder in folders for path in folder.rglob(file))
        path = cell.wheel if cell.wheel and cell.wheel.name == file else next(paths, None)
        if not path:
            raise CellFailed("lock-stale", f"{file} has gone", "Run `imgbuild matrix lock`.")
        found[f"files/wheel/{file}"] = UserFile.plain(path)
    return found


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
