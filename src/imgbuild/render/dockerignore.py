"""A .dockerignore, as Docker reads it. docker-py's own matcher differs in case and in `**`."""

import posixpath
import re
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from imgbuild.errors import BadInput

_TOKEN = re.compile(r"\*\*/?|\\.|\[\^?(?:\\.|[^]])+\]|.", re.S)
_WILDCARDS = {"*": "[^/]*", "?": "[^/]"}


def _translate_pattern(pattern: str) -> str:
    """Translate a pattern to a regular expression.

    `**` stands for whole folders, except at the end, and at the start of a plain suffix.
    """
    if re.fullmatch(r"\*\*[^/*?\[\]\\][^*?\[\]\\]*", pattern):
        return ".*" + re.escape(pattern[2:])
    tokens, parts = _TOKEN.findall(pattern), []
    for position, token in enumerate(tokens, 1):
        if token.startswith("**"):
            parts.append(".*" if position == len(tokens) else "(.*/)?")
        elif token in ("[", "\\"):
            raise re.error(f"a lone {token}")
        elif token.startswith("["):
            parts.append("[" + re.sub(r"\\.|[\[&|~]", lambda m: re.escape(m[0][-1]), token[1:]))
        else:
            parts.append(_WILDCARDS.get(token) or re.escape(token[-1]))
    return "".join(parts)


class Ignored:
    def __init__(self, file: Path) -> None:
        self._rules: list[tuple[re.Pattern[str], bool]] = []  # each with whether it ignores
        self._exceptions: list[str] = []
        self._folders: dict[PurePosixPath, frozenset[int]] = {}
        lines = file.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        for number, line in enumerate(lines, 1):
            is_exception = line.strip().startswith("!")
            text = line.strip().removeprefix("!").strip()
            if line.startswith("#") or not text:
                continue
            pattern = posixpath.normpath(text).lstrip("/")
            pattern = posixpath.normpath(pattern.rstrip() if is_exception else pattern.strip())
            if pattern == ".":
                continue
            try:
                self._rules.append(
                    (re.compile(_translate_pattern(pattern), re.S), not is_exception)
                )
            except re.error as error:
                message = f".dockerignore, line {number}: '{text}' is not a pattern ({error.msg})"
                raise BadInput(message, "Correct it: Docker refuses it too.") from None
            if is_exception:
                self._exceptions.append(pattern)

    def __call__(self, path: PurePosixPath) -> bool:
        return self._decide(path)[0]

    def _decide(self, path: PurePosixPath) -> tuple[bool, frozenset[int]]:
        """Return whether a path is ignored, and the rules that have applied to the path or to a
        folder above it.

        A rule applies only where it changes the outcome. So after `**/*.pem`, `!src` brings back
        no src/a.pem: src itself was never ignored.
        """
        if not path.parts:
            return False, frozenset()
        if path.parent not in self._folders:
            self._folders[path.parent] = self._decide(path.parent)[1]
        is_ignored, applied = False, set(self._folders[path.parent])
        for number, (pattern, ignores) in enumerate(self._rules):
            if number in applied or (ignores != is_ignored and pattern.fullmatch(str(path))):
                applied.add(number)
                is_ignored = ignores
        return is_ignored, frozenset(applied)

    def may_keep_inside(self, folder: PurePosixPath) -> bool:
        """Say whether an exception can match below a folder.

        If none can, the folder need not be walked.
        """
        return any(
            re.search(r"\*\*|[\[\\]", pattern)
            or all(map(fnmatchcase, folder.parts, pattern.split("/")))
            for pattern in self._exceptions
        )
