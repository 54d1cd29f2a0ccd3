"""The secrets that this process has learned of, which no image, lock or generated file may hold."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from imgbuild.errors import BadInput
from imgbuild.model import Secret
from imgbuild.support.text import keep_secret, without_credentials

SECRET_NAME = re.compile("token|key|secret|pass|auth|cred|sig", re.I)
_SHORTEST = 6  # a shorter value would be found in any file by chance
_TOKEN_LENGTH = 12

_known: dict[str, str] = {}  # each value, and what to call it in a message
_variables: dict[str, str] = {}  # each value that `expand` has put in, and its variable


def add(value: str | None, label: str) -> None:
    keep_secret(value)
    if value and len(value) >= _SHORTEST:
        _known.setdefault(value, label)


def read(secret: Secret, folder: Path) -> str:
    """Return the value of one of a row's `secrets`, or "" if the host does not have it."""
    if secret.variable:
        return os.environ.get(secret.variable, "")
    path = folder / os.path.expanduser(str(secret.file))
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""


def known() -> dict[str, str]:
    return dict(_known)


def add_password(user: str, password: str, label: str) -> None:
    """Remember a password.

    A short word is common in innocent files, so it counts only with its user name.
    """
    keep_secret(password)
    is_word = len(password) < _SHORTEST or (password.isalpha() and len(password) < _TOKEN_LENGTH)
    add(f"{user}:{password}" if is_word else password, label)


def add_login(url: str) -> None:
    parts = urlsplit(url)
    user, label = unquote(parts.username or ""), f"the credentials for {parts.hostname}"
    keep_secret(parts.password or parts.username)
    if parts.password and parts.password != "x-oauth-basic":
        add_password(user, unquote(parts.password), label)
    elif len(user) >= 16:  # a token, given as the user
        add(user, label)


def add_query(url: str) -> None:
    parts = urlsplit(url)
    for key, value in parse_qsl(parts.query):
        if SECRET_NAME.search(key):
            add(value, f"the {key} for {parts.hostname}")


def expand(text: str) -> str:
    """Replace each ${VARIABLE}, as pip does."""

    def value(match: re.Match[str]) -> str:
        name, before = match[1], text[: match.start()]
        if (found := os.environ.get(name)) is None:
            raise BadInput(f"{name} is not set", "Export it, or take it out of that line.")
        _variables[found] = name
        # A host's name, a branch or a word such as "stable" is in innocent files too.
        in_path = re.search(r"://[^/\s]*/[^@\s]*$", before)
        if SECRET_NAME.search(name) or (in_path and len(found) >= _TOKEN_LENGTH):
            add(found, name)
        return found

    return re.sub(r"\$\{([A-Z0-9_]+)\}", value, text)


def has_variable(text: str) -> bool:
    """Say whether `expand` has put a part of this text in."""
    return any(value and value in text for value in _variables)


def public(url: str) -> str:
    """Return the URL without its credentials, and with each secret variable's name in place of its
    value.
    """
    url = without_credentials(url)
    for value, name in _variables.items():
        if value in _known:
            url = url.replace(value, f"${{{name}}}").replace(quote(value), f"${{{name}}}")
    return url
