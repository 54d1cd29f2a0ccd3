"""The rows of facts.toml and system.toml."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from packaging.specifiers import SpecifierSet

from imgbuild.reference.tables import DATA


@dataclass(frozen=True, kw_only=True)
class Facts:
    name: str = ""
    source: str = ""
    versions: str = ""
    oldest: str | None = None
    nearest_cuda: bool = False
    wants: list[str] = field(default_factory=list)
    compiles: bool = False
    instead: str | None = None


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / name).read_text(encoding="utf-8"))


_ROWS = [Facts(**row) for row in _load("facts.toml")["packages"]]
_SYSTEM = _load("system.toml")


def of(name: str, version: str) -> Facts:
    for row in _ROWS:
        if fnmatchcase(name, row.name) and (
            not row.versions or SpecifierSet(row.versions).contains(version, prereleases=True)
        ):
            return row
    return Facts()


def _stem(soname: str) -> str:
    return re.sub(r"^lib|(?<=python3)\..*|\.so.*", "", soname)


def in_system(soname: str, apt: Iterable[str] = ()) -> bool:
    """Whether the default base has it, with these packages installed."""
    brought = (stem for package in apt for stem in _SYSTEM["apt"].get(package, ()))
    return soname.startswith("ld-linux") or _stem(soname) in (*_SYSTEM["present"], *brought)


def knows_apt(package: str) -> bool:
    return package in _SYSTEM["apt"]


def apt_for(sonames: Iterable[str]) -> list[str]:
    """Few packages that bring as many of these as are known."""
    left, chosen = set(map(_stem, sonames)), []
    table: dict[str, list[str]] = _SYSTEM["apt"]
    while left & set(table[best := max(table, key=lambda name: len(left & set(table[name])))]):
        chosen.append(best)
        left -= set(table[best])
    return sorted(chosen)
