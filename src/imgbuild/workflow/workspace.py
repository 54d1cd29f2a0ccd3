"""What imgbuild keeps beside a matrix: `images/`, and run records and logs in `.imgbuild/`."""

import hashlib
import json
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from imgbuild.errors import BadInput, Unavailable
from imgbuild.lock import lockfile
from imgbuild.lock.lockfile import Lock
from imgbuild.lock.row_hash import is_current
from imgbuild.model import AMD64, Cell, RunRecord
from imgbuild.render.context import Files
from imgbuild.support import files, verbose
from imgbuild.support.text import clean
from imgbuild.workflow import generated_files

RECORD_SCHEMA = 1
_RESOLUTION_SECONDS = 3600


def read_record(path: Path) -> RunRecord:
    try:
        data = json.loads(path.read_bytes())
        if data["schema"] != RECORD_SCHEMA:
            raise BadInput(f"{path} is from a newer imgbuild", "Upgrade imgbuild.")
        return RunRecord.parse(data)
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is not a run record", "Delete it, and build again.") from error


def _short(image_id: str) -> str:
    return image_id.rpartition(":")[2][:12]


def _hashes_by_path(used: Files) -> dict[str, str]:
    every = (*used.user_files.values(), *(used.own.files.values() if used.own else ()))
    return {str(file.path): f"{file.mode:o} {file.digest[:16]}" for file in every}


class Workspace:
    def __init__(self, folder: Path, cells: Iterable[Cell] = ()) -> None:
        self.images = folder / "images"
        self.cells = tuple(cells)
        self._ids = [cell.id for cell in self.cells if cell.has_lockfile]
        self.state = folder / ".imgbuild"
        place = f"{socket.gethostname()}:{folder.resolve()}"
        self.key = hashlib.sha256(os.fsencode(place)).hexdigest()[:16]

    def folder(self, cell: Cell) -> Path:
        """Return a cell's folder in `images/`.

        Of several platforms, x86-64 has the id's own folder.
        """
        is_inside = cell.is_part and cell.platform != AMD64
        return self.images / cell.id / (cell.platform.architecture if is_inside else "")

    @contextmanager
    def log(self, cell: Cell, mode: str) -> Iterator[Callable[[str], object]]:
        (self.state / "logs").mkdir(parents=True, exist_ok=True)
        with open(self.state / "logs" / f"{cell.key}.log", mode, 1, "utf-8") as file:

            def write(text: str) -> None:
                file.write(clean(text).rstrip("\n") + "\n")
                verbose.relay(cell.key, text)

            yield write

    def _make_state(self) -> None:
        if not (self.state / ".gitignore").exists():
            files.write(self.state / ".gitignore", "*\n")

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Lock the folder against other runs.

        The kernel frees the lock if its holder is killed.
        """
        holder = self.state / "holder"
        self._make_state()
        lock = FileLock(self.state / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            who = holder.read_text(encoding="utf-8") if holder.exists() else "just started"
            message = f"another imgbuild ({who}) is using {self.state.parent}"
            raise Unavailable(message, "Wait for it, or stop it.") from None
        try:
            files.write(holder, f"process {os.getpid()} on {socket.gethostname()}")
            yield
        finally:
            lock.release()

    def save(self, record: RunRecord) -> None:
        """Keep a result as the cell's latest, and under its image's ID if it has one."""
        data = {"schema": RECORD_SCHEMA, **record.flat()}
        paths = [self.state / "cells" / f"{record.key}.json"]
        if record.image.id:
            paths.append(self._record_path(record.image.id))
        files.write_all(dict.fromkeys(paths, json.dumps(data, indent=1).encode()))

    def save_live(self, record: RunRecord) -> None:
        """Keep what the cell's tags name in the registry, where that is not the latest build."""
        data = {"schema": RECORD_SCHEMA, **record.flat()}
        files.write(self.state / "cells/live" / f"{record.key}.json", json.dumps(data, indent=1))

    def note_files(self, cell: Cell, used: Files) -> None:
        """Remember the hash of each of the project's files that a build has used."""
        files.write(self.state / "inputs" / f"{cell.key}.json", json.dumps(_hashes_by_path(used)))

    def changed_files(self, cell: Cell, now: Files) -> list[str]:
        """List the project's files that were added, changed or removed since the last build."""
        before = files.cached(self.state / "inputs" / f"{cell.key}.json", json.loads)
        differing = before.items() ^ _hashes_by_path(now).items() if before else ()
        home = self.state.parent.resolve()
        return sorted({os.path.relpath(path, home) for path, _ in differing})

    def _record_path(self, image: str) -> Path:
        return self.state / "runs" / f"{image.rpartition(':')[2]}.json"

    def record(self, image: str) -> RunRecord | None:
        return read_record(self._record_path(image)) if self._record_path(image).exists() else None

    def latest(self, cell: Cell) -> RunRecord | None:
        """Return a cell's newest record: this folder's, or one that CI has brought from a job."""
        name = f"cells/{cell.key}.json"
        paths = (*self.state.glob(name), *self.state.glob(f"records/**/{name}"))
        return max(map(read_record, paths), key=lambda record: record.finished or "", default=None)

    def save_resolution(self, cell: Cell, lock: Lock | None) -> None:
        """Save the lockfile of a failed first build for the next try. With None, drop it."""
        path = self.state / "resolved" / cell.key / lockfile.FILE
        files.write(path, lock.text()) if lock else path.unlink(missing_ok=True)

    def load_resolution(self, cell: Cell) -> Lock | None:
        """Return what `save_resolution` has saved, unless a corrected release may have come out
        since.
        """
        folder = self.state / "resolved" / cell.key
        with suppress(FileNotFoundError, BadInput):
            if time.time() - (folder / lockfile.FILE).stat().st_mtime < _RESOLUTION_SECONDS:
                lock = lockfile.read(folder)
                return lock if lock and is_current(lock, cell.requirements, cell.targets) else None
        return None

    def _list_noted_outputs(self) -> set[str]:
        return set(files.cached(self.state / "outputs.json", json.loads) or ())

    def generated(self) -> set[Path]:
        """Return the files that imgbuild writes near the matrix. `copy` never takes them."""
        home = self.state.parent.resolve()
        noted = self._list_noted_outputs()
        usual = filter(
            generated_files.is_generated, (home / "docker-bake.json", *home.glob("*.schema.json"))
        )
        locks = filter(generated_files.is_generated, self.images.glob("*/lock.json"))
        cells = [*(lock.parent for lock in locks), *(self.images / id_ for id_ in self._ids)]
        paths = (*usual, *cells, *(home / name for name in noted), files.cache_home())
        return {path.resolve() for path in paths}

    def note_generated(self, *paths: Path) -> None:
        home = self.state.parent.resolve()
        names = sorted(
            {*self._list_noted_outputs(), *(os.path.relpath(p.resolve(), home) for p in paths)}
        )
        self._make_state()
        files.write(self.state / "outputs.json", json.dumps(names))

    def _instructions(self, cell: Cell) -> Path:
        config, text = cell.config, (self.state.parent / str(cell.config.dockerfile)).read_bytes()
        key = repr((text, config.target, config.build_args, config.context, cell.platform))
        return self.state / "dockerfiles" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

    def shown_instructions(self, cell: Cell) -> list[str]:
        """Return what a builder has printed of the cell's Dockerfile, where imgbuild had misread
        the text.
        """
        is_there = (self.state.parent / str(cell.config.dockerfile)).is_file()
        return (files.cached(self._instructions(cell), json.loads) if is_there else None) or []

    def note_instructions(self, cell: Cell, shown: list[str]) -> None:
        files.write(self._instructions(cell), json.dumps(shown))

    def note_image(self, image: str, built_from: str = "") -> None:
        """Remember that a build here has made an image.

        Labels cannot tell, since images inherit them.

        A sealed image has no parent, so `built_from` names the builder's image that it came from.
        """
        files.write(self.state / "made" / _short(image), _short(built_from))

    def note_build_steps(self, steps: Iterable[tuple[str, str, str]]) -> None:
        """Remember the steps that BuildKit has run here, so that a prune can find their cache."""
        path = self.state / "build-steps" / f"{uuid.uuid4().hex}.json"
        files.write(path, json.dumps([(clean(name), *times) for name, *times in steps]))

    def list_build_steps(self) -> list[tuple[str, str, str]]:
        noted = (files.cached(path, json.loads) for path in self.state.glob("build-steps/*"))
        return [(name, start, end) for steps in noted for name, start, end in steps or ()]

    def built_from(self, image: str) -> list[str]:
        return (self.state / "made" / image).read_text(encoding="utf-8").split()

    def list_images(self) -> list[str]:
        return sorted(path.name for path in self.state.glob("made/*"))

    def forget(self, image: str) -> None:
        for path in (self.state / "made" / image, *self.state.glob(f"runs/{image}*.json")):
            path.unlink(missing_ok=True)
