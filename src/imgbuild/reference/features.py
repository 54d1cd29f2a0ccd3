"""The tables of features.toml: which GPU features a framework has, and what each one needs."""

import re
import tomllib

from imgbuild.model import FEATURES
from imgbuild.reference.tables import DATA

_tables = tomllib.loads((DATA / "features.toml").read_text(encoding="utf-8"))
OF_FRAMEWORK: dict[str, list[str]] = _tables["frameworks"]
OPTIONAL: dict[str, list[str]] = _tables["optional"]
CUDNN_PARTS: dict[str, list[str]] = _tables["cudnn_parts"]


def find_listed_features(path: str) -> tuple[str, ...]:
    """Return the features that the table names for a library."""
    rows = _tables["libraries"].items()
    return next((tuple(names) for pattern, names in rows if re.search(pattern, f"/{path}")), ())


def list_features_needing(path: str) -> tuple[str, ...]:
    """Return the features that break without a library."""
    return find_listed_features(path) or FEATURES


def explain_unused(path: str) -> str | None:
    """Return the reason that no feature uses a library, if that is known."""
    return next(
        (why for pattern, why in _tables["unused"].items() if re.search(pattern, path)), None
    )
