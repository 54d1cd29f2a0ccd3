"""PyTorch's own index, which has a build of each release for several CUDAs."""

import os
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

import uv

from imgbuild.errors import Unavailable
from imgbuild.sources import pypi
from imgbuild.sources.download import Remote
from imgbuild.sources.settings import with_credentials
from imgbuild.support import cancel

VARIABLE = "IMGBUILD_TORCH_INDEX"


@cache
def home() -> str:
    """The folder that holds cu126 and the rest: a mirror, or wherever uv says that it is."""
    if mirror := os.environ.get(VARIABLE):
        return with_credentials(re.sub(r"/(cu[0-9]+/?)?$", "", mirror))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_text("torch")
        command = [uv.find_uv_bin(), "pip", "compile", "in", "--torch-backend=cu126", "-vv"]
        command += ["--offline", "--no-cache", "--no-config", f"--python={sys.executable}"]
        said = cancel.run(command, {}, Path(folder)).stderr
    if not (found := re.search(r"(https://[\w./-]+)/cu126/torch", said)):
        raise Unavailable("this uv does not know PyTorch's index", f"Set {VARIABLE} to it.")
    return found[1]


def of(cuda: str) -> str:
    return f"{home()}/cu{cuda.replace('.', '')}"


def releases(name: str, cuda: str) -> list[Remote]:
    return pypi.releases(name, [f"flat+{of(cuda)}/{name}/"])


def of_build(version: str) -> str | None:
    """Where a version such as 2.8.0+cu126 is from."""
    tag = re.search(r"\+(cu[0-9]+)$", version)
    return f"{home()}/{tag[1]}" if tag else None
