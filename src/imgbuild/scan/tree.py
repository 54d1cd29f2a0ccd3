"""The part of a file system that matters to an audit: libraries, links and build facts."""

import posixpath
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Literal

from imgbuild.model import AMD64, Library, Platform
from imgbuild.scan import elf, patterns, records

# A `package` is a wheel or one library: whatever it needs is expected to come from elsewhere.
Kind = Literal["image", "folder", "package"]

NULL_DRIVER = "/opt/imgbuild/null/libcuda.so.1"
NOT_ELF = "it is not an ELF file"
_MAX_TEXT = 16 << 20
# Where uv, conda and others keep unpacked packages, which are then linked into environments.
_CACHE = re.compile(
    r"/(archive-v[0-9]+|\.cache/(uv|pip|rattler|pypoetry/artifacts))/|/pkgs/[^/]+-[^/-]+-[^/-]+/"
)


def wanted(path: str) -> bool:
    """Say whether a file's name leaves it worth opening."""
    return bool(patterns.NAMED.search(path) or not patterns.SOURCE.search(path))


def absolute(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))


def lib_and_lib64(site: str) -> list[str]:
    """Return both halves of a site-packages. Red Hat's Python keeps compiled packages in lib64."""
    return [re.sub("/lib(64)?/(?=python3)", f"/{lib}/", site) for lib in ("lib64", "lib")]


def _text(path: str, text: str) -> str:
    if path.endswith("/dpkg/status"):
        return "".join(
            re.findall(r"^(?:(?:Package|Status|Version|Source|Architecture): .*)?\n", text, re.M)
        )
    if path.endswith("/RECORD"):
        return records.of_wheel(text)
    if path.endswith(".json"):
        return records.of_conda(text)
    return text.partition("\n\n")[0] if path.endswith("METADATA") else text


def read_entry(path: str, stream: IO[bytes], *, mappable: bool = False) -> Library | str | None:
    """Read a file as a library, or as text if the patterns name it. Otherwise return None."""
    if patterns.TEXT.search(path):
        return _text(path, stream.read(_MAX_TEXT).decode(errors="replace"))
    if patterns.PRESENCE.search(path) or path == NULL_DRIVER:
        return ""
    head, named = stream.read(len(elf.MAGIC)), patterns.NAMED.search(path)
    if head == elf.MAGIC:
        library = _read_elf(path, head, stream, mappable)
        return library if named or not library.damage else None  # packed programs look damaged
    if not named:
        return None
    # Linker scripts and wrappers have such names too, but they are short, whole texts.
    rest = stream.read(4096)
    is_script = 0 < len(rest) < 4096 and b"\0" not in head + rest and path.endswith(".so")
    return "" if is_script or head.startswith(b"#!") else Library(path=path, damage=NOT_ELF)


def _read_elf(path: str, head: bytes, stream: IO[bytes], mappable: bool) -> Library:
    if mappable:
        return elf.read_library(path, stream)
    with tempfile.TemporaryFile() as spool:  # the section table comes last, so it must be held
        spool.write(head)
        shutil.copyfileobj(stream, spool, 1 << 20)
        spool.flush()
        return elf.read_library(path, spool)


def _ends(path: str) -> Iterator[int]:
    """Yield where the path ends, and each folder above it."""
    end = len(path)
    while end > 0:
        yield end
        end = path.rfind("/", 0, end)


@dataclass
class Tree:
    kind: Kind
    files: dict[str, Library | str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    same: dict[str, str] = field(default_factory=dict)  # a hard link, to its file's first path
    sizes: dict[str, int] = field(default_factory=dict)  # of every file
    stated_platform: Platform | None = None
    python_path: tuple[str, ...] = ()  # where the program's Python imports from, if that is known

    @property
    def platform(self) -> Platform:
        if self.stated_platform:
            return self.stated_platform
        counts = Counter(lib.platform for lib in self.libraries() if lib.kind != "cubin")
        del counts[Platform.of("other")]
        return max(counts, key=counts.__getitem__, default=AMD64)

    def add(self, path: str, entry: Library | str | None) -> None:
        if entry is not None:
            self.files[path] = entry

    def add_copy(self, path: str, of: str) -> None:
        """Add a hard link.

        A hard link is a file in its own place: $ORIGIN and its package are that place's.
        """
        entry = self.files.get(of)
        if isinstance(entry, Library):
            self.files[path], self.same[path] = replace(entry, path=path), of
        elif patterns.NAMED.search(path):
            self.add(path, entry)

    def drop_caches(self, root: str = "") -> "Tree":
        """Drop package managers' caches, except for files that an environment links to."""
        cached = {path for path in (*self.files, *self.links) if _CACHE.search(path, len(root))}
        for path in [path for path in self.links if cached and path not in cached]:
            if (target := self.resolve(path)) in cached:
                self.add_copy(path, target)
                del self.links[path]
        for path in cached:
            self.files.pop(path, None)
            self.links.pop(path, None)
        return self

    def libraries(self) -> list[Library]:
        return [entry for _, entry in sorted(self.files.items()) if isinstance(entry, Library)]

    def texts(self, pattern: str) -> Iterator[tuple[str, str]]:
        search = re.compile(pattern).search
        for path, entry in sorted(self.files.items()):
            if isinstance(entry, str) and search(path):
                yield path, entry

    def sites_with(self, site: str) -> list[str]:
        """Return a site-packages folder, and then the others that its Python imports from."""
        others = self.python_path if site in self.python_path else lib_and_lib64(site)
        return list(dict.fromkeys([site, *others]))

    def remove(self, paths: set[str]) -> None:
        """Remove files, and folders with all in them."""
        for entries in (self.files, self.links, self.sizes) if paths else ():
            for name in list(entries):
                if any(name[:end] in paths for end in _ends(name)) or "/" in paths:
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
