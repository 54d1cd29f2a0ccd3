"""`matrix publish` for one cell: it reads the state, and does what release/decide.py says."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from imgbuild.build.inputs import Bases, BuildInputs
from imgbuild.engine.client import Engine
from imgbuild.engine.export import export
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.model import Cell, CellResult, Finding, Status, TestRun, now
from imgbuild.oci.push import Pusher
from imgbuild.oci.registry import Registry
from imgbuild.release import decide, tags
from imgbuild.release.cosign import Cosign
from imgbuild.release.decide import Candidate, Decision, TagHistory
from imgbuild.report.sbom import sbom
from imgbuild.spec.expand import Matrix
from imgbuild.support.cache import Lease
from imgbuild.workflow.prepare import Preparer
from imgbuild.workflow.results import Refused, of_image, result
from imgbuild.workflow.schedule import Run
from imgbuild.workflow.workspace import Workspace

_ENDINGS: dict[str, tuple[Status, str]] = {
    "unchanged": ("skipped", "unchanged"),
    "withdrawn": ("skipped", "withdrawn by a rollback"),
    "held": ("passed", "pushed; its tag waits for a GPU test"),
    "published": ("passed", "published"),
}


def current_inputs(
    engine: Engine, workspace: Workspace, cell: Cell, base: str | None
) -> BuildInputs:
    """The cell as its files stand now, with the base that it was last built on."""
    latest = workspace.latest(cell)
    context = Preparer(workspace).context(cell)
    return Bases().inputs_of(engine, cell, context, base or (latest.base if latest else None))


def as_pushed(
    matrix: Matrix,
    registry: Registry,
    inputs: BuildInputs,
    history: TagHistory,
    dated: str,
    note: str,
) -> CellResult:
    """The result for an image that this machine has no record of, from the registry alone."""
    image = tags.pushed_image(matrix.repository, history, dated)
    sealed = tags.whole_manifest(registry, str(image.digest))
    if not sealed or sealed.recipe != inputs.recipe:
        fix = "Delete that tag, or change the row so that its inputs differ."
        raise CellFailed("unknown-build", f"imgbuild did not seal {image.tags[0]}", fix)
    found = of_image(inputs.cell, sealed, image, inputs.override, TestRun())
    withdrawn = len(image.tags) == 1 and history.withdrawn(dated)
    return replace(found, status="skipped", note=note, withdrawn=withdrawn)


class Publisher:
    def __init__(
        self, run: Run, *, base: str | None, require_gpu: bool, dry_run: bool, key: str | None
    ) -> None:
        self.matrix, self.workspace, self.progress = run.matrix, run.workspace, run.progress
        self.base, self.require_gpu, self.dry_run = base, require_gpu, dry_run
        self.registry = tags.registry_of(run.matrix)
        self.cosign = Cosign(self.registry, key).unlock() if key is not None else None

    def publish(self, cell: Cell) -> CellResult:
        engine, latest = Engine(), self.workspace.latest(cell)
        try:
            inputs = current_inputs(engine, self.workspace, cell, self.base)
        except CellFailed:
            if latest and latest.status == "failed":  # a failed cell has no lock
                raise Refused(replace(latest, note="not published")) from None
            raise
        record = self._record(engine, inputs)
        uploaded = created = None
        while True:
            history = tags.history(self.registry, cell.id, also=created)
            candidate = self._candidate(engine, inputs, record, history, uploaded)
            decision = decide.publish(
                history,
                candidate,
                today=f"{datetime.now(UTC):%Y%m%d}",
                require_gpu=self.require_gpu,
                is_signed=self.cosign.verifies if self.cosign else None,
            )
            if decision.state in ("failed", "unbuilt", "unsigned"):
                raise Refused(_refusal(cell, decision, record or latest))
            if self.dry_run and record and decision.state == "uploading":
                held = self.require_gpu and not candidate.gpu_tested
                then = "wait for a GPU test" if held else "move its tag"
                return replace(record, note=f"would push {decision.dated} and {then}")
            for action in () if self.dry_run else decision.actions:
                uploaded = self._do(action, cell, engine, record, history) or uploaded
            if decision.state != "uploading":
                break
            created = decision.dated if decision.actions != (decide.Upload(),) else None
        ours = record if candidate.digest == history.tags[decision.dated] else None
        return self._ending(inputs, decision, ours)

    def _record(self, engine: Engine, inputs: BuildInputs) -> CellResult | None:
        """The run record for today's recipe: the latest, or else the tagged image's."""
        tagged = engine.image(self.matrix.tag(inputs.cell))
        records = (self.workspace.latest(inputs.cell), tagged and self.workspace.record(tagged.id))
        return next((r for r in records if r and r.image.id and r.recipe == inputs.recipe), None)

    def _candidate(
        self,
        engine: Engine,
        inputs: BuildInputs,
        record: CellResult | None,
        history: TagHistory,
        uploaded: str | None,
    ) -> Candidate:
        if not record:
            pushed = None if inputs.is_fully_locked else self._pushed_inputs(inputs, history)
            return Candidate(inputs=pushed or inputs.recipe)
        digest = uploaded
        for tag in history.dated(str(record.inputs))[:1]:
            sealed = tags.sealed_in(self.registry, history.tags[tag])
            if sealed and sealed.fingerprint == record.fingerprint:
                digest = history.tags[tag]
        return Candidate(
            inputs=str(record.inputs),
            failed=record.status != "passed",
            in_engine=bool(engine.image(str(record.image.id))),
            digest=digest,
            gpu_tested=bool(record.test_run.on_gpus),
        )

    def _pushed_inputs(self, inputs: BuildInputs, history: TagHistory) -> str | None:
        """The inputs hash that `build --skip-published` found here, or else the newest pushed."""
        latest = self.workspace.latest(inputs.cell)
        if latest and latest.recipe == inputs.recipe and latest.inputs:
            return latest.inputs
        return tags.inputs_of(self.registry, history, inputs.recipe)

    def _do(
        self,
        action: decide.Action,
        cell: Cell,
        engine: Engine,
        record: CellResult | None,
        history: TagHistory,
    ) -> str | None:
        """An upload returns its digest."""
        if isinstance(action, decide.Create | decide.Point):
            tags.write(self.registry, action)
            return None
        assert record, "only an image that passed here is sent or signed"
        if isinstance(action, decide.Sign):
            assert self.cosign
            self.progress(record.id, "signing")
            named = replace(record, image=replace(record.image, digest=action.digest))
            self.cosign.sign(action.digest, sbom(named))
            return None
        if not (image := engine.image(str(record.image.id))):
            raise Unavailable(f"the image of {record.id} has been removed", "Build it again.")
        pusher = Pusher(self.registry, self.matrix.compression, partial(self.progress, record.id))
        earlier = [history.tags[tag] for tag in history.dated()[-1:]]
        preparer = Preparer(self.workspace)
        with Lease() as lease:
            writer = preparer.writer(cell, preparer.context(cell), lease, record.base)
            rest = partial(export, engine, image, packed=writer.blobs.digests(image.layers))
            return pusher.push(image, writer.recall, rest, earlier).digest

    def _ending(
        self, inputs: BuildInputs, decision: Decision, ours: CellResult | None
    ) -> CellResult:
        status, note = _ENDINGS[decision.state]
        if self.dry_run and decision.state == "published":
            note = f"would move its tag to {decision.dated}"
        moved = decision.state == "published" and not self.dry_run
        history = tags.history(
            self.registry, inputs.cell.id, also=inputs.cell.id if moved else None
        )
        if decision.dated not in history.tags:
            history = tags.history(self.registry, inputs.cell.id, also=decision.dated)
        if ours:
            pushed = tags.pushed_image(self.matrix.repository, history, decision.dated)
            image = replace(pushed, id=ours.image.id, size=ours.image.size)
            found = replace(ours, image=image, withdrawn=decision.state == "withdrawn")
        else:
            found = as_pushed(self.matrix, self.registry, inputs, history, decision.dated, note)
        found = replace(found, note=note, finished=now())
        if not self.dry_run:
            self.workspace.save(found if ours else replace(found, status=status))
        return replace(found, status=status)


def _refusal(cell: Cell, decision: Decision, record: CellResult | None) -> CellResult:
    if record and decision.state == "failed":
        return replace(record, note="not published")
    message = f"{cell.id} has no passing image for its current inputs"
    fix = "Run `imgbuild matrix build`."
    if decision.state == "unsigned":
        message = f"{decision.dated} is not signed with this key, and was not tested here"
        fix = "Run `imgbuild matrix test --candidate`, then publish again."
    finding = Finding("build-failed", "error", message, fix)
    why = record.findings if record and record.status != "passed" else ()
    return result(cell, "failed", "not published", findings=(finding, *why))
