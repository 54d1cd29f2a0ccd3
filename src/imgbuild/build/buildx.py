"""Running buildx: the folder that it is given, its process, and what it prints."""

import base64
import hashlib
import json
import os
import re
import subprocess
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

from imgbuild.build.backend import Entries, timeout_error
from imgbuild.build.events import BuildError, Listener, Output, StepStarted
from imgbuild.engine.client import Engine
from imgbuild.engine.watchdog import stop_if_engine_stalls
from imgbuild.render import folder
from imgbuild.render.archive import EPOCH
from imgbuild.render.plan import Step
from imgbuild.support import cache, cancel
from imgbuild.support.limits import deadline
from imgbuild.support.text import clean

# A missing file, image or secret is "not found" too, but under its own name.
_LOST = re.compile(
    r"(failed to solve:|desc =|Internal:|failed to load cache:|(dead|deleted) record \S+:"
    r"|snapshot \S+ does not exist:|content digest \S+:|lease \S+:) not found$"
)
# Runs a command, and kills it when standard input closes, as it does even if imgbuild is killed.
_ENDS_WITH_US = (
    'exec 3<&0; { read -r _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" 3<&- </dev/null'
)


@dataclass
class _Vertex:
    """One instruction of a Dockerfile, as BuildKit runs it."""

    number: int
    step: Step | None
    started: datetime
    tail: deque[str] = field(default_factory=lambda: deque(maxlen=200))
    unfinished_line: bytes = b""

    def age(self, time: str) -> str:
        return f"{(datetime.fromisoformat(time) - self.started).total_seconds():.1f}"


class ProgressParser:
    """Turns the output of `--progress=rawjson` into events. Steps may run at the same time."""

    def __init__(
        self, listen: Listener, step_in: Callable[[str], Step | None] = lambda _: None
    ) -> None:
        self.listen, self.step_in = listen, step_in
        self.vertices: dict[str, _Vertex] = {}
        self.steps_run: list[tuple[str, str, str]] = []
        self.failed: _Vertex | None = None
        self.error = self._document = ""
        self.line: int | None = None  # of the instruction that failed

    def read(self, line: str) -> None:
        """Read one line.

        Early versions indent the JSON and capitalise its keys, and buildx's errors are not JSON.
        """
        if self._document or line == "{" or line.startswith('{"'):
            self._document += line
            if line.endswith("}") and not line.startswith(" "):
                text, self._document = self._document, ""
                self._update(json.loads(text, object_hook=lambda d: {k.lower(): d[k] for k in d}))
        elif line := clean(line):
            self.listen(Output(line))
            if marked := re.match(r" *([0-9]+) \| >>>", line):
                self.line = self.line or int(marked[1])
            self.error = line if line.upper().startswith("ERROR") else self.error or line

    def _update(self, status: dict[str, Any]) -> None:
        started = [each for each in status.get("vertexes") or () if each.get("started")]
        for each in (each for each in started if each["digest"] not in self.vertices):
            began = datetime.fromisoformat(each["started"])
            vertex = _Vertex(len(self.vertices) + 1, self.step_in(each["name"]), began)
            self._log(self.vertices.setdefault(each["digest"], vertex), each["name"])
        for log in (log for log in status.get("logs") or () if log["vertex"] in self.vertices):
            data = base64.b64decode(log.get("data") or "")
            self._output(self.vertices[log["vertex"]], data, log["timestamp"])
        for each in (each for each in started if each.get("completed")):
            vertex, error = self.vertices[each["digest"]], each.get("error")
            self._output(vertex, b"\n", each["completed"])
            done = "CACHED" if each.get("cached") else f"DONE {vertex.age(each['completed'])}s"
            self._log(vertex, f"ERROR: {error}" if error else done)
            if not each.get("cached"):
                self.steps_run.append((each["name"], each["started"], each["completed"]))
            is_cache = each["name"].startswith("importing cache")  # whose failure stops nothing
            if error and not (self.failed or is_cache or "canceled" in error):
                self.failed = vertex

    def _output(self, vertex: _Vertex, data: bytes, time: str) -> None:
        *lines, vertex.unfinished_line = re.split(b"[\r\n]", vertex.unfinished_line + data)
        for line in filter(None, (clean(each.decode(errors="replace")).rstrip() for each in lines)):
            if vertex.step and not vertex.tail:
                self.listen(StepStarted(vertex.step))
            vertex.tail.append(line)
            self._log(vertex, f"{vertex.age(time)} {line}")

    def _log(self, vertex: _Vertex, text: str) -> None:
        self.listen(Output(f"#{vertex.number} {clean(text)}"))

    @property
    def lost_cache(self) -> bool:
        """Whether a prune has dropped a cache record that the build needed.

        Any prune can do that.

        https://github.com/moby/buildkit/issues/5784
        """
        return bool(_LOST.search(self.error))

    def restart(self) -> "ProgressParser":
        parser = ProgressParser(self.listen, self.step_in)
        parser.steps_run = self.steps_run
        return parser

    def failure(self) -> BuildError:
        tail, step = (self.failed.tail, self.failed.step) if self.failed else ((), None)
        return BuildError(self.error, list(tail), step, line=self.line)


@contextmanager
def write_context(kind: str, entries: Entries) -> Iterator[Path]:
    """Write a context to a folder.

    BuildKit keeps one copy for each folder name, and updates that copy.

    It takes a file with the same size and date for the same file. Layers need fixed dates and hold
    whole seconds, so each file's nanoseconds come from its content.
    """
    with cache.until_exit().scratch() as home:
        place = Path(home, f"imgbuild-{kind}")
        folders = {str(parent) for name in entries for parent in PurePosixPath(name).parents}
        for name in sorted(folders):
            (place / name).mkdir(exist_ok=True)
            (place / name).chmod(0o755)
        dates = dict.fromkeys(folders, 0)
        for name, entry in entries.items():
            if isinstance(entry, bytes):
                (place / name).write_bytes(entry)
                (place / name).chmod(0o644)
            else:
                folder.copy(entry, place / name)
            content = entry if isinstance(entry, bytes) else os.fsencode(entry.digest)
            dates[name] = int.from_bytes(hashlib.sha256(content).digest()[:8]) % 10**9
        exact = True
        for name, fraction in dates.items():
            date = EPOCH * 10**9 + fraction
            os.utime(place / name, ns=(date, date), follow_symlinks=False)
            exact &= (place / name).lstat().st_mtime_ns == date
        yield place if exact else place.rename(place.with_name(uuid.uuid4().hex))


def run_buildx(
    engine: Engine, command: Sequence[str | Path], env: Mapping[str, str], follower: ProgressParser
) -> int:
    """Run buildx, and return its exit status. Killing it ends the build too."""
    process = subprocess.Popen(
        ["/bin/sh", "-c", _ENDS_WITH_US, "sh", *command],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # `docker buildx` is two processes
    )

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, 9)

    with process:
        try:
            with (
                cancel.stopped_by(kill),
                deadline("BUILD", kill) as expired,
                stop_if_engine_stalls(engine, kill) as silent,
            ):
                assert process.stdout
                for line in process.stdout:
                    follower.read(line.decode(errors="replace").rstrip())
                process.wait()
        finally:
            kill()
    if expired.is_set():
        raise timeout_error()
    if silent.is_set():
        raise engine.stalled_error()
    return process.returncode
