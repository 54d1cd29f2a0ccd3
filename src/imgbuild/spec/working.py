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


def repository() -> str:
    """Empty if there is no matrix, or it names none."""
    with suppress(BadInput, AttributeError):
        return str(Document(_path).data.get("repository", "")).strip()
    return ""
