"""Running the steps that need a container: apt's layer, wheels, and an image's last layers."""

import hashlib
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from imgbuild.build import last_good, taken
from imgbuild.build.backend import Backend, Entries, Job, Request, descends, replaced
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


def unfinished_name(owner: str, purpose: str) -> str:
    """Name an image so that `imgbuild prune` removes it. `owner` is the workspace's key."""
    return f"{LOADED}:{owner}-{hashlib.sha256(purpose.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class StepRunner:
    """Gives one cell's steps to a builder."""

    backend: Backend
    job: Job  # of the image's last layers, on its base
    blobs: Blobs
    listen: Listener
    owner: str

    @property
    def name(self) -> str:
        """The start of the names that this cell's unfinished images have in the engine."""
        return unfinished_name(self.owner, self.job.cell.key)

    def run(self, engine: Engine, request: Request) -> AbstractContextManager[EngineImage]:
        """Run the builder. If a step fails, the state before it is kept."""
        return last_good.built(self.backend, engine, request, self.listen, f"{self.name}-failed")

    @contextmanager
    def built(self, engine: Engine, job: Job) -> Iterator[EngineImage]:
        """Build a part of our own Dockerfile. The image lasts until the block ends."""
        with self.run(engine, job.request(buildkit=self.backend.name == "buildkit")) as image:
            if not descends(image, job.parent):
                raise replaced()
            yield image

    def side(
        self, engine: Engine, parent: EngineImage, steps: Sequence[Step], more: Entries
    ) -> AbstractContextManager[EngineImage]:
        """Run steps whose result is looked at or taken out, and is no part of the image."""
        return self.built(engine, replace(self.job, parent=parent, side=tuple(steps), more=more))

    def layer(self, step: Step | None, base: Image) -> Layer:
        """Return the layer that a step makes on the bare base, or with no step that of `cuda_from`.

        No layer of ours touches the same files, so it can go anywhere among them.
        """
        job, records = self.job, self.blobs.records
        made_by = (step.command, job.arguments) if step else job.context.plan.borrowed
        sources = (job.parent.layers, job.parent.env, job.cuda_from and job.cuda_from.layers)
        key = ("side", made_by, sources)
        with _making.turn(repr(key)):
            known = records.get(key, DIFF_ID) if job.use_cache else None
            if not (layer := self.blobs.recall(known) if known else None):
                engine = Engine()
                with self.side(engine, job.parent, [step] if step else [], {}) as image:
                    layer = taken.built_on(base, engine, image, self.blobs).layers[-1]
                records.put(key, DIFF_ID, layer.diff_id)
        return layer

    @contextmanager
    def output(self, parent: EngineImage, step: Step, more: Entries) -> Iterator[Path]:
        """Run a step, and give a folder with the files that it leaves in /out."""
        engine = Engine()
        containers = Containers(engine, self.owner, parent.platform)
        steps = [self.job.context.plan.link, step]
        with (
            self.blobs.lease.scratch() as folder,
            self.side(engine, parent, steps, more) as image,
        ):
            with (
                containers.created(image.id, ["/never-started"]) as container,
                containers.files(container, "/out") as stream,
                tarfile.open(fileobj=stream, mode="r|") as archive,
            ):
                for member in archive:
                    if member.isreg() and (content := archive.extractfile(member)):
                        with (folder / Path(member.name).name).open("wb") as file:
                            file.writelines(chunks_of(content))
            yield folder
