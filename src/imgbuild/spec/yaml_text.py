"""Writing values into a matrix, so that each is read back as the same text."""

import json
import re
from collections.abc import Iterable, Mapping


def quote(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w./+=-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text)


def format_list(items: Iterable[str]) -> str:
    return f"[{', '.join(map(quote, items))}]"


def format_mapping(values: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{quote(key)}: {quote(text)}" for key, text in values.items()) + "}"


def format_head(schema: str | None, repository: str) -> list[str]:
    """Return the first lines of a matrix."""
    lines = [f"# yaml-language-server: $schema={schema}"] if schema else []
    hint = "" if "/" in repository else "  # to publish: registry.example.com/team/ml"
    return [*lines, "schema: 1", f"repository: {repository}{hint}"]


def format_item(keys: Iterable[str]) -> list[str]:
    """Return the lines of one row under `images`."""
    return [f"  {' ' if number else '-'} {line}" for number, line in enumerate(keys)]
