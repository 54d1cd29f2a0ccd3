"""The program's Python, as far as an image's settings and files show it without running anything.

That is the Python which the command names, directly or in a script's first line, and otherwise the
first `python` on PATH. For a shell line or a start script, observer.py watches what really starts.
"""

import posixpath
import re
from collections.abc import Callable, Sequence

from imgbuild.oci.description import Description
from imgbuild.render.dockerfile import LAUNCHER

Head = Callable[[str], bytes | None]  # a file's first bytes, or None if there is no such file

_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?")
_PLAIN_NAMES = ("python", "python3")
# Tools that are written in Python and only start the program: the distribution's own, such as
# supervisord, those that choose an environment, and imgbuild's launcher.
TOOL = re.compile(
    r"(/usr)?/s?bin/[^/]+|(.*/)?(conda|mamba|poetry|pdm|pipenv|hatch|supervisord|pip[0-9.]*)"
    r"|imgbuild_guest"
)
# Where a path is too long for a first line, pip and uv start a script with sh, which runs Python.
_BY_SHELL = re.compile(r"""#!/bin/sh\n'''exec' ["']?([^"'\n]+?)["']? "\$0\"""")


def command_line(image: Description) -> list[str]:
    """Return what a container of the image runs, less imgbuild's launcher."""
    words = [*(image.config.get("Entrypoint") or ()), *(image.config.get("Cmd") or ())]
    return words[len(LAUNCHER) :] if tuple(words[: len(LAUNCHER)]) == LAUNCHER else words


def python_on_path(image: Description, head: Head) -> str | None:
    return next(filter(None, (_locate(image, head, name) for name in _PLAIN_NAMES)), None)


def python_behind_entrypoint(image: Description, head: Head) -> str | None:
    """Return the Python that the command names by a path, whatever the entrypoint does first."""
    python = python_named_by(image, head, image.config.get("Cmd") or ())
    return None if python in {_locate(image, head, name) for name in _PLAIN_NAMES} else python


def python_named_by(image: Description, head: Head, words: Sequence[str]) -> str | None:
    """Return the Python that a command line starts with, directly or by a script's first line."""
    name = words[0] if words else None
    if name and not _is_python(name):
        script = _locate(image, head, name)
        is_own = script and not TOOL.fullmatch(script)
        name = _interpreter_of(head(script) or b"") if script and is_own else None
    return _locate(image, head, name) if name and _is_python(name) else None


def _locate(image: Description, head: Head, name: str) -> str | None:
    if "/" in name:
        return posixpath.normpath(posixpath.join(image.config.get("WorkingDir") or "/", name))
    paths = (posixpath.join(folder, name) for folder in image.env.get("PATH", "").split(":"))
    return next((path for path in paths if path.startswith("/") and head(path) is not None), None)


def _is_python(name: str) -> bool:
    return bool(_PYTHON.fullmatch(posixpath.basename(name)))


def _interpreter_of(start: bytes) -> str | None:
    text = start.decode(errors="replace")
    if by_shell := _BY_SHELL.match(text):
        return by_shell[1]
    words = text[2:].partition("\n")[0].split() if text.startswith("#!") else []
    return next((word for word in words if not re.fullmatch(r"(.*/)?env|-.*", word)), None)
