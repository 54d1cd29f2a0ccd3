"""Telling the files that imgbuild wrote from the user's, where either could have the name."""

import re
from collections.abc import Iterable
from pathlib import Path

from imgbuild.errors import BadInput

# Something that each kind of file has held in every release.
_SIGNATURE = re.compile(
    "|".join(
        (
            r'-[0-9a-f]{12}-unsealed"',  # a bake file
            r'"description": "An imgbuild matrix\."',  # the JSON Schema
            r'"schema": 1,\s+"row": "[0-9a-f]{16}"',  # a lockfile
            r"\A## imgbuild: [0-9]+ of",
            r"\A<!-- Written by `imgbuild matrix report`",
            r'<testsuites name="imgbuild"',
            r"<title>imgbuild report</title>",
            r'"type": "application",\s+"name": "imgbuild"',  # an SBOM
        )
    )
)


def is_generated(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(_SIGNATURE.search(file.read(1 << 20)))


def check_replaceable(paths: Iterable[Path], option: str) -> None:
    """Refuse to overwrite a file of the user's. `option` is the one that chooses another place."""
    for path in paths:
        if path.is_file() and path.stat().st_size and not is_generated(path):
            message = f"imgbuild did not write {path}, and would replace it"
            raise BadInput(message, f"Move it, or choose another place with {option}.")
