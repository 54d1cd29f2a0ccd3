"""What follows a build: testing an image again, publishing it, and taking it back."""

from dataclasses import replace

from imgbuild import manifest as manifests
from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, ImageInfo
from imgbuild.engine.containers import Containers
from imgbuild.errors import CellFailed
from imgbuild.matrix.expand import Matrix
from imgbuild.model import Cell, CellResult, Finding
from imgbuild.pipeline.build import cell_log, default_network
from imgbuild.pipeline.inputs import Bases
from imgbuild.pipeline.prepare import Preparer
from imgbuild.pipeline.schedule import Progress, Refused, result
from imgbuild.pipeline.seal import now
from imgbuild.pipeline.smoke import Mode, Tester
from imgbuild.pipeline.workspace import Workspace
from imgbuild.publish import promote, tags
from imgbuild.render.context import render


class Releaser:
    def __init__(
        self, matrix: Matrix, workspace: Workspace, base: str | None, progress: Progress
    ) -> None:
        self.matrix, self.workspace, self.base, self.progress = matrix, workspace, base, progress
        self.bases = Bases()

    def _current(self, engine: Engine, cell: Cell) -> CellResult:
        """The cell as its files stand now, with the base that it was last built on."""
        lock = Preparer(self.workspace, self.progress).locked(cell)
        latest = self.workspace.latest(cell)
        base = self.base or (latest.base if latest else None)
        inputs = self.bases.inputs(engine, cell, render(cell, lock, self.workspace.images), base)
        return result(
            cell,
            "skipped",
            inputs=inputs.hash,
            base=base,
            labels=dict(cell.labels),
            components=tuple(lock.components()),
        )

    def test(
        self, cell: Cell, mode: Mode, network: str | None, *, candidate: bool, name: str | None
    ) -> CellResult:
        engine = Engine()
        repository = self.matrix.repository
        found = result(cell, "skipped")
        if candidate:
            found = self._current(engine, cell)
            if not (pushed := tags.published(self.matrix, found)):
                fix = "Run `imgbuild matrix publish --require-gpu` where it was built."
                raise CellFailed(
                    "build-failed", f"no image of {cell.id} with these inputs is pushed", fix
                )
            found, name = pushed, f"{repository}@{pushed.image.digest}"
        image = engine.image(name or self.matrix.tag(cell))
        if not image and name:
            self.progress(cell.id, f"pulling {name}")
            image = transfer.pull(
                engine, name, from_env=name.startswith((f"{repository}@", f"{repository}:"))
            )
        if not image:
            raise CellFailed(
                "build-failed", f"{cell.id} is not built", "Run `imgbuild matrix build`."
            )
        found = self._known(cell, image, found)
        if name and "@" in name:
            found = replace(found, image=replace(found.image, digest=name.rpartition("@")[2]))
        self.progress(cell.id, "testing")
        with cell_log(self.workspace, cell, "a") as log:
            tester = Tester(Containers(engine, self.workspace.key), cell, image.id, log)
            found = tester.test(found, mode, default_network(engine, network))
        found = replace(found, note="", finished=now())
        self.workspace.save(found)
        return found

    def _known(self, cell: Cell, image: ImageInfo, found: CellResult) -> CellResult:
        """An image's record, or one made from its manifest on a machine that did not build it."""
        sealed = manifests.from_labels(image.labels)
        if not sealed or sealed.id != cell.id:
            fix = "Build it with `imgbuild matrix build`, or select its cell with --only."
            raise CellFailed("unknown-build", f"that image was not sealed as {cell.id}", fix)
        record = self.workspace.record(image.id) or replace(
            found,
            stacks=sealed.stacks,
            archs=sealed.archs,
            inputs=sealed.inputs,
            image=replace(found.image, id=image.id, size=image.size),
        )
        return replace(record, findings=sealed.findings)

    def publish(self, cell: Cell, *, require_gpu: bool, dry_run: bool) -> CellResult:
        registry, engine = tags.registry_of(self.matrix), Engine()
        latest = self.workspace.latest(cell)
        try:
            current = self._current(engine, cell)
        except CellFailed:
            if latest and latest.status == "failed":  # so its lock was never written
                raise Refused(replace(latest, note="not published")) from None
            raise
        present = registry.tags()
        same = tags.dated_among(present, cell.id, str(current.inputs))
        dated = same[-1] if same else tags.dated(cell.id, str(current.inputs))
        record = self._record(engine, cell, current)
        if record and record.status == "failed":
            raise Refused(replace(record, note="not published"))
        if not same:
            if not record or not engine.image(str(record.image.id)):
                raise Refused(_unbuilt(current, latest))
            if dry_run:
                return replace(record, note=f"would push {dated}" + _then(record, require_gpu))
            promote.push(
                engine,
                registry,
                self.matrix.repository,
                str(record.image.id),
                dated,
                lambda text: self.progress(cell.id, text),
            )
        digest = registry.digest(dated)
        # An earlier run may have pushed another image from the same inputs; tests of ours
        # say nothing about that one.
        if same and record and not self._is(record, dated, digest):
            record = None
        found = record or current
        if registry.digest(cell.id) == digest and same:
            found = replace(found, status="skipped", note="unchanged")
        elif dated + tags.WITHDRAWN in present:
            found = replace(found, status="skipped", note="withdrawn by a rollback")
        elif require_gpu and not _gpu_tested(found):
            found = replace(found, status="passed", note="pushed; its tag waits for a GPU test")
        elif dry_run:
            return replace(found, status="passed", note=f"would move its tag to {dated}")
        else:
            promote.move(registry, cell.id, dated)
            found = replace(found, status="passed", note="published")
        seen = tags.describe(registry, self.matrix.repository, dated, found)
        image = replace(found.image, tags=seen.image.tags, digest=digest)
        found = replace(found if record else seen, image=image, finished=now())
        if not dry_run:
            self.workspace.save(replace(found, status="passed") if record else found)
        return found

    def _record(self, engine: Engine, cell: Cell, current: CellResult) -> CellResult | None:
        """The run record for the current inputs: the latest, or else the tagged image's."""
        tagged = engine.image(self.matrix.tag(cell))
        records = (self.workspace.latest(cell), tagged and self.workspace.record(tagged.id))
        return next((r for r in records if r and r.image.id and r.inputs == current.inputs), None)

    def _is(self, record: CellResult, tag: str, digest: str | None) -> bool:
        manifest = tags.registry_of(self.matrix).image_manifest(tag) or {}
        return record.image.digest == digest or record.image.id in (
            digest,
            manifest.get("config", {}).get("digest"),
        )

    def roll_back(self, cell: Cell, to: str | None, *, dry_run: bool) -> CellResult:
        registry = tags.registry_of(self.matrix)
        tag = promote.roll_back(registry, cell.id, to, dry_run=dry_run)
        found = result(cell, "passed", f"{'would move' if dry_run else 'moved'} to {tag}")
        return tags.describe(registry, self.matrix.repository, tag, found)


def _gpu_tested(record: CellResult) -> bool:
    return any(support.basis == "tested" for support in record.archs.values())


def _then(record: CellResult, require_gpu: bool) -> str:
    return (
        " and wait for a GPU test"
        if require_gpu and not _gpu_tested(record)
        else " and move its tag"
    )


def _unbuilt(current: CellResult, latest: CellResult | None) -> CellResult:
    finding = Finding(
        cause="build-failed",
        severity="error",
        message=f"{current.id} has no passing image for its current inputs",
        fix="Run `imgbuild matrix build`.",
    )
    why = latest.findings if latest and latest.status != "passed" else ()
    return replace(current, note="not published", findings=(finding, *why))
