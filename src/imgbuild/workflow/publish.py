"""`matrix publish` for one image: it reads the state, and does what release/decide.py says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from imgbuild.build.inputs import source_hash
from imgbuild.engine.client import Engine
from imgbuild.errors import CellFailed, Halt
from imgbuild.model import Built, Cell, CellResult, Finding, Status, now
from imgbuild.release import decide, tags
from imgbuild.release.cosign import Cosign
from imgbuild.release.decide import Candidate, Decision, State
from imgbuild.release.history import Action, Create, Point, Sign, TagHistory
from imgbuild.report.sbom import sbom
from imgbuild.workflow.prepare import Preparer
from imgbuild.workflow.pushed import as_pushed, current_inputs
from imgbuild.workflow.results import Refused, result
from imgbuild.workflow.schedule import Run
from imgbuild.workflow.upload import Upload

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


@dataclass(frozen=True)
class _Standing:
    """What this machine knows of a cell as its files are today."""

    cell: Cell
    built: Built  # the hashes of its image, as far as they are known
    record: CellResult | None = None  # of that image, if it was built or tested here


def today() -> str:
    return f"{datetime.now(UTC):%Y%m%d}"


def settled(decision: Decision, written: list[str]) -> Decision:
    """Return a run's last decision, as "published" if an earlier one wrote any tag."""
    is_new = decision.state == "unchanged" and written
    return replace(decision, state="published") if is_new else decision


def naming_tags(cell: Cell, history: TagHistory, decision: Decision) -> list[str]:
    """List the project's tags that may name the image now."""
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
        """Push a cell's image and move its tags, deciding again after each step."""
        standing, uploaded, written = self._standing(cell), None, list[str]()
        record = standing.record
        while True:
            history = tags.history(tags.registry_of(cell), cell.key, *written)
            candidate = self._candidate(standing, history, uploaded)
            decision = self._decide(standing, history, candidate)
            if decision.state in ("failed", "unbuilt", "unsigned"):
                raise Refused(
                    _refusal(
                        cell, decision.state, decision.dated, record or self.workspace.latest(cell)
                    )
                )
            if decision.state == "taken":
                raise tags.taken(cell, decision.staying[0][0])
            if self.dry_run and decision.dated in history.tags and decision.state == "uploading":
                decision = replace(decision, state="published")  # only its release's tag is new
            if self.dry_run and record and decision.state == "uploading":
                held = self.options.require_gpu and cell.targets.archs and not candidate.gpu_tested
                then = "wait for a GPU test" if held else "move its tag"
                return replace(record, note=f"would push {decision.dated} and {then}")
            for action in () if self.dry_run else decision.actions:
                uploaded = self._do(action, cell, record) or uploaded
                written += [action.tag] if isinstance(action, Create | Point) else []
            if decision.state != "uploading":
                break
        if candidate.digest != history.tags[decision.dated]:  # another runner's image came first
            standing = replace(standing, record=None)
        return self._ending(standing, settled(decision, written), written)

    def pushed_digest(self, cell: Cell) -> str | None:
        """Return what `publish` would give the cell's tags, if the registry has that already."""
        history = tags.history(tags.registry_of(cell), cell.key)
        same = history.dated(self._inputs(self._standing(cell), history))
        return history.tags[same[0]] if same else None

    def _standing(self, cell: Cell) -> _Standing:
        """Find the cell's record. The engine is asked only if the latest is of other files."""
        latest = self.workspace.latest(cell)
        try:
            source = source_hash(cell, Preparer(self.workspace).files(cell))
        except CellFailed:
            if latest and latest.status == "failed":  # a failed cell has no lock
                raise Refused(replace(latest, note="not published")) from None
            raise
        is_on_base = latest and self.options.base in (None, latest.built.base)
        if latest and latest.built.source == source and is_on_base:
            return _Standing(cell, latest.built, latest if latest.image.id else None)
        try:
            engine = Engine()
        except Halt:
            raise Refused(_refusal(cell, "unbuilt", "", latest)) from None
        inputs = current_inputs(engine, self.workspace, cell, self.options.base)
        tagged = engine.image(cell.tag, cell.platform)
        for record in (latest, tagged and self.workspace.record(tagged.id)):
            if record and record.image.id and record.built.recipe == inputs.recipe:
                return _Standing(cell, record.built, record)
        return _Standing(cell, Built(base=inputs.override, source=source, recipe=inputs.recipe))

    def _decide(self, standing: _Standing, history: TagHistory, candidate: Candidate) -> Decision:
        cell, is_signed = standing.cell, self.verifier(standing.cell)
        if cell.is_part:
            source = str(standing.built.source)
            return decide.offer(history, candidate, source, today=today(), is_signed=is_signed)
        gate = self.options.require_gpu and bool(cell.targets.archs)
        return decide.publish(
            history,
            candidate,
            today=today(),
            require_gpu=gate,
            is_signed=is_signed,
            own_tags=partial(tags.own_tags, cell),
        )

    def _inputs(self, standing: _Standing, history: TagHistory) -> str:
        """Return the hash in the image's dated tag. Where apt has a part, it may be the newest."""
        cell, known, recipe = standing.cell, standing.built.inputs, str(standing.built.recipe)
        if not known and cell.requirements.apt:
            known = tags.inputs_of(tags.registry_of(cell), history, recipe)
        return known or recipe

    def _candidate(self, standing: _Standing, history: TagHistory, digest: str | None) -> Candidate:
        cell, inputs = standing.cell, self._inputs(standing, history)
        if not (record := standing.record):
            return Candidate(inputs=inputs)
        for tag in (same := history.dated(inputs))[:1]:
            sealed = tags.sealed_in(tags.registry_of(cell), history.tags[tag])
            if sealed and sealed.fingerprint == record.built.fingerprint:
                digest = history.tags[tag]
        is_to_send = record.status == "passed" and not (digest or same)
        return Candidate(
            inputs=inputs,
            failed=record.status != "passed",
            is_here=is_to_send and Upload(cell, record, self.matrix.compression).is_possible(),
            digest=digest,
            gpu_tested=bool(record.test_run.on_gpus),
        )

    def _do(self, action: Action, cell: Cell, record: CellResult | None) -> str | None:
        """Carry out one action. An upload returns its digest."""
        if isinstance(action, Create | Point):
            tags.write(tags.registry_of(cell), action)
            return None
        assert record, "only an image that passed here is sent or signed"
        if isinstance(action, Sign):
            self.progress(cell.key, "signing")
            named = replace(record, image=replace(record.image, digest=action.digest))
            self.signers[cell.repository].sign(action.digest, sbom(named))
            return None
        upload = Upload(cell, record, self.matrix.compression)
        return upload.send(self.workspace.key, partial(self.progress, cell.key))

    def _ending(self, standing: _Standing, decision: Decision, written: list[str]) -> CellResult:
        cell, built, ours = standing.cell, standing.built, standing.record
        registry = tags.registry_of(cell)
        status, note = ENDINGS["offered" if cell.is_part else decision.state]
        if self.dry_run and decision.state == "published":
            note = f"would move its tag to {decision.dated}"
        history = tags.history(registry, cell.key, *written)
        own = () if cell.is_part else naming_tags(cell, history, decision)
        pushed = tags.pushed_image(cell.repository, history, decision.dated, own)
        if ours:
            found = replace(ours, image=replace(pushed, id=ours.image.id, size=ours.image.size))
            size = tags.pull_bytes(registry, str(pushed.digest))
            found = found.in_registry(withdrawn=decision.state == "withdrawn", pull_bytes=size)
        else:
            found = as_pushed(cell, built.recipe, history, decision.dated, built.base, note)
            found = replace(found, image=pushed)
        found = replace(found, note=note, changes=staying_lines(decision), finished=now())
        if not self.dry_run:
            self.workspace.save(found if ours else replace(found, status=status))
        return replace(found, status=status)


def _refusal(cell: Cell, state: State, dated: str, record: CellResult | None) -> CellResult:
    if record and state == "failed":
        return replace(record, note="not published")
    message = f"{cell.id} has no passing image for its current inputs"
    fix = "Run `imgbuild matrix build`."
    if record and record.release != cell.release:
        fix = (
            f"It was built for release {record.release or 'dev'}. Give both commands one --release."
        )
    if state == "unsigned":
        message = f"{dated} is not signed with this key, and was not tested here"
        fix = "Run `imgbuild matrix test --candidate`, then publish again."
    finding = Finding("build-failed", "error", message, fix)
    why = record.findings if record and record.status != "passed" else ()
    return result(cell, "failed", "not published", findings=(finding, *why))
