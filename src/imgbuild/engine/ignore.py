"""A .dockerignore, as Docker reads it."""

from pathlib import Path, PurePosixPath

from docker.utils.build import Pattern
from docker.utils.fnmatch import fnmatchcase


class Ignored:
    """docker-py's patterns. Its own matcher ignores case, which Docker does not."""

    def __init__(self, file: Path) -> None:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        stated = (line.strip() for line in lines if not line.startswith("#"))
        patterns = (Pattern("!" + s[1:].strip() if s.startswith("!") else s) for s in stated)
        self._patterns = [pattern for pattern in patterns if pattern.dirs]
        self._exceptions = [pattern.dirs for pattern in self._patterns if pattern.exclusion]

    def __call__(self, path: PurePosixPath) -> bool:
        """The last pattern that matches the path, or a folder above it, decides."""
        names = [str(each) for each in (path, *path.parents[:-1]) if each.parts]
        for pattern in reversed(self._patterns):
            if any(fnmatchcase(name, pattern.cleaned_pattern) for name in names):
                return not pattern.exclusion
        return False

    def may_keep_inside(self, folder: PurePosixPath) -> bool:
        return any(
            "**" in parts or all(map(fnmatchcase, folder.parts, parts))
            for parts in self._exceptions
        )
