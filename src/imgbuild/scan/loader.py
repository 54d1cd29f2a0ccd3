"""Where the dynamic loader would find a library, worked out without running anything."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from imgbuild.model import Library
from imgbuild.reference import sonames
from imgbuild.scan.elf import DRIVER
from imgbuild.scan.tree import Tree
from imgbuild.support.text import agree

_DEFAULT = (
    *(f"{usr}/lib/{cpu}-linux-gnu" for cpu in ("x86_64", "aarch64") for usr in ("", "/usr")),
    *("/lib64", "/usr/lib64"),
)
# Where NVIDIA's wheels put their libraries. cuSPARSELt's had a folder of its own before 0.7.
_WHEELS_FOLDERS = ("nvidia", "cusparselt")


class Loader:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.by_name: dict[str, list[str]] = defaultdict(list)
        for path in sorted((*tree.files, *tree.links)):
            if ".so" in path:
                self.by_name[path.rpartition("/")[2]].append(path)
        self._from_env = [d for d in tree.env.get("LD_LIBRARY_PATH", "").split(":") if d]
        cache = tree.files.get("/etc/ld.so.cache")
        cached = re.findall(r"\0(/[^\0]+)(?=\0)", cache) if isinstance(cache, str) else []
        self._cached: dict[str, str] = {path.rpartition("/")[2]: path for path in reversed(cached)}
        # NVIDIA's toolkit adds the host's driver to the system's folder, and makes the cache again.
        # So only a copy in a folder that is configured before the system's can come first.
        early = takewhile(
            lambda folder: folder not in _DEFAULT, self._configured("/etc/ld.so.conf")
        )
        self._cached[DRIVER] = next(filter(self.library, (f"{f}/{DRIVER}" for f in early)), "")

    def _configured(self, path: str, depth: int = 0) -> Iterator[str]:
        """Yield the folders of an ld.so.conf and of the files that it includes, in their order."""
        text = self.tree.get(path)
        for line in text.splitlines() if isinstance(text, str) and depth < 5 else ():
            first, *patterns = line.partition("#")[0].split() or [""]
            for pattern in patterns if first == "include" else ():
                names = fnmatch.filter(
                    (*self.tree.files, *self.tree.links), posixpath.join("/etc", pattern)
                )
                for name in sorted(names):
                    yield from self._configured(name, depth + 1)
            if first.startswith("/"):
                yield first.rstrip("/")

    def library(self, path: str) -> Library | None:
        entry = self.tree.get(path)
        return entry if isinstance(entry, Library) else None

    def anywhere(self, name: str) -> list[str]:
        """Return the paths that have this name. A name with no version matches any version."""
        paths = (path for each in self._names(name) for path in self.by_name[each])
        return [path for path in paths if self.tree.get(path) is not None]

    def _names(self, name: str) -> list[str]:
        if name.endswith(".so"):
            return [n for n in self.by_name if n == name or n.startswith(name + ".")]
        return [name] if name in self.by_name else []

    def find(
        self, name: str, first: Iterable[str] = (), then: Iterable[str] = ()
    ) -> Library | None:
        """Look in RPATH (`first`), LD_LIBRARY_PATH, RUNPATH (`then`), the cache, the defaults."""
        folders = [*first, *self._from_env, *then]
        for exact in self._names(name):
            places = [f"{folder}/{exact}" for folder in folders]
            places += [
                self._cached.get(exact, ""),
                *(f"{d}/{exact}" for d in (*_DEFAULT, "/lib", "/usr/lib")),
            ]
            if library := next(filter(None, map(self.library, places)), None):
                return library
        return None

    def load(
        self, first: Sequence[Library], opened: Sequence[str], site: str, wheel_sites: Sequence[str]
    ) -> dict[str, Library]:
        """Return every library that loading `first` would load, if those libraries also dlopen
        `opened`.

        They lie in the folder `site`. NVIDIA's wheels in each of `wheel_sites` are searched too.
        """
        inherited, wheels = self._interpreter_rpath(site), []
        for each in wheel_sites:
            nvidia = tuple(self.tree.resolve(f"{each}/{name}") + "/" for name in _WHEELS_FOLDERS)
            files = (path for path in self.tree.files if path.startswith(nvidia))
            wheels += sorted(set(map(posixpath.dirname, files)))
        queue = list(first)
        loaded = {library.soname or library.name: library for library in queue}
        for index, library in enumerate(queue):
            rpath = [] if library.runpath else [*_expand(library, library.rpath), *inherited]
            then = [*_expand(library, library.runpath), *wheels]
            for name in (*library.needed, *(opened if index < len(first) else ())):
                if name not in loaded and (found := self.find(name, rpath, then)):
                    loaded[name] = found
                    queue.append(found)
        return loaded

    def with_parts(self, libraries: Iterable[Library]) -> list[Library]:
        """Return these libraries, and the parts that cuDNN opens from beside itself."""
        found = {library.path: library for library in libraries}
        for path in [path for path, lib in found.items() if sonames.family(lib.name) == "cudnn"]:
            folder, major = posixpath.dirname(path), sonames.major(path)
            for library in self.tree.libraries():
                beside = library.path.startswith(f"{folder}/libcudnn")
                if beside and agree(sonames.version(library.name) or major, major):
                    found[library.path] = library
        return list(found.values())

    def find_for(self, library: Library, name: str) -> Library | None:
        """Find what a library needs, when Python has loaded that library."""
        inherited = self._interpreter_rpath(library.path)
        first = [] if library.runpath else [*_expand(library, library.rpath), *inherited]
        return self.find(name, first, _expand(library, library.runpath))

    def _interpreter_rpath(self, path: str) -> list[str]:
        """Return the RPATH of the Python interpreter.

        Conda's Python lends its RPATH to every library that has no RUNPATH.
        """
        match = re.match(r"(.*)/lib/(python3\.[0-9]+)/site-packages", path)
        python = match and self.library(f"{match[1]}/bin/{match[2]}")
        return _expand(python, python.rpath) if python and not python.runpath else []


def _expand(library: Library, folders: Iterable[str]) -> list[str]:
    origin = posixpath.dirname(library.path)
    expanded = (f.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for f in folders)
    return [folder for folder in expanded if folder.startswith("/")]
