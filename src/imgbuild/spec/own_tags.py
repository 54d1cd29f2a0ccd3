"""The project's own tags: its release and commit, and that no two cells have one tag."""

import os
import re
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path

from imgbuild.errors import BadInput
from imgbuild.model import Cell
from imgbuild.spec.values import is_tag
from imgbuild.support.git import run_git

# The tags in which imgbuild keeps a cell's history, and cosign its signatures.
KEPT_TAG = re.compile(
    r"-[0-9]{8}-[0-9a-f]{12}(-withdrawn|-pending|-gpu)?$|-[0-9a-f]{12}-(unsealed|part|inputs)$"
    r"|^sha256-|-newest-release$"
)


def parse_release_name(text: str | None) -> str | None:
    if text and not re.fullmatch(r"\w[\w.+-]{0,63}", text, re.ASCII):
        fix = "Write one like 1.2.3: letters, digits, dots, _ and -, 64 at most."
        raise BadInput(f"{text!r} is not a release's name", fix)
    return text or None


def read_commit(folder: Path) -> str | None:
    found = os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA") or ""
    found = found or (run_git(folder, "rev-parse", "--verify", "--quiet", "HEAD") or "").strip()
    return found if re.fullmatch("[0-9a-f]{7,64}", found) else None


def check(cells: Iterable[Cell], versions: Mapping[str, str]) -> None:
    """Refuse tags that are invalid, or that two cells share.

    `versions` has each id's version of its framework.
    """
    owners: dict[tuple[str, str], str] = {}
    for cell in cells:
        for tag in cell.nightly_tags:
            if re.search(r"\{(release|major|minor)\}", tag):
                raise BadInput(f"nightly_tags: {tag} needs a release", "Move it to `tags`.")
        own = cell.spelt_out((*cell.tags, *cell.nightly_tags), versions[cell.id])
        for written, tag in own.items():
            if not is_tag(tag) or KEPT_TAG.search(tag):
                fix = "Use letters, digits, dots, _ and -, in a form unlike imgbuild's dated tags."
                raise BadInput(f"tags: {written} gives '{tag}', which cannot be a tag", fix)
        names = (cell.id, cell.key, *own.values())
        for repository, tag in product((cell.repository, *cell.mirrors), names):
            if (other := owners.setdefault((repository, tag), cell.id)) != cell.id:
                fix = (
                    "Give one of them other `tags`, such as one with {id}, or its own `repository`."
                )
                raise BadInput(f"{other} and {cell.id} would both have the tag {tag}", fix)
