"""Resolving npm packages, with conda-forge's npm so that the host needs none."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import rattler
from filelock import FileLock

from imgbuild.errors import CellFailed, Unavailable
from imgbuild.fetch import conda, settings
from imgbuild.fetch.download import INDEX_FIX
from imgbuild.frameworks.tfjs_node import PACKAGE
from imgbuild.model import Requirements
from imgbuild.support import cancel, files


def _install_node_prefix() -> Path:
    prefix = files.cache_dir("node") / "20"

    async def install() -> None:
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(
            [conda.channel()], ["nodejs 20.*"], gateway=conda.gateway(), virtual_packages=system
        )
        await rattler.install(
            records, prefix, files.cache_dir("conda-packages"), show_progress=False
        )
        (prefix / "ready").touch()

    with FileLock(prefix.with_suffix(".lock")):
        if not (prefix / "ready").exists():
            conda.wait(install())
    return prefix


def resolve(wanted: Requirements, previous: dict[str, Any] | None) -> dict[str, Any]:
    listed = dict(package.rsplit("@", 1) for package in wanted.packages.named) | {
        PACKAGE: wanted.version
    }
    tools = _install_node_prefix() / "bin"
    env = os.environ | settings.network_env() | settings.mirror_env()
    env["PATH"] = f"{tools}{os.pathsep}{env.get('PATH', '')}"
    if certificates := settings.certificate_file():
        env["NODE_EXTRA_CA_CERTS"] = str(certificates)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "package.json").write_text(json.dumps({"name": "image", "dependencies": listed}))
        if previous:
            (folder / "package-lock.json").write_text(json.dumps(previous))
        options = ["--package-lock-only", "--omit-lockfile-registry-resolved", "--ignore-scripts"]
        result = cancel.run([tools / "npm", "install", *options, "--no-audit"], env, folder)
        if result.returncode == 0:
            lock: dict[str, Any] = json.loads((folder / "package-lock.json").read_bytes())
            for entry in lock["packages"].values():
                for prose in ("funding", "deprecated"):
                    entry.pop(prose, None)
            return lock
    said = " ".join(result.stderr.replace("npm error", "").split())[:600]
    if not re.search("E404|ETARGET|ERESOLVE|EINVALID", said):
        raise Unavailable(f"the npm registry failed: {said}", INDEX_FIX)
    message = "the npm packages cannot be resolved"
    raise CellFailed("python-dependency", message, "Correct `version` or `packages`.", (said,))
