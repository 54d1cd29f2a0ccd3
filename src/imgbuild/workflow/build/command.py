"""`matrix build` for one cell: lock it, build it, and hold packages back if the build fails."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from imgbuild.build import user_dockerfile
from imgbuild.build.backend import Backend
from imgbuild.build.bases import Bases, require_emulation
from imgbuild.build.choose_builder import choose_builder
from imgbuild.choose.finder import Finder
from imgbuild.engine.client import Engine
from imgbuild.engine.containers import Containers
from imgbuild.errors import BadInput, CellFailed, Halt
from imgbuild.lock import lockfile
from imgbuild.lock.lockfile import Lock
from imgbuild.model import Cell, RowKind, RunRecord, TestResult
from imgbuild.render import folder
from imgbuild.support.once import Once
from imgbuild.workflow.build.cell_builds import CellBuilds, Options
from imgbuild.workflow.build.hold_candidates import hold_back_packages
from imgbuild.workflow.build.hold_search import HoldSearch, Trials
from imgbuild.workflow.prepare.preparer import Preparer, no_longer_held
from imgbuild.workflow.prepare.upgrade import hash_search
from imgbuild.workflow.results import Refused, make_record
from imgbuild.workflow.schedule import Run


class Builder:
    def __init__(self, run: Run, options: Options) -> None:
        self.matrix, self.workspace, self.progress = run.matrix, run.workspace, run.progress
        self.options, self.preparer = options, Preparer(run.workspace, run.progress)
        self.bases = Bases(
            refresh=options.pull,
            follow=options.skip_published or options.upgrade,
            must_check=options.skip_published,
        )
        self.connect, self._once = run.connect, Once[Backend]()
        self._built: dict[str, RunRecord] = {}
        if options.builder == "buildkit":  # so that a refusal comes before any work
            self._backend(self.connect())
        self._check_platforms()

    def _check_platforms(self) -> None:
        """Refuse a platform that the engine cannot build. If none answers, each cell says so."""
        try:
            engine = self.connect()
            foreign = {c.platform: c for c in self.matrix.cells if c.platform != engine.platform}
        except Halt:
            return
        for platform, cell in foreign.items():
            if cell.has_lockfile:
                name = self.options.base or cell.requirements.base
                containers = Containers(engine, self.workspace.key, platform)
                require_emulation(containers, self.bases.image(engine, name, platform))
            builds = cell.kind is not RowKind.IMAGE
            if builds and engine.has_containerd and self._backend(engine).name == "classic":
                message = f"on this engine the classic builder cannot build for {platform}"
                raise BadInput(message, "Install Docker's buildx plugin, and leave --builder out.")

    def _backend(self, engine: Engine) -> Backend:
        builder, network = self.options.builder, self.options.network
        return self._once(
            "backend", lambda: choose_builder(builder, engine, network, self.workspace.key)
        )

    def list_parents(self) -> dict[str, list[str]]:
        """Return the keys of the cells that each selected cell builds on."""
        order = {}
        for cell in self.matrix.cells:
            with suppress(CellFailed):  # its own build will report that
                order[cell.key] = [each.key for each in self.preparer.find_parents(cell).values()]
        return order

    def run(self, cell: Cell) -> RunRecord:
        """Build a cell, unless its image is published or up to date."""
        self._built[cell.key] = self._build(cell)
        return self._built[cell.key]

    def _build(self, cell: Cell) -> RunRecord:
        compression = self.matrix.compression
        builds = CellBuilds(
            cell,
            self.options,
            self.preparer,
            self.bases,
            self._backend,
            compression,
            self.connect,
            self._built,
        )
        while True:
            with suppress(user_dockerfile.MissedInput):
                if not cell.has_lockfile:
                    return builds.build(cell, self.preparer.files(cell))
                return self._build_locked_row(cell, builds)
            self.progress(cell.key, "building again, with all that its Dockerfile uses")

    def _build_locked_row(self, cell: Cell, builds: CellBuilds) -> RunRecord:
        options, place = self.options, self.workspace.folder(cell)
        folder.check_is_ours(place)
        frozen = options.locked or options.adopt
        locking = partial(self.preparer.locked, frozen=frozen, upgrade=options.upgrade)
        locked = cache(partial(locking, cell, base=options.base))
        if frozen:  # judging a lockfile can take downloads, which a published cell does not need
            context = self.preparer.context(cell, None if options.skip_published else locked()[0])
            return builds.build(cell, context, before=locked)
        last, (lock, report) = lockfile.read(place), locked()
        result = self._try_lock(builds, cell, lock, None)
        if result.status == "failed" and options.upgrade and last and lock.held_for:
            # Last night's holds were kept with no search, and something else has changed.
            lock, report = locking(cell, base=options.base, keeps_holds=False)
            result = self._try_lock(builds, cell, lock, None)
        if result.status == "failed":
            self.workspace.save_resolution(cell, None if last else lock)
            finder = self.preparer.finder(cell, options.base)
            run, note = partial(self._try_lock, builds), partial(self._note_search, cell, finder)
            trials = Trials(self._resolve, run, builds.say, note)
            result = hold_back_packages(
                HoldSearch(cell, lock, result, trials), last, finder, upgrade=options.upgrade
            )
            builds.remove_trials()
        if result.status == "failed":
            return replace(result, changes=report.changes)
        self.workspace.save_resolution(cell, None)
        written = lockfile.read(place) or lock
        outdated = [*lockfile.list_changes(last, lock), *map(no_longer_held, written.held or ())]
        notes = (line for line in report.changes if line not in outdated)
        return replace(result, changes=(*notes, *lockfile.list_changes(last, written)))

    def _note_search(self, cell: Cell, finder: Finder, failed: Lock, healed: Lock) -> Lock:
        """Note what a search depended on, so that `--upgrade` can tell when to search again."""
        if not healed.held:
            return healed
        held_for = hash_search(failed, healed, finder, self.preparer.hash_project(cell, healed))
        return healed.model_copy(update={"held_for": held_for})

    def _resolve(self, cell: Cell, preferred: Lock) -> Lock:
        lock = self.preparer.solve(cell, preferred, self.options.base).lock
        assert lock
        return lock

    def _try_lock(
        self, builds: CellBuilds, cell: Cell, lock: Lock, tests: Collection[TestResult] | None
    ) -> RunRecord:
        """Build from a lockfile, with all the tests or only some. A failure is returned too."""
        context = self.preparer.context(cell, lock)
        try:
            return (
                builds.build(cell, context)
                if tests is None
                else builds.try_tests(cell, context, tests)
            )
        except Refused as refusal:
            return refusal.result
        except CellFailed as failure:
            return make_record(cell, "failed", findings=(failure.finding,))
