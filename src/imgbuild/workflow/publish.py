"""Publishing and rolling back: reading the state, and doing what publish/decide.py says."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Protocol

from imgbuild import manifest as manifests
from imgbuild.build.inputs import Bases, Recipe
from imgbuild.engine.client import Engine
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.model import Cell, CellResult, Finding, Image, Status
from imgbuild.oci.push import Pusher
from imgbuild.oci.registry import Registry
from imgbuild.release import decide, tags
from imgbuild.release.cosign import Cosign
from imgbuild.release.decide import Candidate, Decision, Shelf
from imgbuild.spec.expand import Matrix
from imgbuild.workflow.prepare import Preparer
from imgbuild.workflow.results import Refused, now, origin_of, result
from imgbuild.workflow.schedule import Progress
from imgbuild.workflow.workspace import Workspace

_ENDINGS: dict[str, tuple[Status, str]] = {
    "unchanged": ("skipped", "unchanged"),
    "withdrawn": ("skipped", "withdrawn by a rollback"),
    "held": ("passed", "pushed; its tag waits for a GPU test"),
    "published": ("passed", "published"),
}


class Sbom(Protocol):
    def __call__(self, result: CellResult) -> str: ...


def current_recipe(engine: Engine, workspace: Workspace, cell: Cell, base: str | None) -> Recipe:
    """The cell as its files stand now, with the base that it was last built on."""
    latest = workspace.latest(cell)
    context = Preparer(workspace).context(cell)
    return Bases().recipe(engine, cell, context, base or (latest.base if latest else None))


def pushed_image(repository: str, shelf: Shelf, dated: str) -> Image:
    digest = shelf.tags[dated]
    names = [dated, *[shelf.id] * (shelf.tags.get(shelf.id) == digest)]
    return Image(tags=tuple(f"{repository}:{name}" for name in names), digest=digest)


def as_pushed(
    matrix: Matrix, registry: Registry, recipe: Recipe, shelf: Shelf, dated: str, note: str
) -> CellResult:
    """The result for an image that this machine has no record of, from the registry alone."""
    image = pushed_image(matrix.repository, shelf, dated)
    sealed = tags.whole_manifest(registry, str(image.digest))
    if not sealed or sealed.recipe != recipe.hash:
        fix = "Delete that tag, or change the row so that its inputs differ."
        raise CellFailed("unknown-build", f"imgbuild did not seal {image.tags[0]}", fix)
    found = result(
        recipe.cell,
        "skipped",
        note,
        assessment=sealed.assessment,
        resolved=sealed.version,
        origin=origin_of(sealed, recipe.source, recipe.override),
        image=image,
    )
    return replace(found, withdrawn=len(image.tags) == 1 and shelf.withdrawn(dated))


class Publisher:
    def __init__(
        self,
        matrix: Matrix,
        workspace: Workspace,
        progress: Progress,
        *,
        base: str | None,
        require_gpu: bool,
        dry_run: bool,
        key: str | None,
        sbom: Sbom,
    ) -> None:
        self.matrix, self.workspace, self.progress, self.sbom = matrix, workspace, progress, sbom
        self.base, self.require_gpu, self.dry_run = base, require_gpu, dry_run
        self.registry = tags.registry_of(matrix)
        self.cosign = Cosign(self.registry, key).unlock() if key is not None else None

    def publish(self, cell: Cell) -> CellResult:
        engine, latest = Engine(), self.workspace.latest(cell)
        try:
            recipe = current_recipe(engine, self.workspace, cell, self.base)
        except CellFailed:
            if latest and latest.status == "failed":  # so its lock was never written
                raise Refused(replace(latest, note="not published")) from None
            raise
        record = self._record(engine, recipe)
        uploaded = created = None
        while True:
            shelf = tags.shelf(self.registry, cell.id, also=created)
            candidate = self._candidate(engine, recipe, record, shelf, uploaded)
            decision = decide.publish(
                shelf,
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
                uploaded = self._do(action, engine, record, shelf) or uploaded
            if decision.state != "uploading":
                break
            created = decision.dated if decision.actions != (decide.Upload(),) else None
        ours = record if candidate.digest == shelf.tags[decision.dated] else None
        return self._ending(recipe, decision, ours)

    def _record(self, engine: Engine, recipe: Recipe) -> CellResult | None:
        """The run record for today's recipe: the latest, or else the tagged image's."""
        tagged = engine.image(self.matrix.tag(recipe.cell))
        records = (self.workspace.latest(recipe.cell), tagged and self.workspace.record(tagged.id))
        return next((r for r in records if r and r.image.id and r.recipe == recipe.hash), None)

    def _candidate(
        self,
        engine: Engine,
        recipe: Recipe,
        record: CellResult | None,
        shelf: Shelf,
        uploaded: str | None,
    ) -> Candidate:
        if not record:
            pushed = None if recipe.is_whole else self._pushed_inputs(recipe, shelf)
            return Candidate(inputs=pushed or recipe.hash)
        digest = uploaded
        for tag in shelf.dated(str(record.inputs))[:1]:
            sealed = tags.sealed_in(self.registry, shelf.tags[tag])
            if sealed and sealed.fingerprint == record.fingerprint:
                digest = shelf.tags[tag]
        return Candidate(
            inputs=str(record.inputs),
            failed=record.status != "passed",
            in_engine=bool(engine.image(str(record.image.id))),
            digest=digest,
            gpu_tested=bool(record.trial.on_gpus),
        )

    def _pushed_inputs(self, recipe: Recipe, shelf: Shelf) -> str | None:
        """Those that `build --skip-published` found here, or else the newest."""
        latest = self.workspace.latest(recipe.cell)
        if latest and latest.recipe == recipe.hash and latest.inputs:
            return latest.inputs
        return tags.inputs_of(self.registry, shelf, recipe.hash)

    def _do(
        self, action: decide.Action, engine: Engine, record: CellResult | None, shelf: Shelf
    ) -> str | None:
        """An upload returns its digest."""
        if isinstance(action, decide.Create | decide.Point):
            write_tag(self.registry, action)
            return None
        assert record, "only an image that passed here is sent or signed"
        if isinstance(action, decide.Sign):
            assert self.cosign
            self.progress(record.id, "signing")
            named = replace(record, image=replace(record.image, digest=action.digest))
            self.cosign.sign(action.digest, self.sbom(named))
            return None
        if not (image := engine.image(str(record.image.id))):
            raise Unavailable(f"the image of {record.id} has been removed", "Build it again.")
        pusher = Pusher(
            self.registry, self.matrix.compression, lambda text: self.progress(record.id, text)
        )
        return pusher.push(engine, image, [shelf.tags[tag] for tag in shelf.dated()[-1:]])

    def _ending(self, recipe: Recipe, decision: Decision, ours: CellResult | None) -> CellResult:
        status, note = _ENDINGS[decision.state]
        if self.dry_run and decision.state == "published":
            note = f"would move its tag to {decision.dated}"
        moved = decision.state == "published" and not self.dry_run
        shelf = tags.shelf(self.registry, recipe.cell.id, also=recipe.cell.id if moved else None)
        if decision.dated not in shelf.tags:
            shelf = tags.shelf(self.registry, recipe.cell.id, also=decision.dated)
        if ours:
            pushed = pushed_image(self.matrix.repository, shelf, decision.dated)
            image = replace(pushed, id=ours.image.id, size=ours.image.size)
            found = replace(ours, image=image, withdrawn=decision.state == "withdrawn")
        else:
            found = as_pushed(self.matrix, self.registry, recipe, shelf, decision.dated, note)
        found = replace(found, note=note, finished=now())
        if not self.dry_run:
            self.workspace.save(found if ours else replace(found, status=status))
        return replace(found, status=status)


def write_tag(registry: Registry, action: decide.Create | decide.Point) -> None:
    if not (manifest := registry.manifest(action.digest)):
        raise Unavailable(f"{registry.name}@{action.digest} has gone", "Run again.")
    registry.put(action.tag, manifest, replace=isinstance(action, decide.Point))


def _refusal(cell: Cell, decision: Decision, record: CellResult | None) -> CellResult:
    if record and decision.state == "failed":
        return replace(record, note="not published")
    message = f"{cell.id} has no passing image for its current inputs"
    fix = "Run `imgbuild matrix build`."
    if decision.state == "unsigned":
        message = f"{decision.dated} is not signed with this key, and was not tested here"
        fix = "Run `imgbuild matrix test --candidate`, then publish again."
    finding = Finding(cause="build-failed", severity="error", message=message, fix=fix)
    why = record.findings if record and record.status != "passed" else ()
    return result(cell, "failed", "not published", findings=(finding, *why))


def roll_back(
    matrix: Matrix, workspace: Workspace, cell: Cell, to: str | None, *, dry_run: bool
) -> CellResult:
    registry = tags.registry_of(matrix)
    shelf = tags.shelf(registry, cell.id)
    decision = decide.roll_back(shelf, to)
    if not dry_run:
        for action in decision.actions:
            assert isinstance(action, decide.Point)
            write_tag(registry, action)
        shelf = tags.shelf(registry, cell.id)
        latest = workspace.latest(cell)
        for dated in shelf.dated(latest.inputs)[:1] if latest and latest.inputs else ():
            assert latest
            withdrawn = dated != decision.dated and shelf.withdrawn(dated)
            workspace.save(replace(latest, withdrawn=withdrawn, finished=now()))
    image = pushed_image(matrix.repository, shelf, decision.dated)
    sealed = manifests.from_labels(registry.labels(str(image.digest)))
    note = f"{'would move' if dry_run else 'moved'} to {decision.dated}"
    if not sealed:
        return result(cell, "passed", note, image=image)
    return result(
        cell, "passed", note, assessment=sealed.assessment, resolved=sealed.version, image=image
    )
