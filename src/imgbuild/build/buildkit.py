"""The BuildKit that is built into Docker, driven by buildx."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from imgbuild.build.backend import Entries, Job, ran_out_of_space, scratch_name
from imgbuild.build.buildx import Follower, watch, written
from imgbuild.build.events import Created, Listener, Output, StepStarted
from imgbuild.engine.client import Engine, EngineImage, disk_full
from imgbuild.errors import Unavailable
from imgbuild.render.plan import Step
from imgbuild.support import files

# Layers are packed once, when they are published. Packing here would dominate the build.
_UNPACKED = "type=image,compression=uncompressed,oci-mediatypes=true"
_TRIES = 3


class BuildKit:
    name = "buildkit"

    def __init__(self, program: Sequence[str], env: Mapping[str, str], owner: str) -> None:
        """`owner` starts the tags of the images that are not sealed yet."""
        self.program, self.env, self.owner = program, env, owner

    @contextmanager
    def built(self, engine: Engine, job: Job, listen: Listener) -> Iterator[EngineImage]:
        with scratch_name(self.owner) as name:
            self._build(engine, job, name, listen)
            image = _descendant(engine.image(name, job.parent.platform), job.parent)
            yield replace(image, tags=(name,))  # another cell's name for it may go at any time

    def _build(self, engine: Engine, job: Job, name: str, listen: Listener) -> None:
        base = self._name_of(engine, job.parent)
        options = [f"--tag={name}", f"--platform={job.parent.platform}"]
        options += [] if job.use_cache else ["--no-cache"]
        options += (f"--build-arg={k}={v}" for k, v in {"BASE": base, **job.arguments}.items())
        if job.network == "host":
            options += ["--network=host", "--allow=network.host"]
        elif job.network == "none":
            options.append("--network=none")
        secrets = {"imgbuild": job.settings} | {f"user-{k}": v for k, v in job.secrets.items()}
        if job.cuda_from:
            options.append(f"--build-arg=CUDA_FROM={self._name_of(engine, job.cuda_from)}")

        def on_step(step: Step, ran: bool) -> None:
            listen(Created(job.keys[step.name]) if ran else StepStarted(step))

        follower = Follower(listen, job.step_in, on_step)
        kind = "image" if job.side is None else "side"
        self._run(engine, kind, job.entries(buildkit=True), options, follower, secrets)

    def extend(
        self, engine: Engine, parent: EngineImage, steps: str, entries: Entries, listen: Listener
    ) -> EngineImage:
        entries = {
            **entries,
            "Dockerfile": f"FROM {self._name_of(engine, parent)}\n{steps}".encode(),
        }
        said = self._run(
            engine, "seal", entries, [f"--platform={parent.platform}"], Follower(listen)
        )
        # An image's ID is the first on the containerd store, and the second on the others.
        digests = (said.get(f"containerimage.{key}") for key in ("digest", "config.digest"))
        found = (engine.image(digest, parent.platform) for digest in digests if digest)
        image = _descendant(next(filter(None, found), None), parent)
        listen(Created(image.id))
        return image

    def _name_of(self, engine: Engine, base: EngineImage) -> str:
        if names := (*base.tags, *base.digests):
            return names[0]
        engine.tag(base.id, "imgbuild.invalid/base", base.id[7:19])  # untagging would delete it
        return f"imgbuild.invalid/base:{base.id[7:19]}"

    def _run(
        self,
        engine: Engine,
        kind: str,
        entries: Entries,
        options: list[str],
        follower: Follower,
        secrets: Mapping[str, str] | None = None,
    ) -> dict[str, str]:
        """Returns buildx's metadata."""
        env = {**os.environ, **self.env}
        for number, (name, value) in enumerate((secrets or {}).items()):
            env[f"IMGBUILD_SECRET_{number}"] = value
            options = [*options, f"--secret=id={name},env=IMGBUILD_SECRET_{number}"]
        options = [*options, f"--output={_UNPACKED}" if engine.has_containerd else "--load"]
        with written(kind, entries) as place:
            said = place.with_name("metadata.json")
            command = [*self.program, "build", "--progress=rawjson"]
            _solve(engine, [*command, f"--metadata-file={said}", *options, place], env, follower)
            return dict(files.cached(said, json.loads) or {})


def _solve(
    engine: Engine, command: Sequence[str | Path], env: Mapping[str, str], follower: Follower
) -> None:
    for attempt in range(_TRIES):
        if attempt:
            follower = follower.anew()
            follower.listen(Output("imgbuild: BuildKit lost part of its cache; building again"))
        if not watch(engine, command, env, follower):
            return
        error = follower.failure()
        if ran_out_of_space(error.message, *error.tail):
            raise disk_full()
        if not follower.lost_cache:
            raise error
    raise Unavailable(
        f"BuildKit lost part of its cache in each of {_TRIES} tries ({follower.error})",
        "Let any prune on this engine end, and run again. If none is running, the cache is "
        "damaged: clear it with `docker builder prune --all`.",
    )


def _descendant(image: EngineImage | None, parent: EngineImage) -> EngineImage:
    """Check that an image was built on `parent`. A tag may have moved, so layers decide."""
    if not image or image.layers[: len(parent.layers)] != parent.layers:
        raise Unavailable("an image was removed or replaced during the build", "Run again.")
    return image
