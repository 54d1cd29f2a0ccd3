"""A package manager's list of one package's files, cut down to what an audit asks of it."""

import csv
import json
import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from imgbuild.scan import patterns
from imgbuild.support import sets

# Folders that careless wheels install by accident. Nothing imports them, so they may overlap.
LITTER = {"test", "tests", "doc", "docs", "example", "examples", "scripts", "benchmarks", "tools"}
# Documents, and files for building against a package. No running program reads them.
_NEVER_READ = re.compile(
    r"^\.\.|\.dist-info/|(\.(md|rst|pyi|pyc|i|cmake|pc)|/(LICEN[CS]E|NOTICE|README)(\.txt)?)$"
)


class Record(NamedTuple):
    owns: str = ""  # the paths that may be ELF files
    modules: tuple[str, ...] = ()
    claims: tuple[tuple[str, str], ...] = ()
    homes: str = ""  # what `home_of` gives for its files
    libraries: tuple[str, ...] = ()  # its shared libraries, and the files of its GPU compilers


def home_of(path: str) -> str:
    """Return a file's folder, or its module if it lies at the top.

    Bytecode goes with its source.
    """
    folder, name = posixpath.split(path.replace("__pycache__/", ""))
    return folder or name.partition(".")[0]


def parse(text: str) -> Record:
    owns, modules, claims, homes, libraries = json.loads(text) if text else Record()
    pairs = tuple((top, packed) for top, packed in claims)
    return Record(owns, tuple(modules), pairs, homes, tuple(libraries))


def _libraries(paths: list[str]) -> tuple[str, ...]:
    kinds = (patterns.LIBRARY, patterns.PTXAS, patterns.PRESENCE)
    return tuple(path for path in paths if any(kind.search(path) for kind in kinds))


def _owns(paths: list[str]) -> str:
    return sets.pack(sets.key(path) for path in paths if not patterns.SOURCE.search(path))


def _homes(paths: list[str]) -> str:
    return sets.pack(map(sets.key, set(map(home_of, paths))))


def of_conda(text: str) -> str:
    with suppress(ValueError, AttributeError, TypeError):
        paths = json.loads(text).get("files", [])
        return json.dumps(Record(_owns(paths), homes=_homes(paths), libraries=_libraries(paths)))
    return ""


def of_wheel(text: str) -> str:
    try:
        rows = [row for row in csv.reader(text.splitlines()) if len(row) == 3]
    except csv.Error:
        return ""
    code = {
        path: digest
        for path, digest, size in rows
        if (path.endswith(".py") or patterns.LIBRARY.search(path)) and size != "0"
    }
    sources = (path for path, _, _ in rows if path.endswith(".py"))
    modules = {path.removesuffix("/__init__.py").removesuffix(".py") for path in sources}
    modules |= {path.split(".")[0] for path in code if re.match(r"\w+\.(cpython-|abi3)", path)}
    # Packages that share a namespace each bring an __init__.py for it, with their own code below.
    data = {
        path: digest
        for path, digest, size in rows
        if "/" in path and size != "0" and not _NEVER_READ.search(path)
        if not path.startswith("nvidia/")  # its wheels repeat one another's headers
    }
    shared = {
        f"{folder}/__init__.py"
        for path in code
        if (folder := posixpath.dirname(posixpath.dirname(path)))
        or (not path.endswith("/__init__.py") and (folder := posixpath.dirname(path)))
    }
    claims: dict[str, list[int]] = defaultdict(list)
    for path, digest in (code | data).items():
        top = path.split("/")[0].split(".")[0]
        if top and top not in LITTER and path not in shared:
            claims[top] += (sets.key(path), sets.key(digest))
    names = {name for name in modules if name.isidentifier()} - LITTER - {"setup", "conftest"}
    packed = tuple((top, sets.pack(keys)) for top, keys in sorted(claims.items()))
    paths = [row[0] for row in rows]
    libraries = _libraries([path for path, _, size in rows if size != "0"])
    return json.dumps(Record(_owns(paths), tuple(sorted(names)), packed, _homes(paths), libraries))
