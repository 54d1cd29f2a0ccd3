"""One Python in an image, as it describes itself."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Environment:
    program: str  # the interpreter's path
    version: str  # such as 3.11
    site: str  # a folder whose .pth files it reads
    folders: tuple[str, ...]  # where it imports from, in its order, with links followed
    variables: tuple[tuple[str, str], ...] = ()  # search paths that the command sets for it


@dataclass(frozen=True)
class Observed:
    """The Python that an image's command names or starts."""

    python: str
    variables: dict[str, str]  # search paths that the command sets for it
