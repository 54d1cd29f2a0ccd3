"""One Python in an image, as it describes itself."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Environment:
    program: str  # the interpreter's path
    version: str  # such as 3.11
    site: str  # a folder whose .pth files it reads
    folders: tuple[str, ...]  # where it imports from, in its order, with links followed
