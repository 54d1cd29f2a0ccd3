"""Planning the start test: what is started, with which arguments, and for how long."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from imgbuild.model import Cell, ImageConfig
from imgbuild.model.runtime import Runtime
from imgbuild.support.limits import timeout
from imgbuild.testing.runner import TestCommand

_WATCHER = Path(__file__).with_name("start_watcher.py.txt")
_PROBE_PATIENCE = 6  # a probe ends the wait early, so a program may take this many times as long


def plan_start(runtime: Runtime, cell: Cell, slowdown: int = 1) -> TestCommand | None:
    """Return the start of the image's own program, if it has one."""
    config, probe = cell.config, cell.config.ready or cell.config.healthcheck
    if not (config.start_test and (config.entrypoint or config.command or config.start_args)):
        return None
    words = _add_arguments(config, config.start_args)
    is_python = PurePosixPath(words[0]).name.startswith("python")
    watcher: tuple[str, ...] = ()
    if runtime.python and not is_python and slowdown == 1:  # an emulator cannot trace
        watcher = (runtime.python, "-I", "-S", "-c", _WATCHER.read_text(encoding="utf-8"))
    return TestCommand(
        kind="start",
        argv=(*runtime.entrypoint_prefix, *words),
        title=shlex.join(words),
        env={"IMGBUILD_DEVICE": "auto", **dict(config.start_env)},
        has_network=bool(probe),
        seconds=timeout("START", slowdown * (_PROBE_PATIENCE if probe else 1))
        + config.start_period,
        probe=probe,
        watcher=watcher,
    )


def plan_help(runtime: Runtime, cell: Cell, start: TestCommand) -> TestCommand:
    """Return the same program with --help, which shows whether a usage error is all that fails."""
    words = _add_arguments(cell.config, (*cell.config.start_args, "--help"))
    argv = (*runtime.entrypoint_prefix, *words)
    return replace(start, kind="help", argv=argv, title=shlex.join(words), has_network=False)


def _add_arguments(config: ImageConfig, arguments: Sequence[str]) -> tuple[str, ...]:
    """Return the image's entrypoint and command with these arguments.

    They replace an entrypoint's default command, as in `docker run`. But options follow a command
    that names a program or a subcommand, and so does everything where there is no entrypoint.
    """
    entrypoint, command = config.entrypoint, config.command
    if not arguments:
        return (*entrypoint, *command)
    follows = command and not command[0].startswith("-") and arguments[0].startswith("-")
    words = (*entrypoint, *(command if follows or not entrypoint else ()))
    if len(words) > 2 and words[-2] == "-c" and words[-3].endswith("sh"):
        return (*words[:-1], f"{words[-1].rstrip()} {shlex.join(arguments)}")
    return (*words, *arguments)
