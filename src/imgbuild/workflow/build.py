"""`matrix build` for one cell: from its lock to its tag."""

import os
import threading
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial

from imgbuild.audit.built import inspect
from imgbuild.build.backend import Backend, Job
from imgbuild.build.choice import Name, choose
from imgbuild.build.inputs import Bases, Recipe, debian_hash, debian_on_offer
from imgbuild.engine.client import Engine, ImageInfo
from imgbuild.engine.containers import Containers
from imgbuild.engine.transfer import pull
from imgbuild.errors import BadInput
from imgbuild.model import Assessment, Cell, CellResult, Component, Image, Trial
from imgbuild.release import tags
from imgbuild.render import folder, host
from imgbuild.render.plan import from_torch_index
from imgbuild.seal import layer as seal
from imgbuild.spec.expand import Matrix
from imgbuild.support import cancel
from imgbuild.support.text import keep_secret
from imgbuild.testing.tester import Mode, Tester, require_gpus
from imgbuild.workflow.prepare import Prepared, Preparer
from imgbuild.workflow.publish import as_pushed
from imgbuild.workflow.results import now, origin_of, result
from imgbuild.workflow.schedule import Progress, committing
from imgbuild.workflow.watch import watched
from imgbuild.workflow.workspace import Workspace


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
    def __init__(
        self, matrix: Matrix, workspace: Workspace, options: Options, progress: Progress
    ) -> None:
        self.matrix, self.workspace = matrix, workspace
        self.options, self.progress = options, progress
        self.preparer = Preparer(workspace, progress)
        self.bases = Bases(refresh=options.pull)
        self._chosen: Backend | None = None
        self._choosing = threading.Lock()
        if options.builder == "buildkit":  # so that a refusal comes before any work
            self._backend(Engine())

    def run(self, cell: Cell) -> CellResult:
        options = self.options
        folder.check_is_ours(self.workspace.folder(cell))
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
        return debian_on_offer(containers, recipe, containers.engine.network(self.options.network))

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
        backend = self._backend(engine)
        if not self.options.adopt:
            offered = offered or self._debian(containers, recipe)
        job = self._job(engine, prepared, recipe, offered)
        with self.workspace.log(cell, "w") as log:
            with watched(engine, self.workspace, cell, log, self.progress) as listen:
                baked = self._baked(engine, recipe) if self.options.adopt else None
                with nullcontext(baked) if baked else backend.built(engine, job, listen) as image:
                    self.progress(cell.id, "auditing")
                    audit = inspect(containers, prepared, image)
                    self.progress(cell.id, "sealing")
                    made = seal.make(recipe, prepared.lock, image, audit)
                    sealed = made.put_on(backend, engine, image, listen)
            self.workspace.note_keys(sealed.id, backend.keys(job))
            self.progress(cell.id, "testing")
            tester = Tester(containers, cell, sealed.id, made.manifest, log)
            trial = tester.test(self.options.device, job.network, Trial())
        return result(
            cell,
            note="built" if Assessment(findings=trial.findings).ok else "not tagged",
            assessment=audit.assessment,
            resolved=prepared.lock.resolved,
            origin=origin_of(made.manifest, recipe.source, recipe.override),
            image=Image(id=sealed.id, size=engine.unpacked_size(sealed)),
            trial=trial,
            changes=prepared.changes,
            findings=prepared.warnings,
        )

    def _backend(self, engine: Engine) -> Backend:
        with self._choosing:
            if not self._chosen:
                options = self.options
                self._chosen = choose(options.builder, engine, options.network, self.workspace.key)
            return self._chosen

    def _job(
        self, engine: Engine, prepared: Prepared, recipe: Recipe, offered: list[Component]
    ) -> Job:
        cell, adopt, arguments = prepared.cell, self.options.adopt, {}
        if not recipe.is_whole:
            latest = self.workspace.latest(cell)  # offline, its step can still come from the cache
            arguments["DEBIAN_VERSIONS"] = debian_hash(
                offered or (latest.components if latest else ())
            )
        indexes = prepared.context.plan.indexes
        return Job(
            cell=cell,
            context=prepared.context,
            python=prepared.lock.versions()["python"],
            base=recipe.base,
            salt=" ".join([recipe.base_content, *(each.public for each in indexes.every)]),
            fetched={} if adopt else self.preparer.fetched(cell, prepared.lock),
            settings=host.packed_settings(
                indexes,
                for_torch=any(from_torch_index(cell, p) for p in prepared.lock.pypi),
            ),
            secrets={} if adopt else _secrets(cell),
            cuda_from=recipe.cuda_from,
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


def _secrets(cell: Cell) -> dict[str, str]:
    for name in cell.secrets if cell.run else ():
        if not os.environ.get(name):
            fix = "Export it, or take it out of `secrets`."
            raise BadInput(f"{cell.id} needs the secret {name}, which is not set", fix)
        keep_secret(os.environ[name])
    return {name: os.environ[name] for name in cell.secrets if cell.run}
