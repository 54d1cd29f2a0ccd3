"""The placeholders that a row's tags, `image`, `labels` and `build_args` may hold."""

import re
from collections.abc import Iterable, Mapping

_PLACEHOLDER = re.compile(
    r"\{(release|major|minor|id|version|commit|date|branch"
    r"|commit:(?:[4-9]|[1-3][0-9]|40)|env:[A-Za-z_]\w*|(?:version|image):\w[\w.-]*)\}",
    re.ASCII,
)
_COMMIT_DIGITS = 12  # of a plain {commit}
# These have a new value for each build, so a tag that holds one is not moved back or forward.
_OF_ONE_BUILD = re.compile(r"\{(commit(:[0-9]+)?|date)\}")


def list_names(texts: Iterable[str]) -> list[str]:
    """Return the name of each value that these texts need. {commit:7} needs `commit`."""
    written = (name for text in texts for name in _PLACEHOLDER.findall(text))
    return list(dict.fromkeys("commit" if name.startswith("commit") else name for name in written))


def fill(text: str, values: Mapping[str, str | None]) -> str:
    """Replace each placeholder that has a value. Other braces stay as they are."""

    def value_of(match: re.Match[str]) -> str:
        if not match[1].startswith("commit"):
            value = values.get(match[1])
            return match[0] if value is None else value
        digits = int(match[1].partition(":")[2] or _COMMIT_DIGITS)
        return (values.get("commit") or "")[:digits] or match[0]

    return _PLACEHOLDER.sub(value_of, text)


def replace_all(text: str, replacement: str) -> str:
    return _PLACEHOLDER.sub(lambda _: replacement, text)


def names_one_build(tag: str) -> bool:
    return bool(_OF_ONE_BUILD.search(tag))


def is_stored(name: str) -> bool:
    """Say whether a value is one that `build` finds, and stores with the image."""
    return name in ("commit", "date", "branch") or name.startswith(("env:", "version:"))


def needs_stored_value(text: str) -> bool:
    return any(map(is_stored, list_names([text])))
