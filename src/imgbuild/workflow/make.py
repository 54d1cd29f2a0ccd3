"""Making one cell's image: it is built, audited and sealed, and the engine gets the result."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from imgbuild.audit.built import audit_built
from imgbuild.audit.in_engine import rpms_in
from imgbuild.audit.own_layers import refuse_secrets
from imgbuild.build import unsealed
from imgbuild.build.assembly import Assembly
from imgbuild.build.backend import Backend, Job
from imgbuild.build.inputs import BuildInputs, debian_hash
from imgbuild.build.secrets import secrets_of
from imgbuild.build.steps import StepRunner, unfinished_name
from imgbuild.build.unsealed import Unsealed
from imgbuild.engine.client import EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.load import load
from imgbuild.engine.transfer import pull, whole
from imgbuild.errors import BadInput
from imgbuild.layers.cache import LayerCache
from imgbuild.layers.wheels import Fetcher
from imgbuild.layers.writer import Writer
from imgbuild.manifest import Manifest
from imgbuild.model import Cell, Component, Compression
from imgbuild.release import tags
from imgbuild.render import host
from imgbuild.render.context import Context
from imgbuild.render.dockerfile import RELEASE_ARGUMENT
from imgbuild.render.plan import from_torch_index
from imgbuild.seal import laid_out
from imgbuild.support.cache import Lease
from imgbuild.testing import early
from imgbuild.testing.environment import find_program_python
from imgbuild.verdict.installed.assess import Audit
from imgbuild.workflow.prepare import Preparer
from imgbuild.workflow.results import Refused, result
from imgbuild.workflow.watch import watched
from imgbuild.workflow.workspace import Workspace


def untested_name(workspace: Workspace, cell: Cell) -> str:
    """Return a sealed image's name until it has passed. One that fails keeps it until a prune."""
    return unfinished_name(workspace.key, f"sealed {cell.key}")


@dataclass(frozen=True, kw_only=True)
class Making(ABC):
    """What it takes to make either kind of image."""

    preparer: Preparer
    backend: Backend
    containers: Containers
    inputs: BuildInputs
    compression: Compression
    network: str | None
    use_cache: bool

    @abstractmethod
    def make(self, log: Callable[[str], object]) -> tuple[EngineImage, Manifest]:
        """Return the sealed image as the engine has it, and its manifest."""


@dataclass(frozen=True, kw_only=True)
class LaidOut(Making):
    """Makes the image of a row with a framework, from its lock."""

    context: Context
    offered: list[Component]  # the Debian packages that apt would install today
    adopt: bool  # take the image that `docker buildx bake` made, and build none

    def make(self, log: Callable[[str], object]) -> tuple[EngineImage, Manifest]:
        cell, engine, job = self.inputs.cell, self.containers.engine, self._job()
        workspace, progress = self.preparer.workspace, self.preparer.progress
        with Lease() as lease, watched(engine, workspace, cell, log, progress) as listen:
            cache = LayerCache(lease, self.compression)
            runner = StepRunner(self.backend, job, cache.blobs, listen, workspace.key)
            say, check = partial(progress, cell.key), partial(self._import_early, runner)
            assembly = Assembly(runner, self._writer(cache), say, check)
            with self._unsealed(assembly) as made:
                progress(cell.key, "auditing")
                refuse_secrets(cell, self.context.own, made.image, made.own_count, cache.blobs)
                audit = self._audit(made, cache)
                layers = cache.records.contents_of(made.image.described.layers)
                started = find_program_python(self.containers, made.in_engine, layers)
                progress(cell.key, "sealing")
                last = laid_out.seal(
                    self.inputs,
                    self.context.lock,
                    made.image.described,
                    audit,
                    cache.records,
                    started,
                )
                image = last.put_on(made.image, cache.blobs)
                sealed = load(engine, image, untested_name(workspace, cell))
            cache.keep_sealed(sealed.id, image)
            assembly.release()
        workspace.note_made(sealed.id, built_from=made.in_engine.id)
        return sealed, last.manifest

    def _job(self) -> Job:
        cell, context, arguments = self.inputs.cell, self.context, {}
        if cell.release and RELEASE_ARGUMENT.encode() in context.generated["Dockerfile"]:
            arguments[RELEASE_ARGUMENT] = cell.release
        if not self.inputs.is_fully_locked:
            # If apt cannot be reached, the last build's versions find its step in the cache.
            latest = self.preparer.workspace.latest(cell)
            versions = self.offered or (latest.built.components if latest else ())
            arguments["DEBIAN_VERSIONS"] = debian_hash(versions)
        secrets = {} if self.adopt else secrets_of(cell)
        for_torch = any(from_torch_index(cell.requirements, pin) for pin in context.lock.pypi)
        return Job(
            cell=cell,
            context=context,
            parent=self.inputs.our_base,
            fetched={} if self.adopt else self.preparer.fetched(cell, context.lock),
            settings=host.packed_settings(context.plan.indexes, for_torch=for_torch),
            secrets=secrets if cell.config.run else {},
            cuda_from=self.inputs.cuda_from,
            arguments=arguments,
            network=self.network,
            use_cache=self.use_cache,
        )

    def _import_early(self, runner: StepRunner, image: EngineImage) -> None:
        cell, launcher = self.inputs.cell, self.context.plan.finish[0]
        if names := early.named_wheels(cell, self.context.lock):
            with runner.side(self.containers.engine, image, [launcher], {}) as linked:
                findings = early.missing_libraries(self.containers, cell, linked.id, names)
            if findings:
                raise Refused(result(cell, findings=findings))

    def _writer(self, cache: LayerCache) -> Writer:
        finder = self.preparer.finder(self.inputs.cell, self.inputs.override)
        python = self.context.plan.packages.place.python
        fetcher = Fetcher(cache.records, finder, python, self.context.own_wheels)
        return Writer(cache, fetcher, self.context.lock, anew=not self.use_cache)

    def _unsealed(self, assembly: Assembly) -> AbstractContextManager[Unsealed]:
        cell, engine = self.inputs.cell, self.containers.engine
        if self.adopt:
            return unsealed.adopted(engine, assembly, self.inputs, self._baked())
        has_misread = partial(self.preparer.has_misread, cell)
        return unsealed.built(engine, assembly, self.inputs, has_misread)

    def _baked(self) -> EngineImage:
        cell, engine = self.inputs.cell, self.containers.engine
        name = tags.unsealed(cell, self.inputs.recipe)
        if image := whole(engine, name, cell.platform):
            return image
        if not tags.has_registry(cell.repository):
            fix = "Run `imgbuild matrix bake`, then `docker buildx bake --load`."
            raise BadInput(f"there is no image {name} for the current inputs", fix)
        return pull(engine, name, cell.platform)

    def _audit(self, made: Unsealed, cache: LayerCache) -> Audit:
        cell, lock = self.inputs.cell, self.context.lock
        rpms = rpms_in(self.containers, made.in_engine, cache.records, self.inputs.our_base)
        audit = audit_built(cell, lock, made.image, cache.records, made.own_count, rpms)
        if not audit.assessment.ok:
            raise Refused(result(cell, assessment=audit.assessment, resolved=lock.resolved))
        return audit
