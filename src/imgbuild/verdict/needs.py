"""What a package needs from outside itself, and whether the image has it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from imgbuild import frameworks
from imgbuild.model import Artifact, Library
from imgbuild.reference import sonames
from imgbuild.support import sets
from imgbuild.support.text import agree, numbers
from imgbuild.verdict.glibc import Glibc
from imgbuild.verdict.parts import Parts, strip_numbers

# `off-path` is present, but not where the loader looks. `unknown` needs a build to find out.
Presence = Literal["found", "off-path", "absent", "unknown"]


class Surroundings(Protocol):
    """The rest of an image: its files for an audit, and its lockfile for a check."""

    @property
    def installed(self) -> bool:
        """False for a lone wheel, whose needs are expected to come from elsewhere."""

    @property
    def is_whole(self) -> bool:
        """False for a folder too, since its machine may have more."""

    @property
    def glibc(self) -> Glibc: ...

    @property
    def nvcc(self) -> Presence: ...

    def versions(self, package: Artifact) -> Mapping[str, str]:
        """Return the Python packages that are installed beside this one."""

    def cudnn(self, package: Artifact) -> str | None:
        """Return the version of the cuDNN that a framework would load."""

    def find(self, package: Artifact, library: Library, name: str) -> Presence: ...

    def instead_of(self, name: str) -> str | None:
        """Return what the image has of that CUDA library's family, as a soname."""

    def vendor_code(self, package: Artifact, names: Sequence[str]) -> list[Library]:
        """Return the cuBLAS and cuDNN that those names would load."""

    def nvrtc(self, name: str) -> str | None:
        """Return the CUDA release of the installed NVRTC of that name."""

    def exports(self, package: Artifact, framework: str) -> set[int] | None:
        """Return the symbols of a framework and its extensions, or None if they are unknown."""


@dataclass(kw_only=True)
class Needs:
    """What a package's essential libraries need, and whether each need is met."""

    linked: dict[str, Presence] = field(default_factory=dict)
    by_module: set[str] = field(default_factory=set)  # the names that a Python module links
    opened: dict[str, Presence] = field(default_factory=dict)
    symbols: dict[str, int] = field(default_factory=dict)  # how many each library fails to find
    side_symbols: dict[str, int] = field(default_factory=dict)  # the same, for optional libraries
    essential: list[Library] = field(default_factory=list)  # it is of no use unless these load
    loadable: list[Library] = field(default_factory=list)  # all of its libraries that should load

    def having(self, presence: Presence) -> list[str]:
        return [name for name, each in (self.opened | self.linked).items() if each == presence]

    @property
    def cuda(self) -> list[str]:
        return sorted(filter(sonames.family, self.opened | self.linked))


def find_extended_framework(libraries: Iterable[Library]) -> str | None:
    """Return the framework that these libraries link, if any."""
    needed = {name for library in libraries for name in library.needed}
    for framework in frameworks.ALL.values():
        if any(re.match(framework.linked_as, name) for name in needed):
            return framework.runtime
    return None


def find_linked_cuda(package: Artifact) -> str | None:
    """Return the CUDA whose libraries a package links, if they are all from one CUDA."""
    cudas = {sonames.infer_cuda(library.needed) for library in package.libraries} - {None}
    return cudas.pop() if len(cudas) == 1 else None


class _Reader:
    def __init__(self, package: Artifact, around: Surroundings, cuda: str | None) -> None:
        self.package, self.around, self.cuda = package, around, cuda
        self.own = {name: lib for lib in package.libraries for name in (lib.name, lib.soname)}
        self._found: dict[tuple[str, str], Presence] = {}

    def closure(self, root: Library) -> list[Library]:
        queue = [root]
        for library in queue:
            inner = filter(None, map(self.own.get, library.needed))
            queue += [each for each in inner if each not in queue]
        return queue

    def presence(self, library: Library, name: str) -> Presence:
        if (key := (library.path, name)) not in self._found:
            self._found[key] = self.around.find(self.package, library, name)
        return self._found[key]

    def linked(self, root: Library) -> dict[str, Presence]:
        found: dict[str, Presence] = {}
        for library in self.closure(root):  # a loaded library is reused by name
            for name in library.needed:
                if name not in self.own and name not in found and not sonames.FROM_HOST.match(name):
                    found[name] = self.presence(library, name)
        return found

    def opened(self, roots: Iterable[Library], families: Sequence[str]) -> dict[str, Presence]:
        """Look for the libraries that are opened with dlopen.

        Names that differ only in their version are alternatives.

        The package opens the one of the CUDA that it links. If it links none, any will do.
        """
        linked = find_linked_cuda(self.package)
        groups: dict[str, dict[str, Presence]] = defaultdict(dict)
        for library in (each for root in roots for each in self.closure(root)):
            # NVIDIA's own libraries name many that they do not need. cuDNN's parts it does need.
            ours = not sonames.VENDORS.match(library.name)
            for name in library.opens:
                is_part = name.startswith("libcudnn_") and "_train" not in name
                if sonames.family(name) in families and (ours or is_part) and name not in self.own:
                    groups[name.partition(".so")[0]][name] = self.presence(library, name)

        def rank(item: tuple[str, Presence]) -> tuple[bool, bool, bool, tuple[int, ...]]:
            name, presence = item
            cuda = sonames.infer_cuda([name]) or "0"
            return cuda == linked, presence != "absent", agree(cuda, self.cuda or ""), numbers(name)

        return dict(max(group.items(), key=rank) for group in groups.values())

    def lacking(self, root: Library) -> int:
        libraries = [library for library in self.closure(root) if library.imports]
        framework = libraries and find_extended_framework(self.closure(root))
        exports = self.around.exports(self.package, framework) if framework else None
        if exports is None:
            return 0
        own = {key for library in self.package.libraries for key in sets.unpack(library.exports)}
        return len({key for lib in libraries for key in sets.unpack(lib.imports)} - own - exports)


def read(
    package: Artifact,
    parts: Parts,
    around: Surroundings,
    cuda: str | None,
    *,
    named: bool,
    compiles: bool,
) -> Needs:
    """Work out what a package needs.

    A package needs its main library to load, and at least one of its Python modules.
    """
    reader, needs = _Reader(package, around, cuda), Needs()
    usable = [
        library
        for library in package.libraries
        if library.kind in ("library", "module") and library.path not in parts.unused
        if library.platform == (parts.mains or [library])[0].platform != "linux/other"
        if not library.damage and not sonames.VENDORS.match(library.name)
    ]
    links = {library.path: reader.linked(library) for library in (*usable, *parts.mains)}

    def faults(library: Library) -> int:
        absent = sum(presence == "absent" for presence in links[library.path].values())
        return absent + sum(map(around.glibc.refuses, reader.closure(library)))

    entries = [lib for lib in usable if lib.kind == "module"]
    counts = Counter(map(strip_numbers, usable))
    certain = [lib for lib in usable if counts[strip_numbers(lib)] == 1]
    if not entries and not parts.mains and (named or find_extended_framework(certain)):
        inner = {name for library in usable for name in library.needed}
        entries = [lib for lib in usable if lib.name not in inner and lib.soname not in inner]
    essential = [min(group, key=faults) for group in (parts.mains, entries) if group]
    if parts.doubt and parts.cudas:
        essential = []  # which of its builds is loaded is not known
    for library in essential:
        needs.essential += (lib for lib in reader.closure(library) if lib not in needs.essential)
        needs.linked |= links[library.path]
        needs.by_module |= links[library.path].keys() if library.kind == "module" else set()
    if parts.mains and essential:
        needs.opened = reader.opened(essential[:1], (*sonames.CORE, "cudnn"))
    if compiles:
        needs.opened |= reader.opened(usable, ["nvrtc"])
    for name in package.needs if essential else ():  # a framework knows what it opens
        needs.opened[name] = reader.presence(essential[0], name)
    if not any(map(faults, essential)):
        lacking = {lib.path: reader.lacking(lib) for lib in usable if not faults(lib)}
        needs.loadable = [lib for lib in usable if lacking.get(lib.path) == 0]
        broken = {lib.name: lacking[lib.path] for lib in usable if lacking.get(lib.path)}
        groups = (group for group in (parts.mains, entries) if group)
        fatal = any(all(lib not in needs.loadable for lib in group) for group in groups)
        if fatal:
            needs.symbols = broken
        else:
            needs.side_symbols = {
                lib.name: broken[lib.name] for lib in certain if lib.name in broken
            }
    return needs
