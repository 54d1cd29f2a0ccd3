"""Running buildx: the folder that it is given, its process, and what it prints."""

import hashlib
import os
import re
import subprocess
import tempfile
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from imgbuild.build.backend import (
    BuildError,
    Entries,
    Listener,
    Said,
    too_long,
)
from imgbuild.engine.client import Engine
from imgbuild.render import folder
from imgbuild.render.archive import EPOCH
from imgbuild.render.plan import Step
from imgbuild.support import cancel, files
from imgbuild.support.limits import deadline, timeout
from imgbuild.support.text import clean

_LINE = re.compile(r"#([0-9]+) (?:[0-9]+\.[0-9]+ (.*)|(.*))")
# A missing file, image or secret is "not found" too, but under its own name.
_LOST = re.compile(
    r"(failed to solve:|desc =|Internal:|failed to load cache:|(dead|deleted) record \S+:"
    r"|snapshot \S+ does not exist:|content digest \S+:|lease \S+:) not found$"
)


class Follower:
    """Reads buildx's plain progress, in which the lines of several steps are mixed by number."""

    def __init__(
        self,
        listen: Listener,
        step_in: Callable[[str], Step | None] = lambda _: None,
        on_step: Callable[[Step, bool], object] = lambda *_: None,
    ) -> None:
        self.listen, self.step_in, self.on_step = listen, step_in, on_step
        self.steps: dict[str, Step | None] = {}
        self.tails: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=200))
        self.failed, self.error = "", ""

    def read(self, line: str) -> None:
        if line:
            self.listen(Said(line))
        if not (match := _LINE.fullmatch(line)):
            self.error = line if line.upper().startswith("ERROR") else self.error or line
            return
        number, output, status = match.groups()
        if number not in self.steps:
            self.steps[number] = self.step_in(status or "")
        elif output is not None:
            if number not in self.tails and (step := self.steps[number]):
                self.on_step(step, False)
            self.tails[number].append(output)
        elif status.startswith("DONE") and (step := self.steps[number]):
            self.on_step(step, True)
        elif status.startswith("ERROR") and not self.failed and "canceled" not in status:
            self.failed = number

    @property
    def lost_cache(self) -> bool:
        """Any prune, even of other records, can drop one that a running build needs.

        https://github.com/moby/buildkit/issues/5784
        """
        return bool(_LOST.search(self.error))

    def anew(self) -> "Follower":
        """For another run, which numbers its steps afresh."""
        return Follower(self.listen, self.step_in, self.on_step)

    def failure(self) -> BuildError:
        return BuildError(self.error, list(self.tails[self.failed]), self.steps.get(self.failed))


@contextmanager
def written(kind: str, entries: Entries) -> Iterator[Path]:
    """A context as a folder. BuildKit keeps one copy for each name, and updates that.

    It takes a file with the same size and date for the same file. Layers need fixed dates and hold
    whole seconds, so each file's nanoseconds come from its content.
    """
    with tempfile.TemporaryDirectory(dir=files.cache_dir("contexts")) as home:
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


def watch(
    engine: Engine, command: Sequence[str | Path], env: Mapping[str, str], follower: Follower
) -> int:
    """Killing buildx ends its session, and with that the build."""
    process = subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # `docker buildx` is two processes
    )
    heard, silent, ended = time.monotonic(), threading.Event(), threading.Event()

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, 9)

    def listen_for_silence() -> None:
        while not ended.wait(0.5):
            if time.monotonic() - heard > timeout("SILENCE"):
                silent.set()
                kill()

    threading.Thread(target=listen_for_silence, daemon=True).start()
    with process:
        try:
            with cancel.stopped_by(kill), deadline("BUILD", kill) as expired:
                assert process.stdout
                pending = b""
                while chunk := os.read(process.stdout.fileno(), 1 << 16):
                    heard = time.monotonic()  # a progress bar may never end its line
                    *lines, pending = re.split(b"[\r\n]", pending + chunk)
                    for line in lines:
                        follower.read(clean(line.decode(errors="replace")).rstrip())
                follower.read(clean(pending.decode(errors="replace")).rstrip())
                process.wait()
        finally:
            ended.set()
            kill()
    if expired.is_set():
        raise too_long()
    if silent.is_set():
        raise engine.silent()
    return process.returncode
