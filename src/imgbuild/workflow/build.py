"""`matrix build` for one cell: it is locked and built, and if it fails its lock may be healed."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from imgbuild.build import own
from imgbuild.build.backend import Backend
from imgbuild.build.bases import Bases, check_runs
from imgbuild.build.choice import choose
from imgbuild.choose.finder import Finder
from imgbuild.engine.client import Engine
from imgbuild.engine.containers import Containers
from imgbuild.errors import BadInput, CellFailed, Halt
from imgbuild.lock import lockfile
from imgbuild.lock.lockfile import Lock
from imgbuild.model import Cell, CellResult
from imgbuild.render import folder
from imgbuild.support.once import Once
from imgbuild.workflow.attempt import Attempts, Options
from imgbuild.workflow.heal import Healer, Trials
from imgbuild.workflow.mend import mend
from imgbuild.workflow.prepare import Preparer, no_longer_held
from imgbuild.workflow.results import Refused, result
from imgbuild.workflow.schedule import Run
from imgbuild.workflow.upgrade import hash_search


class Builder:
    def __init__(self, run: Run, options: Options) -> None:
        self.matrix, self.workspace, self.progress = run.matrix, run.workspace, run.progress
        self.options, self.preparer = options, Preparer(run.workspace, run.progress)
        self.bases = Bases(
            refresh=options.pull,
            follow=options.skip_published or options.upgrade,
            must_check=options.skip_published,
        )
        self._once = Once[Backend]()
        if options.builder == "buildkit":  # so that a refusal comes before any work
            self._backend(Engine())
        self._check_platforms()

    def _check_platforms(self) -> None:
        """Refuse a platform that the engine cannot build. If none answers, each cell says so."""
        try:
            engine = Engine()
            foreign = {c.platform: c for c in self.matrix.cells if c.platform != engine.platform}
        except Halt:
            return
        for platform, cell in foreign.items():
            if not cell.is_as_written:
                name = self.options.base or cell.requirements.base
                containers = Containers(engine, self.workspace.key, platform)
                check_runs(containers, self.bases.image(engine, name, platform))
            if engine.has_containerd and self._backend(engine).name == "classic":
                message = f"on this engine the classic builder cannot build for {platform}"
                raise BadInput(message, "Install Docker's buildx plugin, and leave --builder out.")

    def _backend(self, engine: Engine) -> Backend:
        builder, network = self.options.builder, self.options.network
        return self._once("backend", lambda: choose(builder, engine, network, self.workspace.key))

    def run(self, cell: Cell) -> CellResult:
        """Build a cell, unless its image is published or up to date."""
        compression = self.matrix.compression
        attempts = Attempts(
            cell, self.options, self.preparer, self.bases, self._backend, compression
        )
        while True:
            with suppress(own.Misread):
                if cell.is_as_written:
                    return attempts.whole(cell, self.preparer.files(cell))
                return self._from_lock(cell, attempts)
            self.progress(cell.key, "building again, with all that its Dockerfile uses")

    def _from_lock(self, cell: Cell, attempts: Attempts) -> CellResult:
        options, place = self.options, self.workspace.folder(cell)
        folder.check_is_ours(place)
        frozen = options.locked or options.adopt
        locking = partial(self.preparer.locked, frozen=frozen, upgrade=options.upgrade)
        locked = cache(partial(locking, cell, base=options.base))
        if frozen:  # judging a lock can take downloads, which a published cell does not need
            context = self.preparer.context(cell, None if options.skip_published else locked()[0])
            return attempts.whole(cell, context, before=locked)
        last, (lock, report) = lockfile.read(place), locked()
        found = self._outcome(attempts, cell, lock, None)
        if found.status == "failed" and options.upgrade and last and lock.held_for:
            # Last night's holds were kept with no search, and something else has changed.
            lock, report = locking(cell, base=options.base, keeps_holds=False)
            found = self._outcome(attempts, cell, lock, None)
        if found.status == "failed":
            self.workspace.keep_resolution(cell, None if last else lock)
            finder = self.preparer.finder(cell, options.base)
            run, note = partial(self._outcome, attempts), partial(self._note_search, cell, finder)
            trials = Trials(self._resolved, run, attempts.say, note)
            found = mend(Healer(cell, lock, found, trials), last, finder, upgrade=options.upgrade)
            attempts.remove_trials()
        if found.status == "failed":
            return replace(found, changes=report.changes)
        self.workspace.keep_resolution(cell, None)
        written = lockfile.read(place) or lock
        outdated = [*lockfile.changes(last, lock), *map(no_longer_held, written.held or ())]
        notes = (line for line in report.changes if line not in outdated)
        return replace(found, changes=(*notes, *lockfile.changes(last, written)))

    def _note_search(self, cell: Cell, finder: Finder, failed: Lock, healed: Lock) -> Lock:
        """Note what a search depended on, so that `--upgrade` can tell when to search again."""
        if not healed.held:
            return healed
        held_for = hash_search(failed, healed, finder, self.preparer.hash_project(cell, healed))
        return healed.model_copy(update={"held_for": held_for})

    def _resolved(self, cell: Cell, preferred: Lock) -> Lock:
        lock = self.preparer.solve(cell, preferred, self.options.base).lock
        assert lock
        return lock

    def _outcome(
        self, attempts: Attempts, cell: Cell, lock: Lock, tests: Collection[str] | None
    ) -> CellResult:
        """Build from a lock, with all the tests or only some. A failure is returned too."""
        context = self.preparer.context(cell, lock)
        try:
            return (
                attempts.whole(cell, context)
                if tests is None
                else attempts.trial(cell, context, tests)
            )
        except Refused as refusal:
            return refusal.result
        except CellFailed as failure:
            return result(cell, "failed", findings=(failure.finding,))
