"""The part of a file system that matters to an audit: libraries, links and build facts."""

import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Literal

from imgbuild.binaries import elf
from imgbuild.model import Library

# A `package` is a wheel or one library: whatever it needs is expected to come from elsewhere.
Kind = Literal["image", "folder", "package"]

NULL_DRIVER = "/opt/imgbuild/null/libcuda.so.1"
_BINARY = re.compile(r"\.(so(\.[0-9]+)*|node)$|/(ptxas|bin/python3\.[0-9]+)$")
_TEXT = re.compile(
    r"(\.dist-info/(METADATA|INSTALLER)|/(build_info|build_and_package_info|torch/version)\.py"
    r"|/cuda_config\.h|/etc/ld\.so\.cache|/var/lib/dpkg/status|/os-release)$"
)
_PRESENCE = re.compile(r"/libdevice[^/]*\.bc$|/conda-meta/[^/]+\.json$")
_MAX_TEXT = 16 << 20
# Also given to `grep -E`, so it keeps to POSIX syntax.
WANTED = re.compile("|".join(each.pattern for each in (_BINARY, _TEXT, _PRESENCE)))


def wanted(path: str) -> bool:
    return bool(WANTED.search(path))


def absolute(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))


def read_entry(path: str, stream: IO[bytes], *, mappable: bool = False) -> Library | str:
    """The facts of a wanted file: a library, or its text if it is something else."""
    if _TEXT.search(path):
        text = stream.read(_MAX_TEXT).decode(errors="replace")
        if path.endswith("/dpkg/status"):
            return "".join(re.findall(r"^(?:(?:Package|Status|Version): .*)?\n", text, re.M))
        return text.partition("\n\n")[0] if path.endswith("METADATA") else text
    if not _BINARY.search(path) or path == NULL_DRIVER:
        return ""
    head = stream.read(len(elf.MAGIC))
    if head != elf.MAGIC:
        # Linker scripts and wrappers have such names too, but they are short, whole texts.
        rest = stream.read(4096)
        is_script = 0 < len(rest) < 4096 and b"\0" not in head + rest and path.endswith(".so")
        if is_script or head.startswith(b"#!"):
            return ""
        return Library(path=path, damage="it is not an ELF file")
    if mappable:
        return elf.read_library(path, stream)
    with tempfile.TemporaryFile() as spool:  # the section table comes last, so it must be held
        spool.write(head)
        shutil.copyfileobj(stream, spool)
        spool.flush()
        return elf.read_library(path, spool)


@dataclass
class Tree:
    kind: Kind
    files: dict[str, Library | str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)

    def libraries(self) -> list[Library]:
        return [entry for _, entry in sorted(self.files.items()) if isinstance(entry, Library)]

    def texts(self, pattern: str) -> Iterator[tuple[str, str]]:
        search = re.compile(pattern).search
        for path, entry in sorted(self.files.items()):
            if isinstance(entry, str) and search(path):
                yield path, entry

    def remove(self, paths: set[str]) -> None:
        """Remove files, and folders with all in them."""
        for entries in (self.files, self.links):
            for name in list(entries):
                if paths.intersection([name, *map(str, PurePosixPath(name).parents)]):
                    del entries[name]

    def resolve(self, path: str) -> str:
        """Follow links as the kernel would inside this tree. A loop gives an empty string."""
        resolved, pending, hops = "", path.split("/")[::-1], 0
        while pending:
            part = pending.pop()
            if part == "..":
                resolved = resolved.rpartition("/")[0]
            elif part not in ("", "."):
                target = self.links.get(f"{resolved}/{part}")
                if target is None:
                    resolved = f"{resolved}/{part}"
                    continue
                if (hops := hops + 1) > 40:
                    return ""
                resolved = "" if target.startswith("/") else resolved
                pending += target.split("/")[::-1]
        return resolved

    def get(self, path: str) -> Library | str | None:
        return self.files.get(self.resolve(path))
