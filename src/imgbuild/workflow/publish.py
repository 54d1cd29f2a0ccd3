"""`matrix publish` for one image: it reads the state, and does what release/decide.py says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from imgbuild.build import taken
from imgbuild.build.inputs import BuildInputs
from imgbuild.build.steps import unfinished_name
from imgbuild.engine.client import Engine
from imgbuild.engine.load import load
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.model import Cell, CellResult, Finding, Status, now
from imgbuild.oci.push import push
from imgbuild.release import decide, tags
from imgbuild.release.cosign import Cosign
from imgbuild.release.decide import Candidate, Decision
from imgbuild.release.history import Action, Create, Point, Sign, TagHistory
from imgbuild.report.sbom import sbom
from imgbuild.support.cache import Lease
from imgbuild.workflow.prepare import Preparer
from imgbuild.workflow.pushed import as_pushed, current_inputs
from imgbuild.workflow.results import Refused, result
from imgbuild.workflow.schedule import Run

ENDINGS: dict[str, tuple[Status, str]] = {
    "unchanged": ("skipped", "unchanged"),
    "withdrawn": ("skipped", "withdrawn by a rollback"),
    "held": ("passed", "pushed; its tag waits for a GPU test"),
    "offered": ("passed", "pushed"),
    "published": ("passed", "published"),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    base: str | None
    require_gpu: bool
    dry_run: bool
    key: str | None


def today() -> str:
    return f"{datetime.now(UTC):%Y%m%d}"


def settled(decision: Decision, written: list[str]) -> Decision:
    """The last decision of a run. One that moved no tag has published, if the run wrote any."""
    is_new = decision.state == "unchanged" and written
    return replace(decision, state="published") if is_new else decision


def naming_tags(cell: Cell, history: TagHistory, decision: Decision) -> list[str]:
    """The project's tags that may name the image now."""
    own = tags.own_tags(cell, history.tags[decision.dated])
    return [*own.tags.values(), *own.nightly.values()]


def staying_lines(decision: Decision) -> tuple[str, ...]:
    return tuple(f"the tag {tag} stays: {why}" for tag, why in decision.staying)


class Publisher:
    def __init__(self, run: Run, options: Options) -> None:
        self.matrix, self.workspace, self.progress = run.matrix, run.workspace, run.progress
        self.options, self.dry_run = options, options.dry_run
        registries = {cell.repository: tags.registry_of(cell) for cell in run.matrix.cells}
        key = options.key
        self.signers = {
            n: Cosign(r, key).unlock() for n, r in registries.items() if key is not None
        }

    def verifier(self, cell: Cell) -> Callable[[str], bool] | None:
        return self.signers[cell.repository].verifies if self.signers else None

    def publish(self, cell: Cell) -> CellResult:
        engine, registry = Engine(), tags.registry_of(cell)
        inputs, record = self._standing(engine, cell)
        uploaded, written = None, list[str]()
        while True:
            history = tags.history(registry, cell.key, *written)
            candidate = self._candidate(engine, inputs, record, history, uploaded)
            decision = self._decide(inputs, history, candidate)
            if decision.state in ("failed", "unbuilt", "unsigned"):
                raise Refused(_refusal(cell, decision, record or self.workspace.latest(cell)))
            if decision.state == "taken":
                raise tags.taken(cell, decision.staying[0][0])
            if self.dry_run and decision.dated in history.tags and decision.state == "uploading":
                decision = replace(decision, state="published")  # only its release's tag is new
            if self.dry_run and record and decision.state == "uploading":
                held = self.options.require_gpu and not (candidate.gpu_tested or cell.targets.cpu)
                then = "wait for a GPU test" if held else "move its tag"
                return replace(record, note=f"would push {decision.dated} and {then}")
            for action in () if self.dry_run else decision.actions:
                uploaded = self._do(action, inputs, engine, record) or uploaded
                written += [action.tag] if isinstance(action, Create | Point) else []
            if decision.state != "uploading":
                break
        ours = record if candidate.digest == history.tags[decision.dated] else None
        return self._ending(inputs, settled(decision, written), ours, written)

    def pushed_digest(self, cell: Cell) -> str | None:
        """What `publish` would give the cell's tags, if the registry has that image already."""
        engine, history = Engine(), tags.history(tags.registry_of(cell), cell.key)
        inputs, record = self._standing(engine, cell)
        same = history.dated(self._candidate(engine, inputs, record, history, None).inputs)
        return history.tags[same[0]] if same else None

    def _standing(self, engine: Engine, cell: Cell) -> tuple[BuildInputs, CellResult | None]:
        try:
            inputs = current_inputs(engine, self.workspace, cell, self.options.base)
        except CellFailed:
            latest = self.workspace.latest(cell)
            if latest and latest.status == "failed":  # a failed cell has no lock
                raise Refused(replace(latest, note="not published")) from None
            raise
        return inputs, self._record(engine, inputs)

    def _decide(self, inputs: BuildInputs, history: TagHistory, candidate: Candidate) -> Decision:
        cell, is_signed = inputs.cell, self.verifier(inputs.cell)
        if cell.is_part:
            return decide.offer(
                history, candidate, inputs.source, today=today(), is_signed=is_signed
            )
        gate = self.options.require_gpu and not cell.targets.cpu
        return decide.publish(
            history,
            candidate,
            today=today(),
            require_gpu=gate,
            is_signed=is_signed,
            own_tags=partial(tags.own_tags, cell),
        )

    def _record(self, engine: Engine, inputs: BuildInputs) -> CellResult | None:
        """The run record for today's recipe: the latest, or else the tagged image's."""
        tagged = engine.image(inputs.cell.tag, inputs.cell.platform)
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
            sealed = tags.sealed_in(tags.registry_of(inputs.cell), history.tags[tag])
            if sealed and sealed.fingerprint == record.fingerprint:
                digest = history.tags[tag]
        return Candidate(
            inputs=str(record.inputs),
            failed=record.status != "passed",
            in_engine=bool(engine.image(str(record.image.id), record.platform)),
            digest=digest,
            gpu_tested=bool(record.test_run.on_gpus),
        )

    def _pushed_inputs(self, inputs: BuildInputs, history: TagHistory) -> str | None:
        """The inputs hash that `build --skip-published` found here, or else the newest pushed."""
        latest = self.workspace.latest(inputs.cell)
        if latest and latest.recipe == inputs.recipe and latest.inputs:
            return latest.inputs
        return tags.inputs_of(tags.registry_of(inputs.cell), history, inputs.recipe)

    def _do(
        self, action: Action, inputs: BuildInputs, engine: Engine, record: CellResult | None
    ) -> str | None:
        """Carry out one action. An upload returns its digest."""
        cell = inputs.cell
        registry = tags.registry_of(cell)
        if isinstance(action, Create | Point):
            tags.write(registry, action)
            return None
        assert record, "only an image that passed here is sent or signed"
        if isinstance(action, Sign):
            self.progress(cell.key, "signing")
            named = replace(record, image=replace(record.image, digest=action.digest))
            self.signers[cell.repository].sign(action.digest, sbom(named))
            return None
        return self._upload(inputs, engine, record)

    def _upload(self, inputs: BuildInputs, engine: Engine, record: CellResult) -> str:
        """Push the tested image, and return its digest. The engine gives what the cache lacks."""
        cell, preparer = inputs.cell, Preparer(self.workspace)
        if not (tested := engine.image(str(record.image.id), record.platform)):
            raise Unavailable(f"the image of {record.id} has been removed", "Build it again.")
        context, compression = preparer.context(cell), self.matrix.compression
        with Lease() as lease:
            writer = preparer.writer(cell, context, lease, record.base, compression=compression)
            known = {each: layer for each in tested.layers if (layer := writer.recall(each))}
            known |= taken.base_of(engine, inputs.base, writer.blobs).by_diff_id
            image = taken.sealed(engine, tested, known, writer.blobs)
            digest = push(tags.registry_of(cell), image, partial(self.progress, cell.key)).digest
            if engine.has_containerd and digest != tested.id:
                # `compression` has changed since the build. A pull would skip the new blobs.
                load(engine, image, unfinished_name(self.workspace.key, f"published {cell.key}"))
        return digest

    def _ending(
        self, inputs: BuildInputs, decision: Decision, ours: CellResult | None, written: list[str]
    ) -> CellResult:
        cell, registry = inputs.cell, tags.registry_of(inputs.cell)
        status, note = ENDINGS["offered" if cell.is_part else decision.state]
        if self.dry_run and decision.state == "published":
            note = f"would move its tag to {decision.dated}"
        history = tags.history(registry, cell.key, *written)
        own = () if cell.is_part else naming_tags(cell, history, decision)
        pushed = tags.pushed_image(cell.repository, history, decision.dated, own)
        if ours:
            image = replace(pushed, id=ours.image.id, size=ours.image.size)
            found = replace(ours, image=image, withdrawn=decision.state == "withdrawn")
            found = replace(found, pull_bytes=tags.pull_bytes(registry, str(image.digest)))
        else:
            found = as_pushed(cell, inputs.recipe, history, decision.dated, inputs.override, note)
            found = replace(found, image=pushed)
        found = replace(found, note=note, changes=staying_lines(decision), finished=now())
        if not self.dry_run:
            self.workspace.save(found if ours else replace(found, status=status))
        return replace(found, status=status)


def _refusal(cell: Cell, decision: Decision, record: CellResult | None) -> CellResult:
    if record and decision.state == "failed":
        return replace(record, note="not published")
    message = f"{cell.id} has no passing image for its current inputs"
    fix = "Run `imgbuild matrix build`."
    if record and record.release != cell.release:
        fix = (
            f"It was built for release {record.release or 'dev'}. Give both commands one --release."
        )
    if decision.state == "unsigned":
        message = f"{decision.dated} is not signed with this key, and was not tested here"
        fix = "Run `imgbuild matrix test --candidate`, then publish again."
    finding = Finding("build-failed", "error", message, fix)
    why = record.findings if record and record.status != "passed" else ()
    return result(cell, "failed", "not published", findings=(finding, *why))
