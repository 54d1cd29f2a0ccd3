"""The BuildKit that is built into Docker, driven by buildx."""

import json
import os
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from imgbuild.build.backend import Entries, Job, ran_out_of_space
from imgbuild.build.buildx import Follower, watch, written
from imgbuild.build.events import Created, Listener, Output, StepStarted
from imgbuild.engine.client import Engine, EngineImage, disk_full
from imgbuild.errors import ImgbuildError, Unavailable
from imgbuild.model import IMAGE_PLATFORM
from imgbuild.render.dockerfile import CACHE_MOUNT, Dialect, dockerfile, step_keys
from imgbuild.render.plan import Step
from imgbuild.support import files

# BuildKit takes a parent only by name. No registry can answer for this one.
SCRATCH = "imgbuild.invalid/unsealed"
# Layers are packed once, when they are published. Packing here would dominate the build.
_UNPACKED = "type=image,compression=uncompressed,oci-mediatypes=true"
_TRIES = 3
_HOLD = f"""FROM {{}}
USER root
RUN --mount=target=/sent {CACHE_MOUNT} \\
    cd /opt/imgbuild/cache && mkdir -p held && find held -type f -mtime +7 -delete && \\
    cp -r /sent/held sent-$$ && cp -rlf sent-$$/. held; rm -r sent-$$
"""


class BuildKit:
    name = "buildkit"

    def __init__(self, program: Sequence[str], env: Mapping[str, str], owner: str) -> None:
        """`owner` starts the tags of the images that are not sealed yet."""
        self.program, self.env, self.owner = program, env, owner
        self._sending = threading.Lock()

    def _keys(self, job: Job) -> dict[str, str]:
        return step_keys(job.context.plan, job.context.digests, job.salt, in_stages=True)

    def keys(self, job: Job) -> list[str]:
        return list(self._keys(job).values())

    @contextmanager
    def built(self, engine: Engine, job: Job, listen: Listener) -> Iterator[EngineImage]:
        context, keys = job.context, self._keys(job)
        base = self._name_of(engine, job.base)
        self._send_prefetched(engine, job, base)
        entries = job.entries
        dialect = Dialect(buildkit=True, keys=keys)
        entries["Dockerfile"] = dockerfile(job.cell, context.plan, dialect).encode()
        name = f"{SCRATCH}:{self.owner}-{uuid.uuid4().hex[:12]}"
        options = [f"--tag={name}"] if job.use_cache else [f"--tag={name}", "--no-cache"]
        options += (f"--build-arg={k}={v}" for k, v in {"BASE": base, **job.arguments}.items())
        if job.network == "host":
            options += ["--network=host", "--allow=network.host"]
        elif job.network == "none":
            options.append("--network=none")
        secrets = {"imgbuild": job.settings} | {f"user-{k}": v for k, v in job.secrets.items()}
        if job.cuda_from:
            options.append(f"--build-arg=CUDA_FROM={self._name_of(engine, job.cuda_from)}")

        def on_step(step: Step, ran: bool) -> None:
            listen(Created(keys[step.name]) if ran else StepStarted(step))

        follower = Follower(listen, job.step_in, on_step)
        self._run(engine, "image", entries, options, follower, secrets)
        image = _descendant(engine.image(name), job.base)
        try:
            yield replace(image, tags=(name,))  # another cell's name for it may go at any time
        finally:
            with suppress(ImgbuildError):  # then the next run in this folder removes it
                Engine().remove(name)

    def extend(
        self, engine: Engine, parent: EngineImage, steps: str, entries: Entries, listen: Listener
    ) -> EngineImage:
        entries = {
            **entries,
            "Dockerfile": f"FROM {self._name_of(engine, parent)}\n{steps}".encode(),
        }
        said = self._run(engine, "seal", entries, [], Follower(listen))
        # An image's ID is the first on the containerd store, and the second on the others.
        digests = (said.get(f"containerimage.{key}") for key in ("digest", "config.digest"))
        found = (engine.image(digest) for digest in digests if digest)
        image = _descendant(next(filter(None, found), None), parent)
        listen(Created(image.id))
        return image

    def _name_of(self, engine: Engine, base: EngineImage) -> str:
        if names := (*base.tags, *base.digests):
            return names[0]
        engine.tag(base.id, "imgbuild.invalid/base", base.id[7:19])  # untagging would delete it
        return f"imgbuild.invalid/base:{base.id[7:19]}"

    def _send_prefetched(self, engine: Engine, job: Job, base: str) -> None:
        """Put downloaded wheels in the cache mount. A separate build keeps them out of keys."""
        sent = f"sent-to-{engine.identity}"
        with self._sending:
            every = (
                pair for step in job.context.plan.steps for pair in job.prefetched(step).items()
            )
            held = {f"held/{n}": f for n, f in every if not f.path.with_name(sent).exists()}
            if held:
                entries: Entries = {**held, "Dockerfile": _HOLD.format(base).encode()}
                options = ["--output=type=cacheonly", "--network=none"]
                self._run(engine, "held", entries, options, Follower(lambda _: None))
            for file in held.values():
                file.path.with_name(sent).touch()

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
        if not any(option.startswith("--output") for option in options):
            options = [*options, f"--output={_UNPACKED}" if engine.has_containerd else "--load"]
        with written(kind, entries) as place:
            said = place.with_name("metadata.json")
            command = [*self.program, "build", "--progress=rawjson", f"--platform={IMAGE_PLATFORM}"]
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
