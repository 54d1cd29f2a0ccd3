"""`matrix publish` for one image: it reads the state, and does what release/decide.py says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from imgbuild.build.inputs import source_hash
from imgbuild.errors import CellFailed, Halt
from imgbuild.manifest import SHARED_DIGITS
from imgbuild.model import NO_RELEASE, Built, Cell, Finding, RunRecord, now
from imgbuild.release import decide, tags
from imgbuild.release.cosign import Cosign
from imgbuild.release.decide import Candidate, Decision, State
from imgbuild.release.history import Sign, TagHistory
from imgbuild.release.history import Upload as UploadAction
from imgbuild.report.sbom import sbom
from imgbuild.support.text import some_of
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.publish.lookup import current_inputs, describe_pushed_image
from imgbuild.workflow.publish.tag_moves import Publication, carry_out, today
from imgbuild.workflow.publish.upload import Upload
from imgbuild.workflow.results import Refused, make_record
from imgbuild.workflow.schedule import Run


@dataclass(frozen=True, kw_only=True)
class Options:
    base: str | None
    require_gpu: bool
    dry_run: bool
    key: str | None
    dated_only: bool = False


@dataclass(frozen=True)
class _Standing:
    """What this machine knows of a cell as its files are today."""

    cell: Cell
    built: Built  # the hashes of its image, as far as they are known
    record: RunRecord | None = None  # of that image, if it was built or tested here


def has_passed_gate(cell: Cell, record: RunRecord) -> bool:
    """Say whether an image has passed on each GPU of `tested_on`, or else on any."""
    tested = record.test_run.on_gpus
    return bool(tested) and tested.issuperset(cell.config.tested_on)


class Publisher:
    def __init__(self, run: Run, options: Options) -> None:
        self.matrix, self.workspace, self.progress = run.matrix, run.workspace, run.progress
        self.options, self.dry_run, self.connect = options, options.dry_run, run.connect
        registries = {cell.repository: tags.open_registry(cell) for cell in run.matrix.cells}
        key = options.key
        self.signers = {
            n: Cosign(r, key).unlock() for n, r in registries.items() if key is not None
        }

        self._signed = set[str]()  # the digests that this run has signed, or would sign

    def verifier(self, cell: Cell) -> Callable[[str], bool] | None:
        """Return the function that says whether a digest is signed, if images must be signed."""
        if signer := self.signers.get(cell.repository):
            return lambda digest: (
                f"{cell.repository}@{digest}" in self._signed or signer.verifies(digest)
            )
        return None

    def sign(self, cell: Cell, digest: str, bill_of_materials: str | None) -> None:
        if not self.dry_run:
            self.progress(cell.key, "signing")
            self.signers[cell.repository].sign(digest, bill_of_materials)
        self._signed.add(f"{cell.repository}@{digest}")

    def publish(self, cell: Cell) -> RunRecord:
        """Push a cell's image and move its tags."""
        standing, uploaded = self._standing(cell), list[str]()
        record = standing.record

        def decide_next(history: TagHistory) -> Decision:
            candidate = self._candidate(standing, history, next(iter(uploaded), None))
            decision = self._decide(standing, history, candidate)
            if decision.state in ("failed", "unbuilt", "unsigned"):
                raise Refused(self._refusal(cell, decision.state, decision.dated, record))
            return decision

        def perform(action: UploadAction | Sign) -> None:
            assert record, "only an image that passed here is sent or signed"
            if isinstance(action, Sign):
                named = replace(record, image=replace(record.image, digest=action.digest))
                self.sign(cell, action.digest, sbom(named))
                return
            upload, say = (
                Upload(cell, record, self.matrix.compression, self.connect),
                partial(self.progress, cell.key),
            )
            uploaded.append(
                upload.preview() if self.dry_run else upload.send(self.workspace.key, say)
            )

        publication = carry_out(cell, cell.key, decide_next, perform, dry_run=self.dry_run)
        publication.require_release_tags()
        is_waiting = publication.is_waiting and not cell.is_part  # an index is what waits
        return self._ending(standing, publication).in_registry(is_waiting=is_waiting)

    def pushed_digest(self, cell: Cell) -> str | None:
        """Return what `publish` would give the cell's tags, if the registry has that already."""
        history = tags.read_history(tags.open_registry(cell), cell.key)
        standing = self._standing(cell)
        dated = history.find_image(*self._identify(standing, history))
        if not dated and not standing.record:
            raise Refused(self._refusal(cell, "unbuilt", "", None))
        return history.tags[dated] if dated else None

    def _standing(self, cell: Cell) -> _Standing:
        """Find the cell's record. The engine is asked only if the latest is of other files."""
        latest = self.workspace.latest(cell)
        try:
            source = source_hash(cell, Preparer(self.workspace).files(cell))
        except CellFailed:
            if latest and latest.status == "failed":  # a failed cell has no lockfile
                raise Refused(replace(latest, note="not published")) from None
            raise
        is_on_base = latest and self.options.base in (None, latest.built.base)
        if latest and latest.built.source == source and is_on_base:
            return _Standing(cell, latest.built, latest if latest.is_of_tested_image else None)
        try:
            engine = self.connect()
        except Halt:
            raise Refused(self._refusal(cell, "unbuilt", "", latest)) from None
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
            dated_only=self.options.dated_only,
            is_signed=is_signed,
            own_tags=partial(tags.find_own_tags, cell),
        )

    def _identify(self, standing: _Standing, history: TagHistory) -> tuple[str, str | None]:
        """Return the hash in the image's dated tag, and the image's identity with its seal.

        With no image here, the hash is that of the image which these inputs last gave.
        """
        built, recipe = standing.built, str(standing.built.recipe)
        if standing.record and built.sealed_identity:
            return recipe[:SHARED_DIGITS] + built.sealed_identity[
                :SHARED_DIGITS
            ], built.sealed_identity
        return (history.find_latest_build(recipe) or recipe)[-12:], None

    def _candidate(self, standing: _Standing, history: TagHistory, digest: str | None) -> Candidate:
        cell, (tag_hash, identity) = standing.cell, self._identify(standing, history)
        if not (record := standing.record):
            return Candidate(tag_hash=tag_hash)
        has_passed = record.status == "passed"
        is_to_send = has_passed and not (digest or history.find_image(tag_hash, identity))
        return Candidate(
            tag_hash=tag_hash,
            sealed_identity=identity,
            recipe=record.built.recipe,
            source=record.built.source,
            failed=not has_passed,
            is_here=is_to_send
            and Upload(cell, record, self.matrix.compression, self.connect).is_possible(),
            digest=digest,
            gpu_tested=has_passed_gate(cell, record),
        )

    def _ending(self, standing: _Standing, publication: Publication) -> RunRecord:
        cell, ours, history = standing.cell, standing.record, publication.history
        dated, is_withdrawn = publication.decision.dated, publication.decision.state == "withdrawn"
        status, note, changes = publication.status, publication.note, tuple[str, ...]()
        if cell.is_part:
            status, note, pushed = (
                "passed",
                "pushed",
                tags.describe_pushed_image(cell.repository, history, dated),
            )
        else:
            pushed, changes = publication.image(), publication.describe_tags()
        if ours and self.dry_run and publication.is_new:
            image = replace(ours.image, digest=publication.digest if cell.is_part else None)
            note = f"would push {dated}" if cell.is_part else note
            return replace(ours, note=note, changes=changes, image=image)
        if ours:
            found = replace(ours, image=replace(pushed, id=ours.image.id, size=ours.image.size))
            size = tags.pull_bytes(tags.open_registry(cell), publication.digest)
            found = found.in_registry(withdrawn=is_withdrawn, pull_bytes=size)
        else:
            found = replace(
                describe_pushed_image(cell, history, dated, standing.built, note), image=pushed
            )
        found = replace(found, note=note, changes=changes, finished=now())
        if not self.dry_run:
            self.workspace.save(found if ours else replace(found, status=status))
        return replace(found, status=status)

    def _refusal(self, cell: Cell, state: State, dated: str, record: RunRecord | None) -> RunRecord:
        record = record or self.workspace.latest(cell)
        if record and state == "failed":
            return replace(record, note="not published")
        message = f"{cell.id} has no passing image for its current inputs"
        fix, evidence = "Run `imgbuild matrix build`.", tuple[str, ...]()
        if state == "unsigned":
            message = f"{dated} is not signed with this key, and was not tested here"
            fix = "Run `imgbuild matrix test --candidate`, then publish again."
        elif record and record.release != cell.release:
            built_for = record.release or NO_RELEASE
            fix = f"It was built for release {built_for}. Give both commands one --release."
        elif changed := self.workspace.changed_files(cell, Preparer(self.workspace).files(cell)):
            evidence = (f"since the build, {some_of(changed, 5)} changed",)
            fix += " If the image does not need such a file, name the file in .dockerignore."
        finding = Finding("build-failed", "error", message, fix, evidence)
        why = record.findings if record and record.status != "passed" else ()
        return make_record(cell, "failed", "not published", findings=(finding, *why))
