"""The rows of facts.toml and system.toml."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal

from packaging.specifiers import SpecifierSet

from imgbuild.reference.tables import DATA


@dataclass(frozen=True, kw_only=True)
class Facts:
    source: str = ""
    versions: str = ""  # the releases that the row is about
    oldest: str | None = None  # it refuses GPUs before this one
    crashes_on: list[str] = field(default_factory=list)  # cards, as cards.toml names them
    last_driver: int | None = None  # it fails on later branches
    nearest_cuda: bool = False  # with no library for the framework's CUDA, it takes a near one
    wants: list[str] = field(default_factory=list)  # the CUDA libraries that it loads late
    torch_for: dict[str, str] = field(default_factory=dict)  # the torch that its releases need
    compiles: bool = False  # it compiles at run time; locks of imgbuild 0.1 do not say so
    nvcc: Literal["always", "sometimes"] | None = None  # whether it runs nvcc to use a GPU
    nvcc_unless: str = ""  # a package that brings those kernels ready made
    is_bindings: bool = False  # it only calls CUDA, and its major version is CUDA's
    libraries_are_optional: bool = False  # it works on a GPU without any of them
    often_on_cpu: bool = False  # packages that depend on it need not mean to use a GPU
    is_accelerator: bool = False  # programs use it where a GPU allows, and otherwise do without
    shares_llvm: bool = False  # its import puts its LLVM where later libraries find it
    gpu_build: str | None = None  # how to get one, where its usual wheel is for the CPU
    on_cpu: str | None = None  # what takes its place in a CPU image
    instead: str | None = None  # a build of it that needs no system library


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / name).read_text(encoding="utf-8"))


_ROWS = [(row.pop("names"), row) for row in _load("facts.toml")["packages"]]
_SYSTEM = _load("system.toml")
CARDS_WITH_FAULTS = {card for _, row in _ROWS for card in row.get("crashes_on", ())}


@cache
def of(name: str, version: str) -> Facts:
    known: dict[str, Any] = {}
    for names, row in _ROWS:
        if any(fnmatchcase(name, each) for each in names) and (
            "versions" not in row
            or SpecifierSet(row["versions"]).contains(version or "0", prereleases=True)
        ):
            known |= row
    return Facts(**known)


def glibc_of(base: str) -> str | None:
    name = base.partition("@")[0]
    return next((v for pattern, v in _SYSTEM["glibc"].items() if re.search(pattern, name)), None)


def _stem(soname: str) -> str:
    return re.sub(r"^lib|(?<=python3)\..*|\.so.*", "", soname)


def in_system(soname: str, apt: Iterable[str] = ()) -> bool:
    """Say whether the default base has a library, with these apt packages installed."""
    brought = (stem for package in apt for stem in _SYSTEM["apt"].get(package, ()))
    return soname.startswith("ld-linux") or _stem(soname) in (*_SYSTEM["present"], *brought)


def knows_apt(package: str) -> bool:
    return package in _SYSTEM["apt"]


def choose_apt_packages(sonames: Iterable[str]) -> list[str]:
    """Return a small set of apt packages that provides as many of these libraries as are known."""
    left, chosen = set(map(_stem, sonames)), []
    table: dict[str, list[str]] = _SYSTEM["apt"]
    while left & set(table[best := max(table, key=lambda name: len(left & set(table[name])))]):
        chosen.append(best)
        left -= set(table[best])
    return sorted(chosen)
