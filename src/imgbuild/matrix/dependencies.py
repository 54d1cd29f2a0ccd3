"""A dependency file, told by its name."""

import re
from collections.abc import Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from imgbuild.errors import BadInput
from imgbuild.matrix import environment, requirements
from imgbuild.matrix.packages import Stated
from imgbuild.matrix.pyproject import Project

_UNREAD = {
    "poetry.lock": "Name the output of `poetry export` in its place.",
    "pdm.lock": "Name the output of `pdm export -f pylock` in its place.",
    "Pipfile": "Name the output of `pipenv requirements` in its place.",
    "Pipfile.lock": "Name the output of `pipenv requirements` in its place.",
    "pixi.lock": "Name the output of `pixi workspace export conda-environment` in its place.",
    "setup.py": "Name its folder under `packages`.",
    "setup.cfg": "Name its folder under `packages`.",
}


def has_extras(path: Path) -> bool:
    return path.name == "uv.lock" or path.suffix == ".toml"


def read(
    path: Path, stated: Stated, extras: Sequence[str] = (), groups: Sequence[str] = ()
) -> None:
    if path.name in _UNREAD:
        raise BadInput(f"{path.name} is not a kind of file that can be read", _UNREAD[path.name])
    try:
        if path.name == "uv.lock" or re.fullmatch(r"pylock(\..+)?\.toml", path.name):
            from imgbuild.matrix import locks  # slow to import

            reader = locks.read_uv_lock if path.name == "uv.lock" else locks.read_pylock
            reader(path, stated, extras, groups)
        elif path.suffix == ".toml":
            Project(path).read(stated, extras, groups)
        elif path.suffix in (".yml", ".yaml"):
            environment.read(path, stated)
        else:
            requirements.read(path, stated)
        for bound in stated.bounds:
            SpecifierSet(bound.specifier * (bound.key != "cuda"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        message = f"{path.name} has a value of the wrong form: {error}"
        raise BadInput(message, "Check it with the tool that it is for.") from None
