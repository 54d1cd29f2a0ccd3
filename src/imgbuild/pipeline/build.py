"""`matrix build` for one cell: from its lock to its tag."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from imgbuild import frameworks
from imgbuild.audit.assess import assess
from imgbuild.audit.image import read_built_image
from imgbuild.audit.stack import FoundStack
from imgbuild.binaries.tree import NULL_DRIVER
from imgbuild.check.plan import demands
from imgbuild.diagnose.logs import explain_text
from imgbuild.engine.build import BuildError, build
from imgbuild.engine.client import Engine, ImageInfo
from imgbuild.engine.containers import Containers
from imgbuild.engine.transfer import pull
from imgbuild.errors import BadInput, CellFailed, Unavailable
from imgbuild.matrix.expand import Matrix
from imgbuild.model import Assessment, Cell, CellResult, Finding, Image
from imgbuild.pipeline import seal
from imgbuild.pipeline.inputs import Bases, Inputs
from imgbuild.pipeline.prepare import Prepared, Preparer
from imgbuild.pipeline.schedule import Progress, Refused, SharedSteps, committing
from imgbuild.pipeline.smoke import Mode, Tester, require_gpus
from imgbuild.pipeline.workspace import Workspace
from imgbuild.publish import tags
from imgbuild.render import archive, folder, host
from imgbuild.sources.download import INDEX_FIX
from imgbuild.support import cancel
from imgbuild.support.text import clean

_INDEX_TROUBLE = re.compile(
    "Failed to (fetch|download)(?! and build)|error sending request|Download error|HTTP status"
    "|could not be queried|lack of valid authentication|Temporary failure resolving"
    "|Hash mismatch|SHA256 (sum )?doesn't match|Failed to extract|incorrect download"
    "|ECONN|ETIMEDOUT|ENOTFOUND|EAI_AGAIN|EINTEGRITY",
    re.I,
)
_CONTEXT_IN_MEMORY = 4 << 20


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


@contextmanager
def cell_log(workspace: Workspace, cell: Cell, mode: str) -> Iterator[Callable[[str], object]]:
    with workspace.log(cell).open(mode, encoding="utf-8", buffering=1) as file:
        yield lambda text: file.write(clean(text).rstrip("\n") + "\n")


def default_network(engine: Engine, stated: str | None) -> str | None:
    """On an engine without a bridge, the default network has only loopback."""
    return stated or (None if engine.has_bridge() else "host")


class Builder:
    def __init__(
        self, matrix: Matrix, workspace: Workspace, options: Options, progress: Progress
    ) -> None:
        self.matrix, self.workspace, self.options, self.progress = (
            matrix,
            workspace,
            options,
            progress,
        )
        self.preparer = Preparer(workspace, progress)
        self.bases = Bases(refresh=options.pull)
        self.shared = SharedSteps()

    def run(self, cell: Cell) -> CellResult:
        options = self.options
        prepared = self.preparer.prepare(
            cell, frozen=options.locked or options.adopt, base=options.base
        )
        engine = Engine()
        inputs = self.bases.inputs(engine, cell, prepared.context, options.base)
        found = replace(
            prepared.result,
            note="",
            inputs=inputs.hash,
            base=options.base,
            labels=dict(cell.labels),
            components=tuple(prepared.lock.components()),
        )
        if options.skip_published and (published := tags.published(self.matrix, found)):
            with committing:
                folder.write(prepared.context, self.workspace.folder(cell))
            return published
        containers = Containers(engine, self.workspace.key)
        if options.device == "gpu":  # before minutes are spent
            require_gpus(containers.gpu_request(inputs.base.id), "gpu")
        if earlier := self._earlier(containers, cell, inputs):
            found = earlier
        else:
            found = self._make(containers, cell, prepared, inputs, found)
            found = replace(found, note="built" if found.status == "passed" else "not tagged")
        return self._commit(engine, cell, prepared, found) if found.status == "passed" else found

    def _earlier(self, containers: Containers, cell: Cell, inputs: Inputs) -> CellResult | None:
        """The image that these inputs made before, if it has passed every test it can take."""
        tagged = containers.engine.image(self.matrix.tag(cell))
        record = tagged and self.workspace.record(tagged.id)
        if not (self.options.use_cache and record and record.inputs == inputs.hash):
            return None
        on_gpu = any(test.device == "gpu" and test.status == "passed" for test in record.tests)
        untried = (
            self.options.device != "cpu"
            and not on_gpu
            and containers.gpu_request(str(record.image.id))
        )
        return (
            None
            if record.status != "passed" or untried
            else replace(record, note="up to date", changes=())
        )

    def _make(
        self,
        containers: Containers,
        cell: Cell,
        prepared: Prepared,
        inputs: Inputs,
        found: CellResult,
    ) -> CellResult:
        engine = containers.engine
        network = default_network(engine, self.options.network)
        with cell_log(self.workspace, cell, "w") as log:
            if self.options.adopt:
                image = self._baked(engine, cell, inputs)
            else:
                image = self._build(engine, cell, prepared, inputs, network, log, found)
            self.progress(cell.id, "auditing")
            found, stack = self._audit(containers, cell, image, found)
            self.progress(cell.id, "sealing")
            assessment = Assessment(stacks=found.stacks, archs=found.archs, findings=found.findings)
            manifest = seal.make_manifest(cell, inputs, assessment, stack)
            sealed = seal.seal(engine, image.id, cell, manifest, stack, self._noting(image))
            self.progress(cell.id, "testing")
            found = replace(found, image=Image(id=sealed, size=image.size))
            return Tester(containers, cell, sealed, log).test(found, self.options.device, network)

    def _build(
        self,
        engine: Engine,
        cell: Cell,
        prepared: Prepared,
        inputs: Inputs,
        network: str | None,
        log: Callable[[str], object],
        found: CellResult,
    ) -> ImageInfo:
        context = prepared.context
        arguments = {
            "BASE": inputs.base.id,
            host.SETTINGS_ARGUMENT: host.packed_settings(cell.index),
        }
        steps = inputs.steps if self.options.use_cache else []
        with (
            tempfile.SpooledTemporaryFile(_CONTEXT_IN_MEMORY) as tar,
            self.shared.turn(steps) as finished,
        ):
            archive.write_tar({**context.generated, **context.user_files, **host.installers()}, tar)
            tar.seek(0)
            note = self._noting(inputs.base)

            def on_line(line: str) -> None:
                log(line)
                if step := re.match(r"Step ([0-9]+)/([0-9]+) : (.*)", line):
                    finished(int(step[1]) - 1)
                    if step[3].startswith("RUN"):
                        doing = step[3].removeprefix("RUN imgbuild-layer ").strip("'")
                        self.progress(cell.id, f"step {step[1]}/{step[2]}: {doing}")
                note(line)

            try:
                built = build(
                    engine,
                    tar,
                    on_line=on_line,
                    arguments=arguments,
                    network=network,
                    use_cache=self.options.use_cache,
                )
            except BuildError as error:
                raise _failure(cell, error, found) from error
        if not (image := engine.image(built)):
            raise Unavailable(f"the image of {cell.id} was removed as it was built", "Run again.")
        return image

    def _noting(self, parent: ImageInfo) -> Callable[[str], None]:
        """Reads a build's lines for the images that it makes, so that they can be pruned."""

        def note(line: str) -> None:
            made = re.fullmatch(" ---> ([0-9a-f]{12})", line)
            if made and made[1] not in parent.id:
                self.workspace.note_image(made[1])

        return note

    def _baked(self, engine: Engine, cell: Cell, inputs: Inputs) -> ImageInfo:
        name = f"{self.matrix.repository}:{tags.unsealed(cell, inputs.hash)}"
        if image := engine.image(name):
            return image
        if not tags.has_registry(self.matrix.repository):
            fix = "Run `imgbuild matrix bake`, then `docker buildx bake --load`."
            raise BadInput(f"there is no image {name} for the current inputs", fix)
        return pull(engine, name, from_env=True)

    def _audit(
        self, containers: Containers, cell: Cell, image: ImageInfo, found: CellResult
    ) -> tuple[CellResult, FoundStack]:
        tree = read_built_image(containers, image)
        tree.files[NULL_DRIVER] = ""  # which sealing adds
        runtime = frameworks.ALL[cell.framework].runtime
        audit = assess(tree, cell.id, demands(cell), runtime)
        ours = [stack for stack in audit.stacks if stack.framework.name == runtime]
        stacks = (
            replace(stack, name=cell.framework, python=found.stacks[0].python)
            if stack.name == runtime
            else stack
            for stack in audit.assessment.stacks
        )
        found = replace(
            found,
            stacks=tuple(stacks),
            archs=audit.assessment.archs,
            findings=audit.assessment.findings,
        )
        if not audit.assessment.ok:
            raise Refused(found)
        if not ours:
            fix = "Check that `copy` and `packages` do not replace it."
            raise CellFailed("unknown-build", f"the image of {cell.id} has no {runtime}", fix)
        return found, min(ours, key=lambda stack: not stack.install.root.startswith("/opt/"))

    def _commit(
        self, engine: Engine, cell: Cell, prepared: Prepared, found: CellResult
    ) -> CellResult:
        """Only now do the lock, the Dockerfile and the tag change."""
        tag = self.matrix.tag(cell)
        found = replace(
            found,
            image=replace(found.image, tags=tuple(dict.fromkeys([tag, *found.image.tags]))),
            finished=seal.now(),
        )
        with committing:
            cancel.checkpoint()
            self.workspace.save(found)
            folder.write(prepared.context, self.workspace.folder(cell))
            engine.tag(str(found.image.id), self.matrix.repository, cell.id)
        return found


def _failure(cell: Cell, error: BuildError, found: CellResult) -> Exception:
    said = [
        line.strip() for line in error.tail if not line.startswith((" ---> ", "Removing inter"))
    ]
    place = f"The whole log is .imgbuild/logs/{cell.id}.log."
    trouble = [line for line in said if _INDEX_TROUBLE.search(line)]
    if trouble and not any("Failed to build" in line for line in said):
        detail = " ".join(said[said.index(trouble[0]) :][:8])[:600]
        return Unavailable(
            f"an index failed while {cell.id} was built: {detail}", f"{INDEX_FIX} {place}"
        )
    finding = Finding(
        cause="build-failed",
        severity="error",
        message=f"{cell.id} did not build",
        evidence=tuple(dict.fromkeys([*said[:1], *said[-6:], error.message])),
        fix=f"Correct what that step installs. {place}",
    )
    explained = [f for f in explain_text("\n".join(said)) if f.severity == "error"]
    return Refused(replace(found, findings=(finding, *explained)))
