"""Choosing between BuildKit and the classic builder."""

import os
import re
import subprocess
from contextlib import suppress
from typing import Literal

from imgbuild.build.backend import Backend
from imgbuild.build.buildkit import BuildKit
from imgbuild.build.classic import Classic
from imgbuild.engine.client import Engine, context_name
from imgbuild.errors import BadInput
from imgbuild.support.limits import timeout

BuilderName = Literal["auto", "buildkit", "classic"]
_INSTALL = "Install Docker's buildx plugin"


def choose_builder(wanted: BuilderName, engine: Engine, network: str | None, owner: str) -> Backend:
    if wanted != "classic":
        try:
            return _find_buildkit(engine, network, owner)
        except BadInput:
            if wanted == "buildkit":
                raise
    return Classic(owner)


def _find_buildkit(engine: Engine, network: str | None, owner: str) -> BuildKit:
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
        if re.search(
            r"Driver: +docker\n(?s:.*)Status: +running", _run_for_output([*program, "inspect"], env)
        ):
            if re.search(r" v?0\.([1-9]|1[0-2])\.", _run_for_output([*program, "version"], env)):
                raise refuse("buildx is older than 0.13", "Upgrade buildx")
            return BuildKit(program, env, owner)
    raise refuse("no `docker buildx` works with this engine", _INSTALL)


def _run_for_output(command: list[str], env: dict[str, str]) -> str:
    with suppress(subprocess.TimeoutExpired, FileNotFoundError):
        seconds, env = 3 * timeout("CONNECT"), os.environ | env
        return subprocess.run(
            command, env=env, capture_output=True, timeout=seconds
        ).stdout.decode()
    return ""
