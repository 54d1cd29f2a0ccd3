"""`matrix build` for one cell: from its lock to its tag."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from imgbuild.build import own
from imgbuild.build.backend import Backend
from imgbuild.build.bases import Bases, check_runs
from imgbuild.build.choice import Name, choose
from imgbuild.build.inputs import BuildInputs, debian_on_offer, inputs_of
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.gpus import gpu_offer
from imgbuild.errors import BadInput, Halt, Unavailable
from imgbuild.manifest import Manifest
from imgbuild.model import Cell, CellResult, Component, Finding, ImageRef, TestRun, now
from imgbuild.release import tags
from imgbuild.render import folder
from imgbuild.render.context import Context, Files
from imgbuild.seal.settings import as_shipped
from imgbuild.support import cancel
from imgbuild.support.once import Once
from imgbuild.testing.same import tests_agree
from imgbuild.testing.tester import Mode, Tester, require_gpus
from imgbuild.workflow.as_written import AsWritten
from imgbuild.workflow.make import LaidOut, Making, untested_name
from imgbuild.workflow.prepare import Preparer
from imgbuild.workflow.pushed import as_pushed
from imgbuild.workflow.results import of_image, remarks
from imgbuild.workflow.schedule import Run, committing


@dataclass(frozen=True, kw_only=True)
class Options:
    base: str | None = None
    network: str | None = None
    builder: Name = "auto"
    device: Mode = "auto"
    locked: bool = False
    use_cache: bool = True
    pull: bool = False
    skip_published: bool = False
    adopt: bool = False  # take the image that `docker buildx bake` made, and build none


class Builder:
    def __init__(self, run: Run, options: Options) -> None:
        self.matrix, self.workspace, self.progress = run.matrix, run.workspace, run.progress
        self.options, self.preparer = options, Preparer(run.workspace, run.progress)
        self.bases = Bases(refresh=options.pull, follow=options.skip_published)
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

    def run(self, cell: Cell) -> CellResult:
        """Build a cell, unless its image is published or up to date."""
        while True:
            with suppress(own.Misread):
                found = self._attempt(cell)
                break
            self.progress(cell.key, "building again, with all that its Dockerfile uses")
        return found

    def _files(self, cell: Cell) -> tuple[Files, Callable[[], tuple[str, ...]]]:
        """Return a cell's files, and a function that judges its lock and lists the changes."""
        if cell.is_as_written:
            return self.preparer.files(cell), tuple
        options = self.options
        folder.check_is_ours(self.workspace.folder(cell))
        frozen = options.locked or options.adopt
        locked = cache(partial(self.preparer.locked, cell, frozen=frozen, base=options.base))
        # Judging a lock can take downloads, which a cell that is published already does not need.
        lock = None if frozen and options.skip_published else locked()[0]
        return self.preparer.context(cell, lock), lambda: locked()[1].changes

    def _attempt(self, cell: Cell) -> CellResult:
        options, (context, judge_lock) = self.options, self._files(cell)
        engine = Engine()
        containers = Containers(engine, self.workspace.key, cell.platform)
        inputs = inputs_of(self.bases, engine, cell, context, options.base)
        offered, outage = list[Component](), None
        try:
            offered = [] if options.adopt else self._debian(containers, inputs)
        except Unavailable as error:
            if options.skip_published or isinstance(error, Halt):
                raise
            outage = error
        if options.skip_published and (published := self._published(inputs, offered)):
            with committing:
                self._write_lock(cell, context)
            return self._with_unchecked_bases(inputs, published)
        changes = judge_lock()
        for base in [inputs.base] if inputs.base else list(inputs.others.values())[:1]:
            if not inputs.base and base.platform == cell.platform:
                check_runs(containers, base)
            if options.device == "gpu" and cell.targets.archs:  # before the build, not after it
                require_gpus(gpu_offer(containers, base.id), "gpu")
        found = replace(self._build(containers, context, inputs, offered), changes=changes)
        if found.status != "passed":
            return found
        found = self._with_unchecked_bases(inputs, self._commit(engine, cell, context, found))
        return _warned(found, outage.message, outage.fix) if outage else found

    def _with_unchecked_bases(self, inputs: BuildInputs, found: CellResult) -> CellResult:
        fix = "Log in to its registry, or check the network. A base that you built needs nothing."
        names = [*([inputs.base_name] if inputs.base else []), *inputs.others]
        for name in self.bases.unchecked.intersection(names):
            found = _warned(found, f"{name} could not be checked for a newer image", fix)
        return found

    def _write_lock(self, cell: Cell, context: Files) -> None:
        if isinstance(context, Context):
            place = self.workspace.folder(cell)
            folder.write(context, place, whole=folder.is_rendered(place), exact=False)

    def _debian(self, containers: Containers, inputs: BuildInputs) -> list[Component]:
        if inputs.is_fully_locked:
            return []
        self.progress(inputs.cell.key, "asking apt for today's versions")
        return debian_on_offer(containers, inputs, containers.engine.network(self.options.network))

    def _published(self, inputs: BuildInputs, offered: list[Component]) -> CellResult | None:
        registry = tags.registry_of(inputs.cell)
        history = tags.history(registry, inputs.cell.key)
        for dated in history.dated(inputs.full_hash(offered)):
            return as_pushed(
                inputs.cell, inputs.recipe, history, dated, inputs.override, "already published"
            )
        return None

    def _last_passed(self, containers: Containers, cell: Cell) -> CellResult | None:
        """Return the tagged image's record, if it has passed every test that it can take."""
        tagged = containers.engine.image(cell.tag, cell.platform)
        record = tagged and self.workspace.record(tagged.id)
        if not (self.options.use_cache and record and record.status == "passed"):
            return None
        on_gpu = any(test.device == "gpu" and test.status == "passed" for test in record.tests)
        wanted = self.options.device != "cpu" and not on_gpu and record.targets
        return None if wanted and gpu_offer(containers, str(record.image.id)).request else record

    def _build(
        self,
        containers: Containers,
        context: Files,
        inputs: BuildInputs,
        offered: list[Component],
    ) -> CellResult:
        """Make the image and test it, unless these inputs have made one that passed."""
        cell, engine = inputs.cell, containers.engine
        last = self._last_passed(containers, cell)
        has_todays_debs = not offered or (last and last.built.inputs == inputs.full_hash(offered))
        if last and last.built.recipe == inputs.recipe and has_todays_debs:
            return replace(last.in_registry(diff=None), note="up to date")
        maker = self._maker(containers, context, inputs, offered)
        with self.workspace.log(cell, "w") as log:
            image, sealed = maker.make(log)
            if last and (tested := _tests_of(last, engine, cell, image, sealed)):
                note = "built; only its release is new, so its tests stand"
            else:
                self.progress(cell.key, "testing")
                tester = Tester(containers, as_shipped(cell, image), image.id, sealed, log)
                tested, note = tester.test(self.options.device, maker.network, TestRun()), "built"
        named = ImageRef(id=image.id, size=engine.unpacked_size(image))
        found = of_image(cell, sealed, named, inputs.override, tested)
        note = note if found.status == "passed" else "not tagged"
        findings = tuple(dict.fromkeys((*remarks(cell, context.own), *found.findings)))
        return replace(found, note=note, findings=findings)

    def _maker(
        self, containers: Containers, context: Files, inputs: BuildInputs, offered: list[Component]
    ) -> Making:
        kind: Callable[..., Making] = partial(AsWritten, files=context)
        if isinstance(context, Context):
            kind = partial(LaidOut, context=context, offered=offered, adopt=self.options.adopt)
        return kind(
            preparer=self.preparer,
            backend=self._backend(containers.engine),
            containers=containers,
            inputs=inputs,
            compression=self.matrix.compression,
            network=containers.engine.network(self.options.network),
            use_cache=self.options.use_cache,
        )

    def _backend(self, engine: Engine) -> Backend:
        builder, network = self.options.builder, self.options.network
        return self._once("backend", lambda: choose(builder, engine, network, self.workspace.key))

    def _commit(self, engine: Engine, cell: Cell, context: Files, found: CellResult) -> CellResult:
        """Write the lock and the Dockerfile of an image that has passed, and tag it."""
        ours = [cell.key]
        if not cell.is_part or cell.platform == engine.platform:
            ours += [cell.id, *cell.own_tags(str(found.resolved)).values()]
        names = tuple(dict.fromkeys([*(f"{cell.repository}:{t}" for t in ours), *found.image.tags]))
        found = replace(found, image=replace(found.image, tags=names), finished=now())
        with committing:
            cancel.checkpoint()
            self.workspace.save(found)
            self._write_lock(cell, context)
            for tag in dict.fromkeys(ours):
                engine.tag(str(found.image.id), cell.repository, tag)
        engine.remove(untested_name(self.workspace, cell))
        return found


def _tests_of(
    last: CellResult, engine: Engine, cell: Cell, image: EngineImage, sealed: Manifest
) -> TestRun | None:
    """Return the last image's tests, if they would give the same for this one."""
    passed = engine.image(str(last.image.id), cell.platform)
    if not passed or not tests_agree(cell, passed, image, sealed):
        return None
    return replace(last.test_run, findings=last.findings)


def _warned(found: CellResult, message: str, fix: str) -> CellResult:
    """Add a warning that the image may lack updates."""
    warning = Finding("lock-stale", "warning", f"{message}, so the image may lack updates", fix)
    return replace(found, findings=(*found.findings, warning))
