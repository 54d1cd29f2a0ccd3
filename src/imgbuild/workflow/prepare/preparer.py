"""The steps that need no engine: check, lock and render."""

import hashlib
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from imgbuild import __version__
from imgbuild.build.inputs import source_hash
from imgbuild.choose.finder import Finder
from imgbuild.errors import BadInput, CellFailed
from imgbuild.lock import lockfile
from imgbuild.lock.locker import Locker
from imgbuild.lock.lockfile import Lock, LockResult, SourcePin
from imgbuild.lock.preferences import prefer_pins
from imgbuild.lock.row_hash import is_current
from imgbuild.model import Cell, CellResult, Held, Requirements
from imgbuild.reference.pythons import find_manylinux
from imgbuild.render import folder, leaks, own_dockerfile
from imgbuild.render.context import Context, Files, Parent, list_guest_files, render
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.render.parents import find_parent_cells
from imgbuild.render.plan import locate_source, locate_version_files
from imgbuild.render.user_files import Chooser, UserFile
from imgbuild.support import cache, files
from imgbuild.workflow.prepare.upgrade import upgrade_lock
from imgbuild.workflow.results import Refused, hash_row, list_notes, make_result
from imgbuild.workflow.schedule import Progress, committing
from imgbuild.workflow.workspace import Workspace


class Preparer:
    def __init__(self, workspace: Workspace, progress: Progress = lambda *_: None) -> None:
        self.workspace, self.progress = workspace, progress
        self._locker, self._until_exit = Locker(), ExitStack()
        self._copies: dict[str, dict[str, UserFile]] = {}
        self._dockerfiles: dict[str, OwnDockerfile] = {}

    def check(self, cell: Cell) -> CellResult:
        if not cell.has_lockfile:
            return self._skip(cell)
        lock = self._read_lock(cell)
        found = self._locker.check(cell.requirements, cell.targets, lock, self.finder(cell))
        own = self._read_dockerfile(cell)
        if copied := self._list_copied(cell):
            leaks.check_values(cell, copied, {})
        return make_result(
            cell,
            assessment=found.assessment,
            resolved=found.version,
            changes=found.notes,
            findings=list_notes(cell, own),
            held=(found.lock and found.lock.held) or (),
        )

    def lock(self, cell: Cell, *, upgrade: bool) -> CellResult:
        if not cell.has_lockfile:
            return self._skip(cell)
        lock, report = self.locked(cell, upgrade=upgrade)
        self.write(cell, self.context(cell, lock), whole=False)
        return report

    def render(self, cell: Cell) -> CellResult:
        if not cell.has_lockfile:
            return self._skip(cell)
        lock, report = self.locked(cell)
        changed = self.write(cell, self.context(cell, lock), whole=True)
        return replace(report, note="rendered" if changed else "unchanged")

    def drift(self, cell: Cell) -> CellResult:
        if not cell.has_lockfile:
            return self._skip(cell)
        if not (differing := folder.find_drift(self.context(cell), self.workspace.folder(cell))):
            return make_result(cell, "passed", "up to date")
        message = f"images/{cell.id} differs from what the matrix renders"
        fix = "Run `imgbuild matrix render`, and commit images/."
        raise CellFailed("lock-stale", message, fix, tuple(differing[:10]))

    def _skip(self, cell: Cell) -> CellResult:
        self.find_parents(cell)
        what = "it names an image" if cell.config.image else "its Dockerfile is built as it is"
        note = f"{what}, so only `build` can judge it"
        return make_result(
            cell, "skipped", note, findings=list_notes(cell, self._read_dockerfile(cell))
        )

    def files(self, cell: Cell) -> Files:
        """Return all that a cell's image is made from. One that has a lockfile needs it current."""
        if cell.has_lockfile:
            return self.context(cell)
        own, states = self._read_dockerfile(cell), {}
        if own and own.takes_git:
            from imgbuild.lock import git_version  # slow to import

            states[".git"] = git_version.read_commit_and_tag(own.folder) or ""
        return Files(
            generated=list_guest_files(),
            own=own,
            git_states=states,
            parents=self._describe_parents(cell),
        )

    def find_parents(self, cell: Cell, children: tuple[str, ...] = ()) -> dict[str, Cell]:
        """Return the cells that a cell's Dockerfile builds on, by its names for their images."""
        own, every = self._read_dockerfile(cell), self.workspace.cells
        parents = find_parent_cells(own, cell, every) if own else {}
        for parent in parents.values():
            if parent.id in (chain := (*children, cell.id)):
                cycle = " -> ".join((*chain[chain.index(parent.id) :], parent.id))
                raise BadInput(
                    f"cells build on each other: {cycle}", "Give one of them another base."
                )
            self.find_parents(parent, chain)
        return parents

    def _describe_parents(self, cell: Cell) -> dict[str, Parent]:
        parents = self.find_parents(cell).items()
        return {name: Parent(each, source_hash(each, self.files(each))) for name, each in parents}

    def locked(
        self,
        cell: Cell,
        *,
        frozen: bool = False,
        upgrade: bool = False,
        keeps_holds: bool = True,
        base: str | None = None,
    ) -> tuple[Lock, CellResult]:
        """Return a lockfile that passes, and the report on it. Nothing is written."""
        old = self._current_lock(cell) if frozen else self._read_lock(cell)
        self._list_copied(cell)  # so that a secret among the files is refused before any download
        self._read_dockerfile(cell)
        is_same_row = bool(old and is_current(old, cell.requirements, cell.targets))
        if upgrade:
            solve, last = partial(self.solve, cell, base=base), old if is_same_row else None
            last = last if keeps_holds or not last else last.model_copy(update={"held_for": None})
            found = upgrade_lock(
                solve, last, self.finder(cell, base), partial(self.hash_project, cell)
            )
        elif old and old.held and not is_same_row:  # what was held is tried again
            found = self.solve(cell, prefer_pins(old, {}, [each.name for each in old.held]), base)
        else:
            found = self.solve(
                cell, old or self.workspace.load_resolution(cell), base, frozen=frozen
            )
        assert found.lock
        still_held = {each.name for each in found.lock.held or ()}
        freed = (each for each in (old and old.held) or () if each.name not in still_held)
        notes = [*found.notes, *map(no_longer_held, freed)]
        return found.lock, make_result(
            cell,
            note="unchanged" if found.lock == old else "locked",
            assessment=found.assessment.with_python(found.lock.versions()["python"]),
            resolved=found.lock.resolved,
            changes=() if found.lock == old else [*notes, *lockfile.list_changes(old, found.lock)],
            findings=list_notes(cell),
            held=found.lock.held or (),
        )

    def hash_project(self, cell: Cell, lock: Lock) -> str:
        """Hash the row and the project's own files, but nothing that depends on the locked pins."""
        context = self.context(cell, lock)
        own = sorted(item for item in context.digests.items() if item[0] not in context.generated)
        return hashlib.sha256(repr((__version__, hash_row(cell), own)).encode()).hexdigest()

    def solve(
        self, cell: Cell, previous: Lock | None, base: str | None, *, frozen: bool = False
    ) -> LockResult:
        """Lock a cell, moving as few of the `previous` pins as it can. A refusal is raised."""
        wanted, finder = (
            replace(cell.requirements, base=base or cell.requirements.base),
            self.finder(cell, base),
        )
        found = self._locker.lock(wanted, cell.targets, previous, finder, frozen=frozen)
        if not found.lock:
            raise Refused(make_result(cell, assessment=found.assessment, resolved=found.version))
        return found

    def context(self, cell: Cell, lock: Lock | None = None) -> Context:
        """Render a cell in memory, from this lock or else from the one on disk."""
        lock, copied = lock or self._current_lock(cell), self._list_copied(cell)
        sources: dict[str, UserFile] = {}
        for pin in (pin for pin in lock.sources or () if pin.kind == "path"):
            path = cell.requirements.project.folder / str(pin.place)
            with files.in_users_folders:
                sources |= self._chooser.package(locate_source(pin), path)
        left_out = leaks.find_untracked_secrets(cell.config.copy, sources)
        sources = {name: entry for name, entry in sources.items() if name not in left_out}
        context = render(
            cell, lock, {**copied, **sources, **_list_local_wheels(cell.requirements, lock)}
        )
        # A package's other files are mostly settings, which may hold credentials and reach no
        # image.
        modules = {name: entry for name, entry in sources.items() if name.endswith(".py")}
        leaks.check_values(cell, {**copied, **modules}, context.generated)
        return replace(
            context,
            own=self._read_dockerfile(cell),
            parents=self._describe_parents(cell),
            left_out=left_out,
            git_states=_git_states(cell, lock),
        )

    def fetch_sources(self, cell: Cell, lock: Lock) -> dict[str, UserFile]:
        """Download the sources that the lockfile pins.

        The lockfile stands for them in a context's hash.
        """
        fetched: dict[str, UserFile] = {}
        for pin in (pin for pin in lock.sources or () if pin.kind != "path"):
            from imgbuild.lock import sources  # slow to import

            path = sources.fetch(cell.requirements, pin, self.finder(cell))
            fetched |= Chooser(path, set(), rules="").tree(locate_source(pin), path)
        for pin in lock.sources or ():
            if place := locate_version_files(pin):
                path = self._write_version_files(cell, lock, pin)
                fetched |= Chooser(path, set(), rules="").tree(place, path)
        return fetched

    def _write_version_files(self, cell: Cell, lock: Lock, pin: SourcePin) -> Path:
        """Write the files that state a package's version, if that comes from git.

        Return their folder.
        """
        folder = self._until_exit.enter_context(cache.until_exit().scratch())
        (folder / ".imgbuild-stamped").touch()  # a builder cannot be given an empty folder
        if pin.name in _git_states(cell, lock):
            from imgbuild.lock import git_version  # slow to import

            home = (cell.requirements.project.folder / str(pin.place)).resolve()
            chosen = {entry.path for entry in self._chooser.package("", home).values()}
            wanted = replace(cell.requirements, version=lock.resolved or cell.requirements.version)
            python, inside = lock.versions()["python"], pin.subdirectory or ""
            git_version.write_stamped_files(
                wanted, cell.targets, python, home / inside, chosen, folder / inside
            )
        return folder

    def missed_an_input(self, cell: Cell, shown: list[str]) -> bool:
        """Say whether a builder's instructions use a file or image that the cell's inputs lack.

        If so, they are remembered, and the next context has it.
        """
        before, instructions = (
            self._read_dockerfile(cell),
            [*self.workspace.shown_instructions(cell), *shown],
        )
        with files.in_users_folders:
            now = own_dockerfile.read(cell, self.workspace.generated(), instructions)
        if before and (now.files.keys(), now.bases) == (before.files.keys(), before.bases):
            return False
        self.workspace.note_instructions(cell, sorted(set(instructions)))
        self._dockerfiles[cell.key] = now
        return True

    def write(self, cell: Cell, context: Context, *, whole: bool) -> list[str]:
        """Write a cell's folder, and return the files that changed.

        A folder that has been rendered is kept whole.
        """
        place = self.workspace.folder(cell)
        whole = whole or folder.is_rendered(place)
        fetched = self.fetch_sources(cell, context.lock) if whole else None
        with committing:
            written = folder.write(context, place, whole=whole)
            if fetched is not None:
                folder.write_fetched(fetched, place)
        return written

    @cached_property
    def _chooser(self) -> Chooser:
        return Chooser(self.workspace.state.parent, self.workspace.generated())

    def finder(self, cell: Cell, base: str | None = None) -> Finder:
        return Finder(
            platform=cell.targets.platform,
            manylinux=find_manylinux(base or cell.requirements.base),
            index=cell.requirements.index,
            own=cell.requirements.indexes,
            announce=lambda text: self.progress(cell.key, text),
        )

    def _list_copied(self, cell: Cell) -> dict[str, UserFile]:
        if cell.config.copy and cell.key not in self._copies:
            with files.in_users_folders:
                self._copies[cell.key] = self._chooser.copied(cell.config.copy)
            leaks.check_copied(cell, self._copies[cell.key])
        return self._copies.get(cell.key, {})

    def _read_dockerfile(self, cell: Cell) -> OwnDockerfile | None:
        if cell.config.dockerfile and cell.key not in self._dockerfiles:
            with files.in_users_folders:
                dockerfile = own_dockerfile.read(
                    cell, self.workspace.generated(), self.workspace.shown_instructions(cell)
                )
            leaks.check_values(
                cell, {}, {"the build's arguments": repr(dockerfile.arguments).encode()}
            )
            self._dockerfiles[cell.key] = dockerfile
        return self._dockerfiles.get(cell.key)

    def _read_lock(self, cell: Cell) -> Lock | None:
        if stale := cell.requirements.project.stale_lock:
            raise CellFailed("lock-stale", *stale)
        return lockfile.read(self.workspace.folder(cell))

    def _current_lock(self, cell: Cell) -> Lock:
        lock = self._read_lock(cell)
        if not lock or not is_current(lock, cell.requirements, cell.targets):
            problem = "was locked for a different row or other files" if lock else "has no lockfile"
            fix = "Run `imgbuild matrix lock`, and commit images/."
            raise CellFailed("lock-stale", f"{cell.id} {problem}", fix)
        return lockfile.limit_to_hashes(lock, cell.requirements.packages)


def no_longer_held(held: Held) -> str:
    return f"{held.name} is no longer held"


def _git_states(cell: Cell, lock: Lock) -> dict[str, str]:
    """Return what git says of each folder under `packages` whose version may come from git."""
    states = {}
    for pin in filter(locate_version_files, lock.sources or ()):
        from imgbuild.lock import git_version  # slow to import

        folder = cell.requirements.project.folder / str(pin.place) / (pin.subdirectory or "")
        if state := git_version.describe_checkout(folder):
            states[pin.name] = state
    return states


def _list_local_wheels(wanted: Requirements, lock: Lock) -> dict[str, UserFile]:
    """Return the locked files that are on this machine: the row's `wheel`, and wheels in its
    folders.
    """
    folders = [index.folder for index in wanted.project.indexes.every if index.is_folder]
    build_tools = (pin for source in lock.sources or () for pin in source.build)
    wheels = {}
    for file in {pin.file for pin in (*lock.pypi, *build_tools) if pin.file}:
        paths = (path for folder in folders for path in folder.rglob(file))
        path = wanted.wheel if wanted.wheel and wanted.wheel.name == file else next(paths, None)
        if not path:
            raise CellFailed("lock-stale", f"{file} has gone", "Run `imgbuild matrix lock`.")
        wheels[f"files/wheel/{file}"] = UserFile.plain(path)
    return wheels
