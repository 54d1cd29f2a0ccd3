"""The BuildKit that is built into Docker, driven by buildx."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from imgbuild.build import remote_cache
from imgbuild.build.backend import (
    Request,
    ran_out_of_space,
    replaced_error,
    scratch_name,
)
from imgbuild.build.buildx import ProgressParser, run_buildx, write_context
from imgbuild.build.context_name import link_to_context
from imgbuild.build.events import Listener, Output, StepsRan
from imgbuild.engine.client import Engine, EngineImage, make_disk_full_error
from imgbuild.errors import Unavailable

# imgbuild compresses the new layers, and the engine unpacks them when it gets the sealed image.
_PLAIN = "type=image,compression=uncompressed,oci-mediatypes=true,unpack=false"
_TRIES = 3


class BuildKit:
    name = "buildkit"

    def __init__(self, program: Sequence[str], env: Mapping[str, str], owner: str) -> None:
        """Prepare to run buildx. `owner` starts the tags of the images that are not sealed yet."""
        self.program, self.env, self.owner = program, env, owner

    @contextmanager
    def build(self, engine: Engine, request: Request, listen: Listener) -> Iterator[EngineImage]:
        with scratch_name(engine, self.owner) as name:
            self._run_buildx(engine, request, name, listen)
            if not (image := engine.image(name, request.platform)):
                raise replaced_error()
            yield replace(image, tags=(name,))  # another cell's name for it may go at any time

    def _run_buildx(self, engine: Engine, request: Request, name: str, listen: Listener) -> None:
        images = {key: self._reference_for(engine, image) for key, image in request.images.items()}
        options = [f"--tag={name}", f"--platform={request.platform}"]
        options += [] if request.use_cache else ["--no-cache"]
        options += [f"--target={request.target}"] if request.target else []
        # A proxy's address may hold credentials, which other users could read in a command line.
        env = {k: v for k, v in request.arguments.items() if k.lower().endswith("_proxy")}
        for key, value in {**request.arguments, **images}.items():
            options.append(f"--build-arg={key}" if key in env else f"--build-arg={key}={value}")
        for known_as, image in {**request.renamed, **request.parents}.items():
            options.append(
                f"--build-context={known_as}=docker-image://{self._reference_for(engine, image)}"
            )
        options += (f"--cache-from={each}" for each in request.cache_from)
        options += (f"--cache-to={each}" for each in request.cache_to)
        env |= remote_cache.list_credentials([*request.cache_from, *request.cache_to])
        if request.network == "host":
            options += ["--network=host", "--allow=network.host"]
        elif request.network == "none":
            options.append("--network=none")
        secrets = {
            **({"imgbuild": request.settings} if request.settings else {}),
            **request.secrets,
        }
        follower = ProgressParser(listen, request.step_in)
        for number, (key, value) in enumerate(secrets.items()):
            env[f"IMGBUILD_SECRET_{number}"] = value
            options.append(f"--secret=id={key},env=IMGBUILD_SECRET_{number}")
        options.append(f"--output={_PLAIN}" if engine.has_containerd else "--load")
        folder = link_to_context(request.folder, request.used) if request.folder else nullcontext()
        with write_context(request.kind, request.entries) as place, folder as context:
            command = [
                *self.program,
                "build",
                "--progress=rawjson",
                f"--file={place / request.file}",
            ]
            command += [*options, str(context or place)]
            try:
                _run_with_retries(engine, command, {**os.environ, **self.env, **env}, follower)
            finally:
                listen(StepsRan(tuple(follower.steps_run)))

    def _reference_for(self, engine: Engine, base: EngineImage) -> str:
        if names := (*base.tags, *base.digests):
            return names[0]
        engine.tag(base.id, "imgbuild.invalid/base", base.id[7:19])  # untagging would delete it
        return f"imgbuild.invalid/base:{base.id[7:19]}"


def _run_with_retries(
    engine: Engine, command: Sequence[str | Path], env: Mapping[str, str], follower: ProgressParser
) -> None:
    for attempt in range(_TRIES):
        if attempt:
            follower = follower.restart()
            follower.listen(Output("imgbuild: BuildKit lost part of its cache; building again"))
        if not run_buildx(engine, command, env, follower):
            return
        error = follower.failure()
        if ran_out_of_space(error.message, *error.tail):
            raise make_disk_full_error()
        if not follower.lost_cache:
            raise error
    raise Unavailable(
        f"BuildKit lost part of its cache in each of {_TRIES} tries ({follower.error})",
        "Let any prune on this engine end, and run again. If none is running, the cache is "
        "damaged: clear it with `docker builder prune --all`.",
    )
