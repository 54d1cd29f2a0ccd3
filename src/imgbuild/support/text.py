"""Making outside text safe to show."""

import difflib
import re
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe\uffff]")
_URL_CREDENTIALS = re.compile(r"://[^/\s]*@")
_secrets: set[str] = set()


def keep_secret(value: str | None) -> None:
    """Have `clean` hide this value from now on. Very short ones would garble ordinary words."""
    if value and len(value) > 5:
        _secrets.add(value)


def clean(text: str) -> str:
    """Drop colours, control codes and credentials."""
    text = _CONTROLS.sub("", _ESCAPES.sub("", text.replace("\0", "")))
    text = _URL_CREDENTIALS.sub("://***@", text)
    for secret in tuple(_secrets):
        text = text.replace(secret, "***")
    return text


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = difflib.get_close_matches(word.lower(), known, n=3)
    if close:
        return f"Did you mean {listing(close, 'or')}?"
    return f"Use one of: {', '.join(known)}."


def listing(items: Iterable[str], word: str = "and") -> str:
    *first, last = list(items) or ["nothing"]
    return f"{', '.join(first)} {word} {last}" if first else last


def some_of(items: Sequence[str], count: int) -> str:
    """Such as `a, b and 3 more`."""
    return listing([*items[:count], f"{len(items) - count} more"] if items[count:] else items)


def numbers(version: str) -> tuple[int, ...]:
    """A version as integers, so that 570.124 sorts after 570.26."""
    return tuple(int(part) for part in re.findall("[0-9]+", version))


def agree(one: str, other: str) -> bool:
    """Whether two versions are equal as far as both go: 12 and 12.4, but not 12.1 and 12.10."""
    return all(a == b for a, b in zip(numbers(one), numbers(other), strict=False))


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
