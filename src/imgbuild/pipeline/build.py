"""`matrix build` for one cell: from its lock to its tag."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from imgbuild.engine.client import Engine, ImageInfo
from imgbuild.engine.containers import Containers
from imgbuild.engine.transfer import pull
from imgbuild.errors import BadInput
from imgbuild.matrix.expand import Matrix
from imgbuild.model import Cell, CellResult, Component, Image, Trial
from imgbuild.pipeline import debian, seal
from imgbuild.pipeline.construct import construct
from imgbuild.pipeline.inputs import Bases, Recipe, debian_hash
from imgbuild.pipeline.inspect import inspect
from imgbuild.pipeline.prepare import Prepared, Preparer
from imgbuild.pipeline.release import as_pushed
from imgbuild.pipeline.results import now, origin_of, result
from imgbuild.pipeline.schedule import Progress, SharedSteps, committing
from imgbuild.pipeline.smoke import Mode, Tester, require_gpus
from imgbuild.pipeline.workspace import Workspace
from imgbuild.publish import tags
from imgbuild.render import archive, folder, host
from imgbuild.render.context import with_held_wheels
from imgbuild.support import cancel


@dataclass(frozen=True, kw_only=True)
class Options:
    base: str | None = None
    network: str | None = None
    device: Mode = "auto"
    locked: bool = False
    use_cache: bool = True
    pull: bool = False
    skip_published: bool = False
    adopt: bool = False  # take the image that `docker buildx bake` made, and build none


class Builder:
    def __init__(
        self, matrix: Matrix, workspace: Workspace, options: Options, progress: Progress
    ) -> None:
        self.matrix, self.workspace = matrix, workspace
        self.options, self.progress = options, progress
        self.preparer = Preparer(workspace, progress)
        self.bases = Bases(refresh=options.pull)
        self.shared = SharedSteps()

    def run(self, cell: Cell) -> CellResult:
        options = self.options
        frozen = options.locked or options.adopt
        # Judging a lock can take downloads, which a cell that is published already does not need.
        prepare = cache(partial(self.preparer.prepare, cell, frozen=frozen, base=options.base))
        context = (
            self.preparer.context(cell) if frozen and options.skip_published else prepare().context
        )
        engine = Engine()
        containers = Containers(engine, self.workspace.key)
        recipe = self.bases.recipe(engine, cell, context, options.base)
        offered = self._debian(containers, recipe) if options.skip_published else []
        if options.skip_published and (published := self._published(recipe, offered)):
            with committing:
                folder.write(context, self.workspace.folder(cell), exact=False)
            return published
        prepared = replace(prepare(), context=context)  # the files that the recipe's hash is of
        if options.device == "gpu":  # before minutes are spent
            require_gpus(containers.gpu_request(recipe.base.id), "gpu")
        found = self._earlier(containers, recipe, offered)
        found = found or self._make(containers, prepared, recipe, offered)
        return self._commit(engine, prepared, found) if found.status == "passed" else found

    def _debian(self, containers: Containers, recipe: Recipe) -> list[Component]:
        if recipe.is_whole:
            return []
        self.progress(recipe.cell.id, "asking apt for today's versions")
        return debian.on_offer(containers, recipe, containers.engine.network(self.options.network))

    def _published(self, recipe: Recipe, offered: list[Component]) -> CellResult | None:
        registry = tags.registry_of(self.matrix)
        shelf = tags.shelf(registry, recipe.cell.id)
        for dated in shelf.dated(recipe.inputs(offered)):
            return as_pushed(self.matrix, registry, recipe, shelf, dated, "already published")
        return None

    def _earlier(
        self, containers: Containers, recipe: Recipe, offered: list[Component]
    ) -> CellResult | None:
        """The image that these inputs made before, if it has passed every test it can take."""
        tagged = containers.engine.image(self.matrix.tag(recipe.cell))
        record = tagged and self.workspace.record(tagged.id)
        if not (self.options.use_cache and record and record.recipe == recipe.hash):
            return None
        if record.status != "passed" or (offered and record.inputs != recipe.inputs(offered)):
            return None
        on_gpu = any(test.device == "gpu" and test.status == "passed" for test in record.tests)
        wanted = self.options.device != "cpu" and not on_gpu
        if wanted and containers.gpu_request(str(record.image.id)):
            return None
        return replace(record, note="up to date", changes=())

    def _make(
        self, containers: Containers, prepared: Prepared, recipe: Recipe, offered: list[Component]
    ) -> CellResult:
        cell, engine = recipe.cell, containers.engine
        with self.workspace.log(cell, "w") as log:
            if self.options.adopt:
                image = self._baked(engine, recipe)
            else:
                offered = offered or self._debian(containers, recipe)
                image = self._build(engine, prepared, recipe, offered, log)
            self.progress(cell.id, "auditing")
            audit = inspect(containers, prepared, image)
            self.progress(cell.id, "sealing")
            made = seal.make(recipe, prepared.lock, image, audit)
            sealed = construct(engine, self.workspace, cell, made.context(image.id), log=len)
            self.progress(cell.id, "testing")
            network = engine.network(self.options.network)
            trial = Tester(containers, cell, sealed.id, log).test(
                self.options.device, network, Trial()
            )
        return result(
            cell,
            note="not tagged" if trial.findings else "built",
            assessment=audit.assessment,
            resolved=prepared.lock.resolved,
            origin=origin_of(made.manifest, recipe.source, recipe.override),
            image=Image(id=sealed.id, size=sealed.size),
            trial=trial,
            changes=prepared.changes,
            findings=prepared.warnings,
        )

    def _build(
        self,
        engine: Engine,
        prepared: Prepared,
        recipe: Recipe,
        offered: list[Component],
        log: Callable[[str], object],
    ) -> ImageInfo:
        cell, context = (
            prepared.cell,
            with_held_wheels(prepared.cell, prepared.lock, prepared.context),
        )
        arguments = {
            "BASE": recipe.base.id,
            host.SETTINGS_ARGUMENT: host.packed_settings(cell.index),
        }
        if not recipe.is_whole:
            latest = self.workspace.latest(cell)  # offline, its step can still come from the cache
            installed = offered or (latest.components if latest else ())
            arguments["DEBIAN_VERSIONS"] = debian_hash(installed)
        keys = archive.step_keys(context, recipe.base_content) if self.options.use_cache else []
        with self.shared.turn(keys) as finished:

            def on_step(number: int, count: int, instruction: str) -> None:
                finished(number - 1)
                if instruction.startswith("RUN"):
                    doing = instruction.removeprefix("RUN imgbuild-layer ").strip("'")
                    self.progress(cell.id, f"step {number}/{count}: {doing}")

            return construct(
                engine,
                self.workspace,
                cell,
                {**context.generated, **context.user_files, **host.installers()},
                log=log,
                on_step=on_step,
                arguments=arguments,
                network=engine.network(self.options.network),
                use_cache=self.options.use_cache,
            )

    def _baked(self, engine: Engine, recipe: Recipe) -> ImageInfo:
        name = f"{self.matrix.repository}:{tags.unsealed(recipe.cell, recipe.hash)}"
        if image := engine.image(name):
            return image
        if not tags.has_registry(self.matrix.repository):
            fix = "Run `imgbuild matrix bake`, then `docker buildx bake --load`."
            raise BadInput(f"there is no image {name} for the current inputs", fix)
        return pull(engine, name)

    def _commit(self, engine: Engine, prepared: Prepared, found: CellResult) -> CellResult:
        """Only now do the lock, the Dockerfile and the tag change."""
        cell = prepared.cell
        names = tuple(dict.fromkeys([self.matrix.tag(cell), *found.image.tags]))
        found = replace(found, image=replace(found.image, tags=names), finished=now())
        with committing:
            cancel.checkpoint()
            self.workspace.save(found)
            folder.write(prepared.context, self.workspace.folder(cell), exact=False)
            engine.tag(str(found.image.id), self.matrix.repository, cell.id)
        return found
