"""The user's files that go into an image: which they are, and their content at one moment."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from imgbuild.errors import BadInput, Unavailable
from imgbuild.model import Copy
from imgbuild.render.dockerignore import Ignored
from imgbuild.support import cancel, files

_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")  # which works only where it was made


@dataclass(frozen=True)
class UserFile:
    """A file, folder or link. Its digest is taken once, and what is shipped must have it."""

    path: Path
    mode: int  # with its kind

    @classmethod
    def at(cls, path: Path) -> "UserFile":
        return cls(path, path.lstat().st_mode)

    @classmethod
    def plain(cls, path: Path) -> "UserFile":
        """Return a file whose permissions reach no image."""
        return cls(path, stat.S_IFREG | 0o644)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @cached_property
    def digest(self) -> str:
        """A file's sha256, or a link's target."""
        try:
            if self.is_link:
                return os.readlink(self.path)
            return files.sha256(self.path) if self.is_file else ""
        except FileNotFoundError:
            raise self._report_changed() from None

    @property
    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            raise self._report_changed() from None

    def copy_to(self, output: IO[bytes]) -> None:
        expected, seen = self.digest, hashlib.sha256()
        try:
            with self.path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    cancel.checkpoint()
                    seen.update(chunk)
                    output.write(chunk)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise self._report_changed() from None
        if seen.hexdigest() != expected:
            raise self._report_changed()

    def _report_changed(self) -> Unavailable:
        fix = "Run again when nothing writes to the file, or leave it out with a .dockerignore."
        return Unavailable(f"{self.path} was changed or removed while its image was made", fix)


class Chooser:
    """Lists the files that `copy` takes, for the matrix in one folder."""

    def __init__(
        self,
        folder: Path,
        generated: set[Path],
        *,
        rules: str = ".dockerignore",
        as_docker: bool = False,
    ) -> None:
        """Prepare to choose files from a folder.

        `as_docker` keeps .git, bytecode and virtual environments, as `docker build` does.
        """
        self.as_docker = as_docker
        self.folder, self.generated = folder.resolve(), generated
        self._above_generated = {parent for path in generated for parent in path.parents}
        self.ignored = None
        if rules and (file := folder / rules).is_file():
            self.ignored = Ignored(file)

    def _walk(
        self, name: str, path: Path, *, is_named: bool = False
    ) -> Iterator[tuple[str, UserFile]]:
        try:
            entry = UserFile.at(path)
            children = sorted(os.listdir(path)) if stat.S_ISDIR(entry.mode) else None
        except FileNotFoundError:
            return
        if children is None and not (entry.is_file or entry.is_link):
            return  # a socket, pipe or device
        left_out = False
        if self.ignored and path.is_relative_to(self.folder):
            relative = PurePosixPath(path.relative_to(self.folder))
            left_out = self.ignored(relative)
            if left_out and not (children and self.ignored.may_keep_inside(relative)):
                return
        kept = [child for child in children or () if not self._is_left_out(path / child)]
        inside = [found for child in kept for found in self._walk(f"{name}/{child}", path / child)]
        # A folder that was made only to hold what imgbuild writes is no input either.
        is_ours = path in self._above_generated and not is_named
        if inside or not (left_out or is_ours):
            yield name, entry
            yield from inside

    def _is_left_out(self, path: Path) -> bool:
        if path.name == ".imgbuild" or path in self.generated:
            return True
        if self.as_docker or path.name in (".git", "__pycache__"):
            return not self.as_docker
        return not path.is_symlink() and any(os.path.exists(path / n) for n in _OF_AN_ENVIRONMENT)

    def tree(self, name: str, source: Path) -> dict[str, UserFile]:
        if not (found := dict(self._walk(name, source.resolve(), is_named=True))):
            problem = "is left out by .dockerignore" if source.exists() else "has gone"
            raise BadInput(f"{source} {problem}", "Restore the file, or take it out of the matrix.")
        return found

    def in_place(self, path: Path) -> dict[str, UserFile]:
        """Return the files at a path in the folder, keyed by their paths from the folder."""
        found = self._walk(path.relative_to(self.folder).as_posix(), path, is_named=True)
        return {name.removeprefix("./"): entry for name, entry in found if name != "."}

    def package(self, name: str, source: Path) -> dict[str, UserFile]:
        """Return a local package's files, without the output of earlier builds in its folder."""
        home = source.resolve()
        left = {home / "build", home / "dist", *home.glob("*.egg-info"), *home.glob("*/*.egg-info")}
        left |= {marker.parent for marker in home.glob("*/CACHEDIR.TAG")}
        left = {path for path in left if not (path / "__init__.py").exists()}
        return Chooser(self.folder, self.generated | left).tree(name, source)

    def copied(self, copies: Sequence[Copy]) -> dict[str, UserFile]:
        """Return the files that `copy` takes, by their places in a context."""
        found: dict[str, UserFile] = {}
        for index, copy in enumerate(copies):
            found |= self.tree(f"files/{index}", copy.source)
        return found
