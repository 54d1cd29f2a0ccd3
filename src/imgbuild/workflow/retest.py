"""`matrix test` for one cell: an image that was built before, here or elsewhere."""

from dataclasses import dataclass, replace

from imgbuild import __version__
from imgbuild.build.bases import require_emulation
from imgbuild.build.inputs import source_hash
from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.errors import CellFailed
from imgbuild.model import Cell, Finding, ImageRef, RunRecord, TestRun, now
from imgbuild.seal import layer as seal
from imgbuild.testing.tester import Mode
from imgbuild.workflow.candidates import require_candidate
from imgbuild.workflow.image_tests import make_docker_tester
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.results import hash_row, make_image_record, make_record, mark_stale
from imgbuild.workflow.schedule import Run


@dataclass(frozen=True)
class Retester:
    run: Run
    base: str | None
    mode: Mode
    network: str | None
    candidate: bool  # test what was pushed for today's inputs
    name: str | None  # or this image, whatever it was made from

    def test(self, cell: Cell) -> RunRecord:
        engine = self.run.connect()
        pushed = require_candidate(self.run.workspace, cell) if self.candidate else None
        name = f"{cell.repository}@{pushed.digest}" if pushed else self.name
        image = self._fetch(engine, cell, name)
        seal.require_platform(image, cell)
        containers = Containers(engine, self.run.workspace.key, cell.platform)
        require_emulation(containers, image)
        sealed = seal.read_manifest(containers, image, cell.id)
        cell = replace(cell, release=cell.release or sealed.release)
        current = bool(pushed) or self._source(cell) == sealed.source
        record = self.run.workspace.record(image.id)
        # Another release's hash of the files cannot be compared, so only its row can.
        is_older = (
            sealed.imgbuild != __version__ and record and record.row in (None, hash_row(cell))
        )
        if not (current or is_older or self.name):
            return _stale_image(cell)
        known = pushed or (record.image if record else ImageRef())
        digest = name.rpartition("@")[2] if name and "@" in name else known.digest
        self.run.progress(cell.key, "testing")
        with self.run.workspace.log(cell, "a") as log:
            network = engine.choose_network(self.network)
            tester = make_docker_tester(containers, cell, image, sealed, network, log)
            tested = tester.test(self.mode, record.test_run if record else TestRun())
        named = replace(known, id=image.id, size=engine.unpacked_size(image), digest=digest)
        found = make_image_record(
            cell, sealed, named, record.built.base if record else self.base, tested
        )
        found = found.in_registry(withdrawn=bool(record and record.release_state.withdrawn))
        found = replace(found, finished=now())
        if pushed:  # other files may have given the same image first
            found = replace(found, built=replace(found.built, source=self._source(cell)))
        if current:
            self.run.workspace.save(found)
        if found.status == "passed" and (found.release_state.withdrawn or not current):
            made = f"by imgbuild {sealed.imgbuild}" if is_older else "from other inputs"
            return mark_stale(found, "withdrawn by a rollback" if current else f"made {made}")
        return found

    def _source(self, cell: Cell) -> str | None:
        try:
            return source_hash(cell, Preparer(self.run.workspace).files(cell))
        except CellFailed:
            return None

    def _fetch(self, engine: Engine, cell: Cell, name: str | None) -> EngineImage:
        if image := transfer.inspect_and_repair(engine, name or cell.tag, cell.platform):
            return image
        if not name:
            fix = "Run `imgbuild matrix build`."
            raise CellFailed("build-failed", f"{cell.id} is not built", fix)
        self.run.progress(cell.key, f"pulling {name}")
        return transfer.pull(engine, name, cell.platform)


def _stale_image(cell: Cell) -> RunRecord:
    finding = Finding(
        cause="lock-stale",
        severity="error",
        message=f"the image of {cell.id} is stale: its row, lock, files or imgbuild have changed",
        fix="Run `imgbuild matrix build`, or test the old image with --image.",
    )
    return make_record(cell, "failed", "stale: made from other inputs", findings=[finding])
