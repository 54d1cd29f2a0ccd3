"""Making outside text safe to show."""

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

from imgbuild.render.vendor.steps.leaks import SHORTEST, base64_forms, url_forms

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe\uffff]")
_URL_CREDENTIALS = re.compile(r"://[^/\s]*@")
_BASE64_WORD = re.compile(r"[\w+/-]{8,}=*")
_PIECE = 8  # characters. Programs wrap base64, so a part of a secret is looked for too.

_secrets: set[str] = set()
_encoded_pieces: set[str] = set()


def keep_secret(value: str | None) -> None:
    """Have `clean` hide this value from now on. Very short ones would garble ordinary words."""
    if not value or len(value) < SHORTEST or value in _secrets:
        return
    lines = (line.strip() for line in value.splitlines())
    _secrets.update({value}, (line for line in lines if len(line) >= 2 * _PIECE))
    _secrets.update(os.fsdecode(form) for form in url_forms(os.fsencode(value.strip())))
    for form in (each.decode() for each in base64_forms(os.fsencode(value.strip()))):
        starts = {*range(0, len(form) - _PIECE, _PIECE), max(0, len(form) - _PIECE)}
        _encoded_pieces.update(form[start : start + _PIECE] for start in starts)


def clean(text: str) -> str:
    """Drop colours, control codes and credentials, whether those are plain or encoded."""
    text = _CONTROLS.sub("", _ESCAPES.sub("", text.replace("\0", "")))
    text = _URL_CREDENTIALS.sub("://***@", text)
    for secret in sorted(_secrets.copy(), key=len, reverse=True):
        text = text.replace(secret, "***")
    if pieces := [piece for piece in _encoded_pieces.copy() if piece in text]:
        text = _BASE64_WORD.sub(lambda m: "***" if any(p in m[0] for p in pieces) else m[0], text)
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
    """List some of the items, as in `a, b and 3 more`."""
    return listing([*items[:count], f"{len(items) - count} more"] if items[count:] else items)


def numbers(version: str) -> tuple[int, ...]:
    """Return a version as integers, so that 570.124 sorts after 570.26."""
    return tuple(int(part) for part in re.findall("[0-9]+", version))


def agree(one: str, other: str) -> bool:
    """Say whether two versions are equal as far as both go: 12 and 12.4, but not 12.1 and 12.10."""
    return all(a == b for a, b in zip(numbers(one), numbers(other), strict=False))


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
