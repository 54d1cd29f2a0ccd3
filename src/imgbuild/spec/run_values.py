"""Finding today's values for a row's placeholders: the date, the commit, the branch, variables."""

import os
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from imgbuild.errors import BadInput
from imgbuild.model import Cell, Secret, placeholders
from imgbuild.support import secrets
from imgbuild.support.credentials import looks_secret
from imgbuild.support.git import run_git

# In a merge request, these name its own branch, which git has not checked out.
_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CI_COMMIT_BRANCH")


def add_values(cell: Cell, *, strict: bool = True) -> Cell:
    """Return a cell with today's values. If not `strict`, a value that is missing is left out."""
    values = {}
    for name in cell.stored_names:
        try:
            if (value := _find_value(cell, name)) is not None:
                values[name] = value
        except BadInput:
            if strict:
                raise
    return replace(cell, values=tuple(sorted(values.items())))


def _find_value(cell: Cell, name: str) -> str | None:
    if name.startswith("env:"):
        return _read_variable(cell, name.removeprefix("env:"))
    if name.startswith("version:"):  # only the image can tell
        return None
    folder = cell.requirements.project.folder
    value = (
        _format_today()
        if name == "date"
        else cell.commit
        if name == "commit"
        else _find_branch(folder)
    )
    if not value and name in placeholders.list_names(cell.texts_in_image):
        message = f"{cell.id} needs {{{name}}}, and no git checkout here has one"
        raise BadInput(message, "Run in a checkout of a branch, or pass it as {env:NAME}.")
    return value


@cache
def _format_today() -> str:
    """Return the date, which is the same for every cell of a run."""
    return f"{datetime.now(UTC):%Y%m%d}"


def _find_branch(folder: Path) -> str | None:
    env = os.environ
    stated = [*map(env.get, _BRANCH_VARIABLES)]
    stated += [env.get("GITHUB_REF_NAME")] if env.get("GITHUB_REF_TYPE") == "branch" else []
    name = next(filter(None, stated), None) or run_git(
        folder, "symbolic-ref", "--short", "-q", "HEAD"
    )
    return (name or "").strip().replace("/", "-") or None


def _read_variable(cell: Cell, name: str) -> str:
    if (value := os.environ.get(name)) is None:
        raise BadInput(f"{cell.id} needs {{env:{name}}}, and {name} is not set", f"Export {name}.")
    if holds_secret(cell, value):
        message = f"{name} holds a secret, which {{env:{name}}} would publish with {cell.id}"
        raise BadInput(message, "Give it to the build under `secrets`.")
    return value


def holds_secret(cell: Cell, text: str) -> bool:
    """Say whether a text holds one of the row's `secrets`, or a secret from the environment."""
    listed = (os.environ.get(Secret.parse(each).variable or "") for each in cell.config.secrets)
    others = (value for name, value in os.environ.items() if looks_secret(name, value))
    known = [*secrets.known(), *filter(None, listed), *others]
    return any(len(secret) >= 6 and secret in text for secret in known)
