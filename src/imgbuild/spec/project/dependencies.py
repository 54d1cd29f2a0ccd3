"""Choosing the reader of a dependency file by the file's name."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.specifiers import SpecifierSet

from imgbuild.errors import BadInput
from imgbuild.spec.project import environment, project_settings, requirements
from imgbuild.spec.project.pyproject import Project
from imgbuild.spec.project.stated import Stated

_UNREAD = {
    "pdm.lock": "Name the output of `pdm export -f pylock` in its place.",
    "Pipfile": "Name the output of `pipenv requirements` in its place.",
    "Pipfile.lock": "Name the output of `pipenv requirements` in its place.",
    "pixi.lock": "Name the output of `pixi workspace export conda-environment` in its place.",
    "setup.py": "Name its folder under `packages`.",
    "setup.cfg": "Name its folder under `packages`.",
}


def has_extras(path: Path) -> bool:
    return path.name in ("uv.lock", "poetry.lock") or path.suffix == ".toml"


def read(
    path: Path, stated: Stated, extras: Sequence[str] = (), groups: Sequence[str] = ()
) -> None:
    if path.name in _UNREAD:
        raise BadInput(f"{path.name} is not a kind of file that can be read", _UNREAD[path.name])
    with checking_forms(path.name):
        # The readers of locks are slow to import.
        if path.name == "uv.lock":
            from imgbuild.spec.project import uv_lock

            uv_lock.read(path, stated, extras, groups)
        elif path.name == "poetry.lock":
            from imgbuild.spec.project import poetry_lock

            poetry_lock.read(path, stated, extras, groups)
        elif re.fullmatch(r"pylock(\..+)?\.toml", path.name):
            from imgbuild.spec.project import pylock

            pylock.read(path, stated, extras, groups)
        elif path.suffix == ".toml":
            project = Project(path, stated.platform)
            project_settings.read(project, stated, [*extras, *groups])
            project.read(stated, extras, groups)
        else:
            reader = environment.read if path.suffix in (".yml", ".yaml") else requirements.read
            reader(path, stated)
            project_settings.read_indexes(path.parent, stated)
        for bound in (bound for bound in stated.bounds if bound.key != "cuda"):
            SpecifierSet(bound.specifier)  # raises if it is not valid


@contextmanager
def checking_forms(name: str) -> Iterator[None]:
    """Turn a value of the wrong type into bad input.

    Other tools' files are read with no schema, so a value of the wrong type fails anywhere.
    """
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        message = f"{name} has a value of the wrong form: {error}"
        raise BadInput(message, "Check it with the tool that it is for.") from None
