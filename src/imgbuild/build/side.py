"""What only a container can make for an image, besides its last layers: apt's layer, and wheels."""

import hashlib
import io
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from imgbuild.build import last_good
from imgbuild.build.backend import Backend, Entries, Job, Request, descends, replaced
from imgbuild.build.events import Listener
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.export import export
from imgbuild.layers.stored import STORED, Blobs, Stored
from imgbuild.oci.layer import Layer, chunks_of
from imgbuild.render.plan import Step
from imgbuild.support.once import Once

LOADED = "imgbuild.invalid/layers"  # no registry can answer for this name
_making = Once[None]()  # so that cells with the same Debian packages install them once


@dataclass(frozen=True)
class SideBuilds:
    backend: Backend
    job: Job  # of the image's last layers, on its base
    blobs: Blobs
    listen: Listener
    owner: str

    @property
    def name(self) -> str:
        """The start of the names that this cell's unfinished images have in the engine."""
        return f"{LOADED}:{self.owner}-{hashlib.sha256(self.job.cell.key.encode()).hexdigest()[:8]}"

    def run(self, engine: Engine, request: Request) -> AbstractContextManager[EngineImage]:
        return last_good.built(self.backend, engine, request, self.listen, f"{self.name}-failed")

    @contextmanager
    def built(self, engine: Engine, job: Job) -> Iterator[EngineImage]:
        with self.run(engine, job.request(buildkit=self.backend.name == "buildkit")) as image:
            if not descends(image, job.parent):
                raise replaced()
            yield image

    def _side(
        self, engine: Engine, parent: EngineImage, steps: Sequence[Step], more: Entries
    ) -> AbstractContextManager[EngineImage]:
        return self.built(engine, replace(self.job, parent=parent, side=tuple(steps), more=more))

    def layer(self, step: Step | None) -> Layer:
        """The layer that a step makes on the bare base, or with no step that of `cuda_from`.

        No layer of ours touches the same files, so it can go anywhere among them.
        """
        job, records = self.job, self.blobs.records
        made_by = (step.command, job.arguments) if step else job.context.plan.borrowed
        sources = (job.parent.layers, job.parent.env, job.cuda_from and job.cuda_from.layers)
        key = ("side", made_by, sources)
        with _making.turn(repr(key)):
            stored = records.get(key, STORED) if job.use_cache else None
            if not (stored and records.contents(stored.diff_id) and self.blobs.layer(stored)):
                engine = Engine()
                with self._side(engine, job.parent, [step] if step else [], {}) as image:
                    stored = kept(engine, image, image.layers[-1:], self.blobs)[1][image.layers[-1]]
                records.put(key, STORED, stored)
        layer = self.blobs.layer(stored)
        assert layer
        return layer

    @contextmanager
    def output(self, parent: EngineImage, step: Step, more: Entries) -> Iterator[Path]:
        """A folder with the files that a step leaves in /out."""
        engine = Engine()
        containers = Containers(engine, self.owner, parent.platform)
        steps = [self.job.context.plan.link, step]
        with (
            self.blobs.lease.scratch() as folder,
            self._side(engine, parent, steps, more) as image,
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


def kept(
    engine: Engine, image: EngineImage, wanted: Sequence[str], blobs: Blobs
) -> tuple[bytes, Mapping[str, Stored]]:
    """Take layers out of the engine, as it holds them. Returns the image's config too."""
    found: dict[str, Stored] = {}

    def take(blob: io.BufferedReader) -> str:
        stored = blobs.keep(chunks_of(blob))
        found[stored.diff_id] = stored
        return stored.diff_id

    return export(engine, image, wanted, take, blobs.digests(image.layers)), found
