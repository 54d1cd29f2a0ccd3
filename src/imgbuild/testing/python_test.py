"""The test that the program's Python finds the locked releases, and no others in front of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_version

from imgbuild.model import Cell, Finding

_SCRIPT = Path(__file__).with_name("python_view.py.txt")
_FIX = (
    "Take out the step, variable or environment that hides the image's own packages in /opt/conda, "
    "and name the release that you want under `packages`."
)


def make_command(python: str, locked: Mapping[str, str], module: str) -> tuple[str, ...]:
    """Return the command that prints where a Python finds these packages and this module."""
    return (python, "-c", _SCRIPT.read_text(encoding="utf-8"), module, *locked)


def list_problems(locked: Mapping[str, str], view: Mapping[str, Any]) -> list[str]:
    """List the differences between what a Python finds and the lockfile."""
    problems = []
    for name, version in locked.items():
        if not (found := view["packages"].get(name)):
            problems.append(f"it finds no {name}")
        elif canonicalize_version(found["version"]) != canonicalize_version(version):
            where = f"{found['version']} in {found['folder']}"
            problems.append(f"it finds {name} {where}, not {version}")
    folders = [f"{each['folder']}/" for each in view["packages"].values()]
    if view["framework"] and not view["framework"].startswith(tuple(folders)):
        origin = view["framework"]
        problems.append(f"it imports the framework from {origin}, which is no installed package")
    return problems


def make_finding(cell: Cell, python: str, evidence: list[str]) -> Finding:
    message = f"{python}, which the program of {cell.id} runs on, does not have the locked packages"
    return Finding("python-dependency", "error", message, _FIX, tuple(evidence[:8]))
