"""The program's Python: the interpreter that an image's entrypoint or command runs on.

That is the one that they name, directly or in a script's first line, and otherwise the first
`python` on the image's PATH. It is found from the image's files, so the image needs no shell.
"""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress

from imgbuild.oci.description import Description

Head = Callable[[str], bytes | None]  # a file's first bytes, or None if there is no such file

_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?")
_PLAIN_NAMES = ("python", "python3")
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
# These run the program that follows their own options and variables.
_WRAPPERS = ("tini", "dumb-init", "imgbuild-exec", "env", "exec", "nohup")
# These choose an environment for the program, whichever Python they run on themselves.
_CHOOSERS = ("conda", "mamba", "poetry", "pdm", "pipenv", "hatch")
# The distribution's own tools, such as supervisord, run on its Python and are not the program.
_SYSTEM_FOLDERS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
# Where a path is too long for a first line, pip and uv start a script with sh, which runs Python.
_BY_SHELL = re.compile(r"""#!/bin/sh\n'''exec' ["']?([^"'\n]+?)["']? "\$0\"""")


def programs_python(image: Description, head: Head) -> str | None:
    """Return the path of the program's Python in an image, or None if it has none."""
    on_path = (_located(image, head, name) for name in _PLAIN_NAMES)
    return named_python(image, head) or next(filter(None, on_path), None)


def named_python(image: Description, head: Head) -> str | None:
    """Return the Python that an image's command names, directly or in a script's first line."""
    entrypoint, command = (image.config.get(key) or () for key in ("Entrypoint", "Cmd"))
    if found := _python_of(image, head, [*entrypoint, *command]):
        return found
    # An entrypoint such as NVIDIA's runs the command. It may change what plain `python` means.
    found = _python_of(image, head, command)
    on_path = {_located(image, head, name) for name in _PLAIN_NAMES}
    return None if found in on_path else found


def _python_of(image: Description, head: Head, words: Sequence[str]) -> str | None:
    name = _program_in(words)
    if name and posixpath.basename(name) in _CHOOSERS:
        return None
    if name and not _is_python(name):
        script = _located(image, head, name)
        is_own = script and posixpath.dirname(script) not in _SYSTEM_FOLDERS
        name = _interpreter_of(head(script) or b"") if script and is_own else None
    return _located(image, head, name) if name and _is_python(name) else None


def _located(image: Description, head: Head, name: str) -> str | None:
    if "/" in name:
        return posixpath.normpath(posixpath.join(image.config.get("WorkingDir") or "/", name))
    paths = (posixpath.join(folder, name) for folder in image.env.get("PATH", "").split(":"))
    return next((path for path in paths if path.startswith("/") and head(path) is not None), None)


def _is_python(name: str) -> bool:
    return bool(_PYTHON.fullmatch(posixpath.basename(name)))


def _program_in(words: Sequence[str]) -> str | None:
    """The program that a command line runs, behind its wrappers and any `sh -c`."""
    for place, word in enumerate(words):
        name, rest = posixpath.basename(word), words[place + 1 :]
        if name in _SHELLS and rest[1:] and re.fullmatch(r"-\w*c", rest[0]):
            return _program_in(_last_command(rest[1]))
        if not (name in _WRAPPERS or word.startswith("-") or re.match(r"\w+=", word)):
            return word
    return None


def _last_command(script: str) -> list[str]:
    """The words of a shell script's last command, or of the first in a pipe that ends it."""
    commands: list[list[str]] = [[]]
    with suppress(ValueError):  # an open quote, which the start test will find
        lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for word in lexer:
            if word in ("&&", ";", "&"):
                commands.append([])
            else:
                commands[-1].append(word)
    return next(filter(None, reversed(commands)), [])


def _interpreter_of(start: bytes) -> str | None:
    text = start.decode(errors="replace")
    if by_shell := _BY_SHELL.match(text):
        return by_shell[1]
    return _program_in(text[2:].partition("\n")[0].split()) if text.startswith("#!") else None
