"""PyTorch's own index, which has a build of each release for several CUDAs, and for the CPU."""

import os
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

import uv

from imgbuild.errors import Unavailable
from imgbuild.fetch import pypi
from imgbuild.fetch.download import Remote
from imgbuild.fetch.settings import add_credentials
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.model import Index, Platform
from imgbuild.spec.project.indexes import make_remote_index
from imgbuild.support import cancel

VARIABLE = "IMGBUILD_TORCH_INDEX"


@cache
def home() -> str:
    """Return the folder that holds cu126 and the rest: a mirror, or wherever uv says that it is."""
    if mirror := os.environ.get(VARIABLE):
        return add_credentials(re.sub(r"/((cu[0-9]+|cpu)/?)?$", "", mirror))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_text("torch")
        command = [uv.find_uv_bin(), "pip", "compile", "in", "--torch-backend=cu126", "-vv"]
        command += ["--offline", "--no-cache", "--no-config", f"--python={sys.executable}"]
        said = cancel.run(command, {}, Path(folder)).stderr
    if not (found := re.search(r"(https://[\w./-]+)/cu126/torch", said)):
        raise Unavailable("this uv does not know PyTorch's index", f"Set {VARIABLE} to it.")
    return found[1]


def _page(build: str, name: str) -> Index:
    return make_remote_index(f"{home()}/{build}/{name}/", flat=True)


def releases(name: str, build: str, platform: Platform) -> list[Remote]:
    """Return a package's releases for a `build`, such as cu126 or cpu."""
    return pypi.releases(name, [_page(build, name)], platform)


def find_page(name: str, version: str) -> Index | None:
    """Return the index page of a release such as torch 2.8.0+cu126."""
    build = re.search(r"\+(cu[0-9]+|cpu)$", version)
    return _page(build[1], name) if build and name in OWN_PACKAGES else None


@cache
def list_companion_pages(version: str) -> list[Index]:
    """Return the pages of PyTorch's own packages for that build of torch, as far as the index has
    them.
    """
    pages = {name: find_page(name, version) for name in OWN_PACKAGES}
    return [page for name, page in pages.items() if page and pypi.files_on(page, name)]
