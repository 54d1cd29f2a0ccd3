"""The test that the program's Python finds the locked releases, and no others in front of them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_version

from imgbuild.model import Cell, Finding

NAME = "locked packages"
_SCRIPT = Path(__file__).with_name("python_view.py.txt")
_FIX = (
    "Take out the step, variable or environment that hides the image's own packages in /opt/conda, "
    "and name the release that you want under `packages`."
)


def command(python: str, locked: Mapping[str, str], module: str) -> list[str]:
    """The command that prints where a Python finds these packages and the framework's module."""
    return [python, "-c", _SCRIPT.read_text(encoding="utf-8"), module, *locked]


def problems(locked: Mapping[str, str], view: Mapping[str, Any]) -> Iterator[str]:
    """Say how what a Python finds differs from the lock."""
    for name, version in locked.items():
        if not (found := view["packages"].get(name)):
            yield f"it finds no {name}"
        elif canonicalize_version(found["version"]) != canonicalize_version(version):
            yield f"it finds {name} {found['version']} in {found['folder']}, not {version}"
    folders = [f"{each['folder']}/" for each in view["packages"].values()]
    if view["framework"] and not view["framework"].startswith(tuple(folders)):
        yield f"it imports the framework from {view['framework']}, which is no installed package"


def finding(cell: Cell, python: str, evidence: list[str]) -> Finding:
    message = f"{python}, which the program of {cell.id} runs on, does not have the locked packages"
    return Finding("python-dependency", "error", message, _FIX, tuple(evidence[:8]))
