"""Folders and archives to trees. Archives are streamed, and never extracted by member name."""

import gzip
import io
import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

import zstandard
from isal import igzip, isal_zlib

from imgbuild.errors import BadInput
from imgbuild.scan import elf, patterns
from imgbuild.scan.tree import Tree, absolute, read_entry, wanted
from imgbuild.support import cancel

WHITEOUT = ".wh."  # starts the name of a layer's member that deletes a file
MAX_MEMBER = 8 << 30
MAX_TOTAL = 64 << 30
MAX_MEMBERS = 500_000
MAX_RATIO = 200
_RATIO_FROM = 64 << 20
BROKEN = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),
    gzip.BadGzipFile,
    zstandard.ZstdError,
    EOFError,
    NotImplementedError,  # zipfile's answer to an unknown method,
    RuntimeError,  # and to a password
    UnicodeDecodeError,
)


class Budget:
    """The limits on one archive, checked before a member is read."""

    def __init__(self, name: str, packed: int | None = None, *, is_image: bool = False) -> None:
        """Set the limits. An image may hold a model, so only its total size is limited."""
        self._name, self._packed, self._is_image = name, packed, is_image
        self._members = self._total = 0

    def spend(self, size: int, packed: int | None = None) -> None:
        cancel.checkpoint()
        self._members += 1
        self._total += size
        pairs = ((size, packed), (self._total, self._packed))
        if size > MAX_MEMBER and not self._is_image:
            problem = f"has a member over {MAX_MEMBER >> 30} GiB"
        elif self._total > MAX_TOTAL:
            problem = f"unpacks to over {MAX_TOTAL >> 30} GiB"
        elif self._members > MAX_MEMBERS:
            problem = f"has over {MAX_MEMBERS:,} members"
        elif any(p is not None and s > max(_RATIO_FROM, p * MAX_RATIO) for s, p in pairs):
            problem = f"inflates more than {MAX_RATIO} times"
        else:
            return
        raise BadInput(
            f"{self._name} {problem}", "If you trust it, unpack it and audit the folder."
        )


@contextmanager
def undamaged(name: str) -> Iterator[None]:
    try:
        yield
    except BROKEN as error:
        raise BadInput(f"{name} is damaged: {error}", "Fetch or build it again.") from error


def unpacked(stream: IO[bytes]) -> IO[bytes]:
    """Return a layer's tar, from a buffered stream of it in gzip, in zstd or plain."""
    head = cast(io.BufferedReader, stream).peek(4)
    if head.startswith(zstandard.FRAME_HEADER):
        return zstandard.ZstdDecompressor().stream_reader(
            stream, read_across_frames=True, closefd=False
        )
    return cast(IO[bytes], igzip.open(stream)) if head.startswith(b"\x1f\x8b") else stream


def read_path(path: Path, name: str = "") -> Tree:
    """Read a file or folder. Messages call it `name`, or else by its path."""
    name = name or str(path)
    if path.is_dir():
        return _read_folder(path.resolve())
    if not path.is_file():
        raise BadInput(f"{path} is not a regular file", "Name a wheel, library, folder or image.")
    with undamaged(name):
        if path.name.endswith((".whl", ".zip")):
            return _read_wheel(path, Budget(name))
        if path.name.endswith((".conda", ".tar.bz2")):
            return _read_conda(path, Budget(name, path.stat().st_size))
    with path.open("rb") as file:
        if file.read(4) != elf.MAGIC:
            raise BadInput(
                f"{path} is not an ELF file, a wheel, a conda package or a saved image",
                "Check that it is whole.",
            )
        library = elf.read_library(f"/{path.name}", file)
    if library.damage:
        raise BadInput(f"{path} is damaged: {library.damage}", "Fetch or build it again.")
    return Tree("package", {library.path: library}, sizes={library.path: path.stat().st_size})


def _read_wheel(path: Path, budget: Budget) -> Tree:
    tree = Tree("package")
    with zipfile.ZipFile(path) as wheel:
        for member in wheel.infolist():
            budget.spend(member.file_size, member.compress_size)
        for member in wheel.infolist():
            cancel.checkpoint()
            name = absolute(member.filename)
            tree.sizes[name] = member.file_size
            if wanted(name) and not member.is_dir():
                with wheel.open(member) as stream:
                    tree.add(name, read_entry(name, stream))
    return tree


def _read_conda(path: Path, budget: Budget) -> Tree:
    tree = Tree("package")
    if path.name.endswith(".tar.bz2"):
        with tarfile.open(path, "r:bz2") as archive:
            add_members(tree, archive, budget)
        return tree
    with zipfile.ZipFile(path) as package:
        for name in package.namelist():
            if name.startswith("pkg-"):
                with zstandard.ZstdDecompressor().stream_reader(package.open(name)) as stream:
                    add_tar(tree, stream, budget)
    return tree


class ForwardStream:
    """A stream that tarfile can take for a file. Its own mode for streams copies bytes thrice."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0
        self.on_read: Callable[[bytes], object] = len  # gets all bytes, even those that are skipped

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        self.on_read(data)
        return data

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.StreamError("its members overlap")
        while position > self._position and self.read(min(position - self._position, 1 << 20)):
            pass


def add_tar(tree: Tree, stream: IO[bytes], budget: Budget) -> None:
    with tarfile.TarFile(fileobj=cast(IO[bytes], ForwardStream(stream))) as archive:
        add_members(tree, archive, budget)


def add_members(tree: Tree, archive: tarfile.TarFile, budget: Budget) -> None:
    for member in members_of(archive):
        budget.spend(member.size)
        add_member(tree, archive, member)


def members_of(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # else every header stays in memory
        cancel.checkpoint()
        yield member


def add_member(tree: Tree, archive: tarfile.TarFile, member: tarfile.TarInfo) -> str | None:
    """Add a member to a tree. Return the path that the member hides in lower layers, if any."""
    path = absolute(member.name)
    folder, name = posixpath.split(path)
    if name.startswith(WHITEOUT):
        return folder if name == ".wh..wh..opq" else posixpath.join(folder, name[4:])
    if not member.isdir():
        tree.sizes[path] = member.size
    if member.issym():
        tree.links[path] = member.linkname
        return path
    if member.islnk():
        tree.add_copy(path, absolute(member.linkname))
        return path
    if member.isreg() and wanted(path) and (content := archive.extractfile(member)):
        tree.add(path, read_entry(path, content))
        return None if path in tree.files else path
    return None


def _read_folder(root: Path) -> Tree:
    """Read each regular file inside the root once. Links are recorded, and never followed."""
    tree = Tree("folder")
    seen: dict[tuple[int, int], str] = {}
    pending = [str(root)]
    while pending:
        cancel.checkpoint()
        with os.scandir(pending.pop()) as entries:
            for entry in sorted(entries, key=lambda e: e.name):
                if entry.is_file(follow_symlinks=False):
                    tree.sizes[entry.path] = entry.stat().st_size
                if entry.is_symlink():
                    tree.links[entry.path] = os.readlink(entry.path)
                elif entry.is_dir():
                    pending.append(entry.path)
                elif entry.is_file() and wanted(entry.path):
                    first = seen.setdefault((entry.stat().st_dev, entry.inode()), entry.path)
                    if first != entry.path:
                        tree.add_copy(entry.path, first)
                        continue
                    # A file that we may not read is no fault, unless its name says that it matters.
                    private = () if patterns.NAMED.search(entry.path) else (PermissionError,)
                    with suppress(*private), open(entry.path, "rb") as file:
                        tree.add(entry.path, read_entry(entry.path, file, mappable=True))
    return tree.drop_caches(str(root))
