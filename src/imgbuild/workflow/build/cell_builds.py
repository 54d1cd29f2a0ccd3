"""Building one cell's image from given files, testing it, and tagging it if it passes."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from imgbuild.build.backend import Backend
from imgbuild.build.bases import Bases, require_emulation
from imgbuild.build.choose_builder import BuilderName
from imgbuild.build.inputs import BuildInputs, collect_inputs, simulate_apt, source_hash
from imgbuild.engine.client import Connect, Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.gpus import find_gpu_offer
from imgbuild.errors import Halt, Unavailable
from imgbuild.manifest import Manifest
from imgbuild.model import (
    Built,
    Cell,
    Component,
    Compression,
    Finding,
    ImageRef,
    RowKind,
    RunRecord,
    TestResult,
    TestRun,
    now,
)
from imgbuild.release import tags
from imgbuild.render import folder
from imgbuild.render.context import Context, Files
from imgbuild.support import cancel
from imgbuild.testing.reuse import can_reuse_results
from imgbuild.testing.tester import Mode, require_gpus
from imgbuild.workflow.image_tests import make_docker_tester
from imgbuild.workflow.parents import fetch_parents
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.publish.lookup import (
    add_index,
    describe_pushed_image,
    find_published_release,
)
from imgbuild.workflow.results import list_notes, make_image_record
from imgbuild.workflow.rows.dockerfile import DockerfileRow
from imgbuild.workflow.rows.image import ImageRow
from imgbuild.workflow.rows.locked import LockedRow
from imgbuild.workflow.rows.pipeline import RowBuilder, make_sealed_image, untested_name
from imgbuild.workflow.schedule import committing


@dataclass(frozen=True, kw_only=True)
class Options:
    base: str | None = None
    network: str | None = None
    builder: BuilderName = "auto"
    device: Mode = "auto"
    locked: bool = False
    upgrade: bool = False
    use_cache: bool = True
    pull: bool = False
    skip_published: bool = False
    adopt: bool = False  # take the image that `docker buildx bake` made, and build none


class CellBuilds:
    """The builds of one cell in one run. There are several while packages are held back."""

    def __init__(
        self,
        cell: Cell,
        options: Options,
        preparer: Preparer,
        bases: Bases,
        backend: Callable[[Engine], Backend],
        compression: Compression,
        connect: Connect,
        built: Mapping[str, RunRecord],
    ) -> None:
        self.options, self.preparer, self.bases, self.backend = options, preparer, bases, backend
        self.cell, self.compression, self.workspace = cell, compression, preparer.workspace
        self.say = partial(preparer.progress, cell.key)
        self._made: dict[str, tuple[EngineImage, Manifest]] = {}  # by their recipes
        self._offered: list[Component] | None = None
        self._outage: Unavailable | None = None
        self._log_mode, self._connect, self._built = "w", connect, built
        self._notes = list[Finding]()

    @cached_property
    def engine(self) -> Engine:
        return self._connect()

    @cached_property
    def containers(self) -> Containers:
        return Containers(self.engine, self.workspace.key, self.cell.platform)

    def build(self, cell: Cell, files: Files, before: Callable[[], object] = tuple) -> RunRecord:
        """Build, test and tag, unless the image is published or up to date.

        `before` is called once it is known that the image is not published.
        """
        if self.options.skip_published and (released := self._find_release(cell, files)):
            return self._skip(files, released)
        inputs = self._collect_inputs(cell, files)
        may_skip = self.options.skip_published and not self._refreshes_downloads
        if may_skip and (published := self._find_published(inputs)):
            return self._add_update_warnings(inputs, self._skip(files, published))
        before()
        self._check_host(inputs)
        last, offered = self._find_last_passed(), self._offered
        has_todays_debs = not offered or (last and last.built.inputs == inputs.full_hash(offered))
        has_todays_values = last and dict(cell.values).items() <= last.values.items()
        if last and last.built.recipe == inputs.recipe and has_todays_debs and has_todays_values:
            result = replace(last.in_registry(diff=None), note="up to date", changes=())
        else:
            result = self._make_and_test(inputs, files, None, last)
        if result.status != "passed":
            return result
        return self._add_update_warnings(inputs, self._commit(files, result))

    def try_tests(self, cell: Cell, files: Files, tests: Collection[TestResult]) -> RunRecord:
        """Build, and run only these tests. Nothing is tagged or written."""
        return self._make_and_test(self._collect_inputs(cell, files), files, tests, None)

    def remove_trials(self) -> None:
        """Remove the images that trials have made, but for the first, which the failure names."""
        for image, _ in list(self._made.values())[1:]:
            trial = self.engine.image(image.id, self.cell.platform)
            if trial and all(tag.startswith("imgbuild.invalid/") for tag in trial.tags):
                with suppress(Unavailable):
                    self.engine.remove(image.id)

    def _collect_inputs(self, cell: Cell, files: Files) -> BuildInputs:
        parents = fetch_parents(self.engine, self.workspace, cell, files, self._built)
        inputs = collect_inputs(self.bases, self.engine, cell, files, self.options.base, parents)
        if self._offered is None and not (inputs.is_fully_locked or self.options.adopt):
            self.say("asking apt for today's versions")
            try:
                self._offered = simulate_apt(self.containers, inputs, self._network)
            except Unavailable as error:
                if self.options.skip_published or isinstance(error, Halt):
                    raise
                self._offered, self._outage = [], error
        return inputs

    @property
    def _network(self) -> str | None:
        return self.engine.choose_network(self.options.network)

    @property
    def _refreshes_downloads(self) -> bool:
        """Whether `--upgrade` runs every step again, since their downloads are not locked."""
        return self.options.upgrade and self.cell.kind is RowKind.DOCKERFILE

    @property
    def _use_cache(self) -> bool:
        return self.options.use_cache and not self._refreshes_downloads

    def _find_release(self, cell: Cell, files: Files) -> RunRecord | None:
        """Return the cell's release if it is out, even if its base has changed since."""
        if not cell.release:
            return None
        history = tags.read_history(tags.open_registry(cell), cell.key)
        dated = find_published_release(cell, history, source_hash(cell, files))
        known, sealed = (
            Built(base=self.options.base),
            history.sealed(history.tags[dated]) if dated else None,
        )
        cell = replace(cell, values=sealed.values) if sealed else cell  # its tags stay as they were
        return (
            describe_pushed_image(cell, history, dated, known, "already published")
            if dated
            else None
        )

    def _find_published(self, inputs: BuildInputs) -> RunRecord | None:
        """Return the image that these inputs last gave, if it has today's Debian packages."""
        cell = inputs.cell
        history = tags.read_history(tags.open_registry(cell), cell.key)
        if not (dated := history.find_latest_build(inputs.recipe)):
            return None
        sealed = history.sealed(history.tags[dated])
        theirs = replace(cell, values=sealed.values if sealed else ())
        if any(cell.fill(text) != theirs.fill(text) for text in cell.texts_in_image):
            return None
        known = Built(base=inputs.override, source=inputs.source, recipe=inputs.recipe)
        pushed = describe_pushed_image(cell, history, dated, known, "already published")
        is_current = inputs.full_hash(pushed.built.components) == inputs.full_hash(
            self._offered or ()
        )
        return pushed if is_current else None

    def _skip(self, files: Files, published: RunRecord) -> RunRecord:
        with committing:
            self._write_lock(files)
        return add_index(self.cell, published) if self.cell.is_part else published

    def _check_host(self, inputs: BuildInputs) -> None:
        """Refuse an engine that cannot run the tests before the build, and not after it."""
        for base in [inputs.base] if inputs.base else list(inputs.others.values())[:1]:
            if not inputs.base and base.platform == self.cell.platform:
                require_emulation(self.containers, base)
            if self.options.device == "gpu" and self.cell.targets.archs:
                require_gpus(find_gpu_offer(self.containers, base.id), "gpu")

    def _read_tagged_record(self) -> RunRecord | None:
        tagged = self.engine.image(self.cell.tag, self.cell.platform)
        return self.workspace.record(tagged.id) if tagged else None

    def _find_earlier_results(self, sealed: Manifest) -> TestRun:
        """Return the last results, if a rebuild has given the very same image."""
        record = self._read_tagged_record()
        is_same = record and record.built.sealed_identity == sealed.sealed_identity
        return record.test_run if record and is_same else TestRun()

    def _find_last_passed(self) -> RunRecord | None:
        """Return the tagged image's record, if it has passed every test that it can take."""
        record = self._read_tagged_record()
        if not (self._use_cache and record and record.status == "passed"):
            return None
        on_gpu = any(test.device == "gpu" and test.status == "passed" for test in record.tests)
        wanted = self.options.device != "cpu" and not on_gpu and record.targets
        return (
            None
            if wanted and find_gpu_offer(self.containers, str(record.image.id)).request
            else record
        )

    def _make_and_test(
        self,
        inputs: BuildInputs,
        files: Files,
        only: Collection[TestResult] | None,
        last: RunRecord | None,
    ) -> RunRecord:
        cell, mode, note = inputs.cell, self.options.device, "built"
        with self.workspace.log(cell, self._log_mode) as log:
            self._log_mode = "a"
            if inputs.recipe not in self._made:
                self._made[inputs.recipe] = make_sealed_image(self._choose_row(inputs, files), log)
            image, sealed = self._made[inputs.recipe]
            tester = make_docker_tester(self.containers, cell, image, sealed, self._network, log)
            passed = last and self.engine.image(str(last.image.id), cell.platform)
            if last and passed and can_reuse_results(cell, passed, image, sealed):
                tested = replace(last.test_run, findings=last.findings)
                note = "built; only its release name is new, so its test results still apply"
            elif only is not None:
                tested = tester.repeat(only, mode)
            else:
                self.say("testing")
                tested = tester.test(mode, self._find_earlier_results(sealed))
        named = ImageRef(id=image.id, size=self.engine.unpacked_size(image))
        result = make_image_record(cell, sealed, named, inputs.override, tested)
        findings = tuple(
            dict.fromkeys((*list_notes(cell, files.own), *self._notes, *result.findings))
        )
        return replace(
            result, note=note if result.status == "passed" else "not tagged", findings=findings
        )

    def _choose_row(self, inputs: BuildInputs, files: Files) -> RowBuilder:
        kind: Callable[..., RowBuilder] = partial(DockerfileRow, files=files)
        if inputs.cell.kind is RowKind.IMAGE:
            kind = ImageRow
        elif isinstance(files, Context):
            kind = partial(
                LockedRow, context=files, offered=self._offered or [], adopt=self.options.adopt
            )
        return kind(
            preparer=self.preparer,
            backend=self.backend(self.engine),
            containers=self.containers,
            inputs=inputs,
            compression=self.compression,
            network=self._network,
            notes=self._notes,
            use_cache=self._use_cache or bool(self._made),  # trials share the first's work
        )

    def _commit(self, files: Files, result: RunRecord) -> RunRecord:
        """Write the lockfile and the Dockerfile of an image that has passed, and tag it."""
        cell, ours = self.cell, [self.cell.key]
        if not cell.is_part or cell.platform == self.engine.platform:
            with_versions = replace(cell, values=tuple(result.values.items()))
            ours += [cell.id, *with_versions.own_tags(str(result.resolved)).values()]
        names = tuple(
            dict.fromkeys([*(f"{cell.repository}:{t}" for t in ours), *result.image.tags])
        )
        result = replace(result, image=replace(result.image, tags=names), finished=now())
        with committing:
            cancel.checkpoint()
            self.workspace.save(result)
            self.workspace.note_files(cell, files)
            self._write_lock(files)
            for tag in dict.fromkeys(ours):
                self.engine.tag(str(result.image.id), cell.repository, tag)
        self.engine.remove(untested_name(self.workspace, cell))
        return result

    def _write_lock(self, files: Files) -> None:
        if isinstance(files, Context):
            place = self.workspace.folder(self.cell)
            folder.write(files, place, whole=folder.is_rendered(place), exact=False)

    def _add_update_warnings(self, inputs: BuildInputs, result: RunRecord) -> RunRecord:
        """Add a warning for each source of updates that could not be asked."""
        fix = "Log in to its registry, or check the network. A base that you built needs nothing."
        names = self.bases.unchecked & {
            *([inputs.base_name] if inputs.base else []),
            *inputs.others,
        }
        unasked = [
            (f"{name} could not be checked for a newer image", fix) for name in sorted(names)
        ]
        unasked += [(self._outage.message, self._outage.fix)] if self._outage else []
        warnings = (
            Finding("lock-stale", "warning", f"{message}, so the image may lack updates", fix)
            for message, fix in unasked
        )
        return replace(result, findings=(*result.findings, *warnings))
