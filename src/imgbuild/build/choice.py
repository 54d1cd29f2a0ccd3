"""Which back end builds."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from typing import Literal

from imgbuild.build.backend import Backend
from imgbuild.build.buildkit import BuildKit
from imgbuild.build.classic import Classic
from imgbuild.engine.client import Engine, context_name
from imgbuild.errors import BadInput
from imgbuild.support.limits import timeout

Name = Literal["auto", "buildkit", "classic"]
_INSTALL = "Install Docker's buildx plugin"


def choose(wanted: Name, engine: Engine, network: str | None, owner: str) -> Backend:
    if wanted != "classic":
        try:
            return _buildkit(engine, network, owner)
        except BadInput:
            if wanted == "buildkit":
                raise
    if engine.has_containerd and engine.info.get("Architecture") != "x86_64":
        message = "on this engine the classic builder cannot build for x86-64"
        raise BadInput(message, f"{_INSTALL}, and leave --builder out.")
    return Classic()


def _buildkit(engine: Engine, network: str | None, owner: str) -> BuildKit:
    def refuse(why: str, fix: str = "") -> BadInput:
        way = f"{fix}, or use --builder classic." if fix else "Use --builder classic."
        return BadInput(f"BuildKit cannot be used: {why}", way)

    if engine.is_podman:
        raise refuse("Podman has none")
    if network not in (None, "default", "bridge", "host", "none"):
        raise refuse(f"it cannot join the network {network}", "Use --network host")
    # The builder that is named for the context is the engine's own. Another cannot see its images.
    env = {"BUILDX_BUILDER": context_name(), "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
    env |= {"BUILDX_GIT_INFO": "0", "BUILDX_METADATA_PROVENANCE": "disabled"}
    for program in (["docker", "buildx"], ["docker-buildx"]):
        with suppress(subprocess.TimeoutExpired):
            if shutil.which(program[0]):
                said = subprocess.run(
                    [*program, "inspect"],
                    env=os.environ | env,
                    capture_output=True,
                    text=True,
                    timeout=3 * timeout("CONNECT"),
                ).stdout
                if re.search(r"Driver: +docker\n(?s:.*)Status: +running", said):
                    return BuildKit(program, env, owner)
    raise refuse("no `docker buildx` works with this engine", _INSTALL)
