"""Running the steps that need a container: apt's layer, wheels, and an image's last layers."""

import hashlib
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from imgbuild.build import export, failed_step
from imgbuild.build.backend import Backend, Entries, Job, Request, is_built_on, replaced_error
from imgbuild.build.events import Listener
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.layers.stored import DIFF_ID, Blobs
from imgbuild.oci.image import Image
from imgbuild.oci.layer import Layer, chunks_of
from imgbuild.render.plan import Step
from imgbuild.support.once import Once

LOADED = "imgbuild.invalid/layers"  # no registry can answer for this name
_making = Once[None]()  # so that cells with the same Debian packages install them once


def temporary_tag(owner: str, purpose: str) -> str:
    """Return a tag that `imgbuild prune` removes. `owner` is the workspace's key."""
    return f"{LOADED}:{owner}-{hashlib.sha256(purpose.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class StepRunner:
    """Gives one cell's steps to a builder."""

    engine: Engine  # each thread reconnects to it
    backend: Backend
    job: Job  # of the image's last layers, on its base
    blobs: Blobs
    listen: Listener
    owner: str

    @property
    def name(self) -> str:
        """The start of the names that this cell's unfinished images have in the engine."""
        return temporary_tag(self.owner, self.job.cell.key)

    def run(self, engine: Engine, request: Request) -> AbstractContextManager[EngineImage]:
        """Run the builder. If a step fails, the state before it is kept."""
        return failed_step.build_keeping_last_state(
            self.backend, engine, request, self.listen, f"{self.name}-failed"
        )

    @contextmanager
    def build(self, engine: Engine, job: Job) -> Iterator[EngineImage]:
        """Build a part of imgbuild's own Dockerfile. The image lasts until the block ends."""
        with self.run(engine, job.request(buildkit=self.backend.name == "buildkit")) as image:
            if not is_built_on(image, job.parent):
                raise replaced_error()
            yield image

    def build_aside(
        self, engine: Engine, parent: EngineImage, steps: Sequence[Step], more: Entries
    ) -> AbstractContextManager[EngineImage]:
        """Run steps whose result is only inspected or copied out, and is no part of the image."""
        return self.build(engine, replace(self.job, parent=parent, side=tuple(steps), more=more))

    def make_layer(self, step: Step | None, base: Image) -> Layer:
        """Return the layer that a step makes on the bare base, or with no step that of `cuda_from`.

        No layer of imgbuild's touches the same files, so this layer can go anywhere among them.
        """
        job, records = self.job, self.blobs.records
        made_by = (step.command, job.arguments) if step else job.context.plan.borrowed
        sources = (job.parent.layers, job.parent.env, job.cuda_from and job.cuda_from.layers)
        key = ("side", made_by, sources)
        with _making.turn(repr(key)):
            cached = records.get(key, DIFF_ID) if job.use_cache else None
            if not (layer := self.blobs.recall(cached) if cached else None):
                engine = self.engine.reconnect()
                with self.build_aside(engine, job.parent, [step] if step else [], {}) as image:
                    layer = export.export_new_layers(base, engine, image, self.blobs).layers[-1]
                records.put(key, DIFF_ID, layer.diff_id)
        return layer

    @contextmanager
    def collect_output(self, parent: EngineImage, step: Step, more: Entries) -> Iterator[Path]:
        """Run a step, and give a folder with the files that it leaves in /out."""
        engine = self.engine.reconnect()
        containers = Containers(engine, self.owner, parent.platform)
        steps = [self.job.context.plan.link, step]
        with (
            self.blobs.lease.scratch() as folder,
            self.build_aside(engine, parent, steps, more) as image,
        ):
            with (
                containers.created(image.id, ["/never-started"]) as container,
                containers.open_tar(container, "/out") as stream,
                tarfile.open(fileobj=stream, mode="r|") as archive,
            ):
                for member in archive:
                    if member.isreg() and (content := archive.extractfile(member)):
                        with (folder / Path(member.name).name).open("wb") as file:
                            file.writelines(chunks_of(content))
            yield folder
