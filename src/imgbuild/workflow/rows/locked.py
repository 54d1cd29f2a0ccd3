"""A locked row: imgbuild assembles the image from a lockfile, and a Dockerfile may finish it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from imgbuild.audit.engine_image import list_rpms
from imgbuild.audit.locked_image import audit_locked_image
from imgbuild.build import export
from imgbuild.build.assembly import Assembly
from imgbuild.build.backend import Job, is_built_on
from imgbuild.build.events import Listener
from imgbuild.build.inputs import debian_hash
from imgbuild.build.secrets import read_secrets
from imgbuild.build.steps import StepRunner
from imgbuild.engine.client import EngineImage
from imgbuild.engine.transfer import inspect_and_repair, pull
from imgbuild.errors import BadInput
from imgbuild.layers.cache import LayerCache
from imgbuild.layers.wheels import Fetcher
from imgbuild.layers.writer import Writer
from imgbuild.model import Component
from imgbuild.model.runtime import ASSEMBLED, Runtime
from imgbuild.oci.image import Image
from imgbuild.release import tags
from imgbuild.render import host
from imgbuild.render.context import Context
from imgbuild.render.dockerfile import RELEASE_ARGUMENT
from imgbuild.render.own_dockerfile import ARGUMENT, refuse_other_base
from imgbuild.render.plan import is_from_torch_index
from imgbuild.seal.layer import SealContents
from imgbuild.testing import early_imports
from imgbuild.testing.program_python import find_program_python, is_assembled_python
from imgbuild.verdict.installed.assess import Audit
from imgbuild.workflow.results import Refused, make_result
from imgbuild.workflow.rows.dockerfile_build import build_dockerfile
from imgbuild.workflow.rows.locked_seal import describe_seal, finish_settings
from imgbuild.workflow.rows.pipeline import RowBuilder, Unsealed


@dataclass(frozen=True, kw_only=True)
class LockedRow(RowBuilder):
    context: Context
    offered: list[Component]  # the Debian packages that apt would install today
    adopt: bool  # take the image that `docker buildx bake` made, and build none

    @contextmanager
    def build(self, cache: LayerCache, listen: Listener) -> Iterator[Unsealed]:
        cell, engine = self.inputs.cell, self.containers.engine
        owner, say = self.preparer.workspace.key, partial(self.preparer.progress, cell.key)
        runner = StepRunner(engine, self.backend, self._job(), cache.blobs, listen, owner)
        assembly = Assembly(runner, self._writer(cache), say, partial(self._import_early, runner))
        if self.adopt:
            baked = self._baked()
            image = export.export_new_layers(assembly.export_base(), engine, baked, cache.blobs)
            yield self._describe(image, baked)
        else:
            with self._assemble(assembly, cache) as unsealed:
                yield unsealed
        assembly.remove_temporary_tags()

    def audit(self, unsealed: Unsealed, cache: LayerCache) -> tuple[Audit, SealContents]:
        cell, lock, records = self.inputs.cell, self.context.lock, cache.records
        rpms = list_rpms(self.containers, unsealed.in_engine, records, self.inputs.our_base)
        audit = audit_locked_image(cell, lock, unsealed.image, records, unsealed.user_layers, rpms)
        runtime = self._find_runtime(unsealed, cache) if audit.assessment.ok else ASSEMBLED
        return audit, describe_seal(self.inputs, lock, audit, runtime)

    @contextmanager
    def _assemble(self, assembly: Assembly, cache: LayerCache) -> Iterator[Unsealed]:
        """Make imgbuild's layers, and build the last steps and the project's Dockerfile on them."""
        runner, job, engine = assembly.runner, assembly.job, self.containers.engine
        with runner.build(engine, replace(job, parent=assembly.run())) as start:
            if not (dockerfile := self.context.own):
                yield self._describe(assembly.export_result(start), start)
                return

            def export_result(last: EngineImage) -> Image:
                if not is_built_on(last, start):
                    raise refuse_other_base(job.cell, "lacks the layers of imgbuild's image")
                return assembly.export_result(last)

            adjust = partial(replace, images={ARGUMENT: start})
            with build_dockerfile(
                self, dockerfile, cache, runner.listen, adjust, export_result
            ) as last:
                added = len(last.in_engine.layers) - len(start.layers)
                yield self._describe(last.image, last.in_engine, added)

    def _describe(
        self, image: Image, in_engine: EngineImage, dockerfile_layers: int = 0
    ) -> Unsealed:
        config = self.inputs.cell.config
        # The template ends with a layer for each `run` line, and one for a user's volumes.
        run_layers = len(config.run) + bool(config.volumes and config.user)
        return Unsealed(
            image=image,
            in_engine=in_engine,
            settings=finish_settings(self.inputs.cell, image.described),
            user_layers=run_layers + dockerfile_layers,
            dockerfile=self.context.own,
            base_name=self.inputs.base_name,
            base=self.inputs.base,
        )

    def _find_runtime(self, unsealed: Unsealed, cache: LayerCache) -> Runtime:
        """Find out whether the program runs on the locked Python, as imgbuild has made it."""
        image, layers = unsealed.in_engine, cache.records.contents_of(unsealed.settings.layers)
        started = find_program_python(self.containers, image, layers)
        python, variables = (started.python, started.variables) if started else ("python", {})
        is_plain = is_assembled_python(self.containers, image, python, variables)
        changes = {"program_python": None if is_plain else python, "variables": dict(variables)}
        return ASSEMBLED.model_copy(update=changes)

    def _job(self) -> Job:
        cell, context, arguments = self.inputs.cell, self.context, {}
        if cell.release and RELEASE_ARGUMENT.encode() in context.generated["Dockerfile"]:
            arguments[RELEASE_ARGUMENT] = cell.release
        if not self.inputs.is_fully_locked:
            # If apt cannot be reached, the last build's versions find its step in the cache.
            latest = self.preparer.workspace.latest(cell)
            versions = self.offered or (latest.built.components if latest else ())
            arguments["DEBIAN_VERSIONS"] = debian_hash(versions)
        secrets = {} if self.adopt else read_secrets(cell)
        for_torch = any(is_from_torch_index(cell.requirements, pin) for pin in context.lock.pypi)
        return Job(
            cell=cell,
            context=context,
            parent=self.inputs.our_base,
            fetched={} if self.adopt else self.preparer.fetch_sources(cell, context.lock),
            settings=host.pack_settings(context.plan.indexes, for_torch=for_torch),
            secrets=secrets if cell.config.run else {},
            cuda_from=self.inputs.cuda_from,
            arguments=arguments,
            network=self.network,
            use_cache=self.use_cache,
        )

    def _import_early(self, runner: StepRunner, image: EngineImage) -> None:
        cell, launcher = self.inputs.cell, self.context.plan.finish[0]
        if names := early_imports.list_packages_to_try(cell, self.context.lock):
            with runner.build_aside(self.containers.engine, image, [launcher], {}) as linked:
                findings = early_imports.find_missing_libraries(
                    self.containers, cell, linked.id, names
                )
            if findings:
                raise Refused(make_result(cell, findings=findings))

    def _writer(self, cache: LayerCache) -> Writer:
        finder = self.preparer.finder(self.inputs.cell, self.inputs.override)
        python = self.context.plan.packages.place.python
        fetcher = Fetcher(cache.records, finder, python, self.context.own_wheels)
        return Writer(cache, fetcher, self.context.lock, anew=not self.use_cache)

    def _baked(self) -> EngineImage:
        cell, engine = self.inputs.cell, self.containers.engine
        name = tags.make_unsealed_tag(cell, self.inputs.recipe)
        if image := inspect_and_repair(engine, name, cell.platform):
            return image
        if not tags.has_registry(cell.repository):
            fix = "Run `imgbuild matrix bake`, then `docker buildx bake --load`."
            raise BadInput(f"there is no image {name} for the current inputs", fix)
        return pull(engine, name, cell.platform)
