"""Stopping work that is blocked in other threads, after Ctrl-C or SIGTERM."""

import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from imgbuild.errors import Interrupted
from imgbuild.support import verbose

requested = threading.Event()
_stoppers: dict[object, Callable[[], object]] = {}


def request() -> None:
    requested.set()
    for stop in list(_stoppers.values()):
        with suppress(Exception):  # what it stops may have just ended
            stop()


def checkpoint() -> None:
    if requested.is_set():
        raise Interrupted


@contextmanager
def stopped_by(stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` if cancelling is requested during the block, and then raise `Interrupted`."""
    key = object()
    _stoppers[key] = stop
    try:
        checkpoint()
        yield
    finally:
        del _stoppers[key]
        checkpoint()


def run(
    command: Sequence[str | Path], env: Mapping[str, str], cwd: Path
) -> subprocess.CompletedProcess[str]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            with stopped_by(process.kill):
                out, err = process.communicate()
        finally:
            process.kill()
    verbose.relay(Path(command[0]).name, err)
    return subprocess.CompletedProcess(command, process.returncode, out, err)
