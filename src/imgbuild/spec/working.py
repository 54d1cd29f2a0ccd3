"""The matrix that a command is about: the one named with -f, or else the working folder's."""

from contextlib import suppress
from pathlib import Path

from imgbuild.errors import BadInput
from imgbuild.spec.document import Document

DEFAULT = Path("matrix.yaml")
_path = DEFAULT


def use(path: Path) -> None:
    global _path
    _path = path


def find_repository() -> str:
    """Return the matrix's repository, or else the first that a row names, or else ""."""
    with suppress(BadInput, AttributeError):
        data = Document(_path).data
        holders = (data, data.get("defaults", {}), *data.get("images", ()))
        stated = (each.get("repository") or "" for each in holders)
        firsts = (each[0] if isinstance(each, list) else each for each in stated)
        named = (str(each).partition(",")[0].strip() for each in firsts)
        return next((name for name in named if "/" in name), "")
    return ""
