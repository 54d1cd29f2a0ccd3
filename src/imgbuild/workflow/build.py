"""`matrix build` for one cell: from its lock to its tag."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from imgbuild.audit.built import audit_built
from imgbuild.audit.in_engine import tree_of
from imgbuild.audit.own_layers import check_secrets
from imgbuild.build import own, taken
from imgbuild.build.assembly import Assembly
from imgbuild.build.backend import Backend, Job
from imgbuild.build.bases import Bases, check_runs
from imgbuild.build.choice import Name, choose
from imgbuild.build.inputs import BuildInputs, debian_hash, debian_on_offer, inputs_of
from imgbuild.build.steps import StepRunner, unfinished_name
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.gpus import gpu_offer
from imgbuild.engine.load import load
from imgbuild.engine.transfer import pull, whole
from imgbuild.errors import BadInput, Halt, Unavailable
from imgbuild.model import Cell, CellResult, Component, Finding, ImageRef, now
from imgbuild.oci.image import Image
from imgbuild.release import tags
from imgbuild.render import folder, host
from imgbuild.render.context import Context
from imgbuild.render.dockerfile import RELEASE_ARGUMENT
from imgbuild.render.plan import from_torch_index
from imgbuild.seal import layer as seal
from imgbuild.seal.settings import as_shipped
from imgbuild.support import cancel
from imgbuild.support.cache import Lease
from imgbuild.support.once import Once
from imgbuild.support.text import keep_secret
from imgbuild.testing.stack_key import stack_key
from imgbuild.testing.tester import Mode, Tester, require_gpus
from imgbuild.workflow.prepare import Preparer
from imgbuild.workflow.pushed import as_pushed
from imgbuild.workflow.results import of_image, remarks, result
from imgbuild.workflow.schedule import Run, committing
from imgbuild.workflow.watch import watched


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
        """With no engine at all, each cell says so after its check, which needs none."""
        try:
            engine = Engine()
            foreign = {c.platform: c for c in self.matrix.cells if c.platform != engine.platform}
        except Halt:
            return
        for platform, cell in foreign.items():
            base = self.bases.image(engine, self.options.base or cell.requirements.base, platform)
            check_runs(Containers(engine, self.workspace.key, platform), base)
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
        if (base := self.options.base or cell.requirements.base) in self.bases.unchecked:
            fix = (
                "Log in to its registry, or check the network. A base that you built needs nothing."
            )
            found = _warned(found, f"{base} could not be checked for a newer image", fix)
        return found

    def _attempt(self, cell: Cell) -> CellResult:
        options, place = self.options, self.workspace.folder(cell)
        folder.check_is_ours(place)
        frozen = options.locked or options.adopt
        locked = cache(partial(self.preparer.locked, cell, frozen=frozen, base=options.base))
        # Judging a lock can take downloads, which a cell that is published already does not need.
        may_skip = frozen and options.skip_published
        context = self.preparer.context(cell, None if may_skip else locked()[0])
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
                folder.write(context, place, whole=folder.is_rendered(place), exact=False)
            return published
        changes = locked()[1].changes
        if options.device == "gpu" and not cell.targets.cpu:  # fail before the build, not after it
            require_gpus(gpu_offer(containers, inputs.base.id), "gpu")
        found = self._earlier(containers, inputs, offered)
        found = found or replace(self._make(containers, context, inputs, offered), changes=changes)
        if found.status != "passed":
            return found
        found = self._commit(engine, cell, context, found)
        return _warned(found, outage.message, outage.fix) if outage else found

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

    def _earlier(
        self, containers: Containers, inputs: BuildInputs, offered: list[Component]
    ) -> CellResult | None:
        """The image that these inputs made before, if it has passed every test it can take."""
        tagged = containers.engine.image(inputs.cell.tag, inputs.cell.platform)
        record = tagged and self.workspace.record(tagged.id)
        if not (self.options.use_cache and record and record.recipe == inputs.recipe):
            return None
        if record.status != "passed" or (offered and record.inputs != inputs.full_hash(offered)):
            return None
        on_gpu = any(test.device == "gpu" and test.status == "passed" for test in record.tests)
        wanted = self.options.device != "cpu" and not on_gpu and not record.is_cpu
        if wanted and gpu_offer(containers, str(record.image.id)).request:
            return None
        return replace(record, note="up to date", changes=(), diff=None)

    def _make(
        self,
        containers: Containers,
        context: Context,
        inputs: BuildInputs,
        offered: list[Component],
    ) -> CellResult:
        cell, lock, engine = inputs.cell, context.lock, containers.engine
        backend = self._backend(engine)
        job = self._job(engine, context, inputs, offered)
        say = partial(self.progress, cell.key)
        with self.workspace.log(cell, "w") as log, Lease() as lease:
            anew, compression = not self.options.use_cache, self.matrix.compression
            writer = self.preparer.writer(
                cell, context, lease, inputs.override, compression=compression, anew=anew
            )
            with watched(engine, self.workspace, cell, log, self.progress) as listen:
                runner = StepRunner(backend, job, writer.blobs, listen, self.workspace.key)
                assembly = Assembly(runner, writer, say)
                baked = self._baked(engine, inputs) if self.options.adopt else None
                has_misread = partial(self.preparer.has_misread, cell)
                with _unsealed(engine, assembly, inputs, baked, has_misread) as (
                    built,
                    unsealed,
                    own_count,
                ):
                    say("auditing")
                    image = unsealed.described
                    layers = writer.records.contents_of(image.layers)
                    own_layers = layers[len(layers) - own_count :]
                    added = {path for layer in own_layers for path in layer.sizes}
                    audit = audit_built(
                        containers, cell, lock, built, tree_of(image, layers), added
                    )
                    if not audit.assessment.ok:
                        return result(cell, assessment=audit.assessment, resolved=lock.resolved)
                    say("sealing")
                    made = seal.make(inputs, lock, image, audit)
                    sealed = load(engine, made.put_on(unsealed, writer.blobs), self._untested(cell))
                assembly.release()
            keys = replace(job, parent=assembly.image).keys
            self.workspace.note_keys(sealed.id, [*keys.values(), built.id[7:19]])
            say("testing")
            key = stack_key(image, layers) if self.options.use_cache else None
            tester = Tester(containers, as_shipped(cell, sealed), sealed.id, made.manifest, log)
            tested = tester.test_after(key, writer.records, self.options.device, job.network)
        named = ImageRef(id=sealed.id, size=engine.unpacked_size(sealed))
        found = of_image(cell, made.manifest, named, inputs.override, tested)
        note = "built" if found.status == "passed" else "not tagged"
        return replace(found, note=note, findings=(*remarks(cell, context.own), *found.findings))

    def _untested(self, cell: Cell) -> str:
        """The name of a sealed image until it has passed. One that fails keeps it until a prune."""
        return unfinished_name(self.workspace.key, f"sealed {cell.key}")

    def _backend(self, engine: Engine) -> Backend:
        builder, network = self.options.builder, self.options.network
        return self._once("backend", lambda: choose(builder, engine, network, self.workspace.key))

    def _job(
        self, engine: Engine, context: Context, inputs: BuildInputs, offered: list[Component]
    ) -> Job:
        cell, adopt, arguments = inputs.cell, self.options.adopt, {}
        if cell.release and RELEASE_ARGUMENT.encode() in context.generated["Dockerfile"]:
            arguments[RELEASE_ARGUMENT] = cell.release
        if not inputs.is_fully_locked:
            # If apt cannot be reached, the last build's versions find its step in the cache.
            latest = self.workspace.latest(cell)
            versions = offered or (latest.components if latest else ())
            arguments["DEBIAN_VERSIONS"] = debian_hash(versions)
        indexes, secrets = context.plan.indexes, {} if adopt else _secrets(cell)
        return Job(
            cell=cell,
            context=context,
            parent=inputs.base,
            fetched={} if adopt else self.preparer.fetched(cell, context.lock),
            settings=host.packed_settings(
                indexes,
                for_torch=any(from_torch_index(cell.requirements, p) for p in context.lock.pypi),
            ),
            secrets=secrets if cell.config.run else {},
            cuda_from=inputs.cuda_from,
            arguments=arguments,
            network=engine.network(self.options.network),
            use_cache=self.options.use_cache,
        )

    def _baked(self, engine: Engine, inputs: BuildInputs) -> EngineImage:
        name = tags.unsealed(inputs.cell, inputs.recipe)
        if image := whole(engine, name, inputs.cell.platform):
            return image
        if not tags.has_registry(inputs.cell.repository):
            fix = "Run `imgbuild matrix bake`, then `docker buildx bake --load`."
            raise BadInput(f"there is no image {name} for the current inputs", fix)
        return pull(engine, name, inputs.cell.platform)

    def _commit(
        self, engine: Engine, cell: Cell, context: Context, found: CellResult
    ) -> CellResult:
        """The lock, the Dockerfile and the tag change only here, once the image has passed."""
        ours = [cell.key]
        if not cell.is_part or cell.platform == engine.platform:
            ours += [cell.id, *cell.own_tags(str(found.resolved)).values()]
        names = tuple(dict.fromkeys([*(f"{cell.repository}:{t}" for t in ours), *found.image.tags]))
        found = replace(found, image=replace(found.image, tags=names), finished=now())
        with committing:
            cancel.checkpoint()
            self.workspace.save(found)
            place = self.workspace.folder(cell)
            folder.write(context, place, whole=folder.is_rendered(place), exact=False)
            for tag in dict.fromkeys(ours):
                engine.tag(str(found.image.id), cell.repository, tag)
        engine.remove(self._untested(cell))
        return found


@contextmanager
def _unsealed(
    engine: Engine,
    assembly: Assembly,
    inputs: BuildInputs,
    baked: EngineImage | None,
    has_misread: Callable[[list[str]], bool],
) -> Iterator[tuple[EngineImage, Image, int]]:
    """Build the image to audit. Yields it in the engine, and as data.

    The number is how many of its last layers the user's own steps have added.
    """
    runner, cell, config = assembly.runner, inputs.cell, inputs.cell.config
    of_runs = len(config.run) + bool(config.volumes and config.user)  # the template's last layers
    if baked:
        yield baked, taken.built_on(assembly.base(), engine, baked, runner.blobs), of_runs
        return
    with runner.built(engine, replace(runner.job, parent=assembly.run())) as start:
        if not (dockerfile := runner.job.context.own):
            yield start, assembly.take(start), of_runs
            return
        with own.built_on(start, engine, runner, inputs, _secrets(cell), has_misread) as image:
            added = image.layers[len(start.layers) :]
            held = taken.held_digests(engine, assembly.layered.by_diff_id)
            # before any of them reaches the cache
            check_secrets(engine, cell, dockerfile, image, added, held)
            yield image, assembly.take(image), of_runs + len(added)


def _warned(found: CellResult, message: str, fix: str) -> CellResult:
    """The result, with a warning that its image may lack updates."""
    warning = Finding("lock-stale", "warning", f"{message}, so the image may lack updates", fix)
    return replace(found, findings=(*found.findings, warning))


def _secrets(cell: Cell) -> dict[str, str]:
    names = cell.config.secrets if cell.config.run or cell.config.dockerfile else ()
    for name in names:
        if not os.environ.get(name):
            fix = "Export it, or take it out of `secrets`."
            raise BadInput(f"{cell.id} needs the secret {name}, which is not set", fix)
        keep_secret(os.environ[name])
    return {name: os.environ[name] for name in names}
