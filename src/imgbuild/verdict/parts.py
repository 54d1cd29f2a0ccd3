"""Telling a package's main library from its accelerators and its alternatives.

docs/concepts/verdicts.md states the rule. Neither "the largest" nor "the widest" is right.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from imgbuild.model import Artifact, Library
from imgbuild.reference import facts, sonames
from imgbuild.support.text import agree, numbers
from imgbuild.verdict.rule import list_generations

_FOR_CUDA = re.compile(r"(?<![a-z])cu(?:da)?[_-]?(1[0-9]|9)[._]?([0-9])?(?![0-9])")
_FOR_GPU = re.compile(r"(?<![a-z])sm[_-]?[0-9]{2,3}[af]?(?![0-9])")


@dataclass(kw_only=True)
class Parts:
    mains: list[Library] = field(default_factory=list)  # one of these is what runs
    doubt: str = ""  # why we cannot tell which main runs; if empty, the best for the GPU does
    others: list[Library] = field(default_factory=list)  # some of its operations need these
    accelerators: list[Library] = field(default_factory=list)
    unused: set[str] = field(default_factory=set)  # the paths of builds for other CUDAs
    cudas: list[str] = field(default_factory=list)  # set if it has builds for several CUDAs


def find_cuda_in_name(library: Library) -> str | None:
    """Return the CUDA that a library is named for.

    Only the last two parts of a path count: a whole environment may be named for a CUDA.
    """
    match = _FOR_CUDA.findall("/".join(library.path.split("/")[-2:]))
    return ".".join(filter(None, match[-1])) if match else None


def split(package: Artifact, cuda: str | None) -> Parts:
    """Sort a package's libraries by their part in its verdict.

    `cuda` is the framework's, where there is one.
    """
    coded = [lib for lib in package.libraries if lib.main and not sonames.VENDORS.match(lib.name)]
    coded = [lib for lib in coded if lib.kind != "cubin"] or coded
    builds: dict[str, list[Library]] = defaultdict(list)
    for library in coded:
        builds[find_cuda_in_name(library) or ""].append(library)
    shared = builds.pop("", [])
    if len(builds) < 2:
        return _choose_parts(package, coded)
    cudas = sorted(builds, key=numbers)
    if not cuda:
        mains = [
            lib for each in cudas for lib in _choose_parts(package, builds[each] + shared).mains
        ]
        doubt = "it has a build for each of several CUDAs, and the framework's picks one"
        return Parts(mains=mains, doubt=doubt, cudas=cudas)
    chosen = [each for each in cudas if agree(each, cuda)][-1:]
    if not chosen and facts.of(package.name, package.version).nearest_cuda:
        near = [each for each in cudas if numbers(each)[0] == numbers(cuda)[0]]
        chosen = [each for each in near if numbers(each) < numbers(cuda)][-1:] or near[:1]
    parts = _choose_parts(package, builds[chosen[0]] + shared) if chosen else Parts()
    if chosen and not shared:  # variants of one build, for GPUs with and without some feature
        stem = min((lib.name.split(".")[0] for lib in builds[chosen[0]]), key=len)
        if all(lib.name.startswith(stem) for lib in builds[chosen[0]]):
            parts = Parts(mains=builds[chosen[0]])
    parts.unused = {lib.path for each in cudas if each not in chosen for lib in builds[each]}
    parts.cudas = cudas
    return parts


def _is_named(library: Library, package: Artifact) -> bool:
    stem = re.sub(r"^lib|^_(?!C)|(-[0-9a-f]{8})?\..*", "", library.name)
    names = {*package.modules, package.name.replace("-", "_")}
    return stem in names or bool(re.fullmatch(r"_C(_stable\w*)?", stem))


def strip_numbers(library: Library) -> str:
    """Return a library's name without its numbers.

    Libraries whose names differ only in a number are builds that a package chooses among.
    """
    return re.sub("[0-9]+", "0", library.name.partition(".so")[0])


def strip_arch(library: Library) -> str:
    """Return a library's path without the name of an architecture, as in sm_80 or server-80."""
    targets = "|".join(target.rstrip("af") for target in library.main.sass() + library.main.ptx())
    own_number = rf"[-_.]?(?<![0-9])(?:sm[_-]?)?(?:{targets or '(?!)'})[af]?(?![0-9])"
    return _FOR_GPU.sub("", re.sub(own_number, "", library.path))


def _is_tuned(library: Library) -> bool:
    return all(target.endswith(("a", "f")) for target in library.main.sass() or [""])


def are_narrow(libraries: Sequence[Library]) -> bool:
    """Say whether these are for one or two GPU generations, or only for `a` and `f` targets."""
    served = set[int]().union(*(list_generations(library.main) for library in libraries))
    return len(served) <= 2 or all(map(_is_tuned, libraries))


def _choose_parts(package: Artifact, coded: Sequence[Library]) -> Parts:
    if not coded:
        return Parts()
    if coded[0].kind == "cubin":
        return Parts(mains=list({library.main: library for library in coded}.values()))

    def siblings(library: Library) -> list[Library]:
        """The library, and its builds for other GPUs or for other releases of what it links."""
        return [
            other
            for other in coded
            if _FOR_GPU.sub("sm", other.path) == _FOR_GPU.sub("sm", library.path)
            or strip_arch(other) == strip_arch(library)
            or (other.main == library.main and strip_numbers(other) == strip_numbers(library))
        ]

    def width(library: Library) -> int:
        return len(set[int]().union(*(list_generations(each.main) for each in siblings(library))))

    def size(library: Library) -> int:
        return len(library.main)

    widest = max(map(width, coded))
    narrow = [lib for lib in coded if (width(lib) <= 2 or _is_tuned(lib)) and width(lib) < widest]
    general = [lib for lib in coded if lib not in narrow]
    named = [lib for lib in coded if _is_named(lib, package)]
    main = max([lib for lib in named if lib in general] or named or general, key=size)
    parts = Parts(mains=siblings(main))
    # A library for two generations that dwarfs all the rest may be the package itself.
    rival = max(narrow, key=size, default=main)
    tuned = any(target.endswith(("a", "f")) for target in rival.main.sass())
    if not named and not tuned and width(rival) == 2 and size(rival) > 10 * size(main):
        parts.mains = [main, rival]
        parts.doubt = f"the files do not tell whether {rival.name} is optional"
    parts.others = [
        lib for lib in general if lib not in parts.mains and not _FOR_GPU.search(lib.path)
    ]
    parts.accelerators = [lib for lib in narrow if lib not in parts.mains]
    return parts
