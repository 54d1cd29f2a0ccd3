"""The lock: names, versions, builds and hashes. It holds only addresses that the user wrote."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from imgbuild.errors import BadInput, CellFailed
from imgbuild.model import Cell, Component, Index, Source
from imgbuild.support import files

FILE = "lock.json"
UNKNOWN_VERSION = "0"  # of a folder whose build works it out
METADATA_FILES = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "requirements*.txt",
    "requirements/*.txt",
)

Layer = Literal["cuda", "python", "framework", "large", "small", "packages", "compiler", "nvcc"]
_BORROWED = ("compiler", "nvcc")  # used within a step, and gone after it
_Word = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][\w.+!/-]*$")]
_Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class Pin(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: _Word
    version: _Word
    layer: Layer
    file: _Word | None = None  # a conda build, or a wheel in the user's own folders
    sha256: tuple[_Hash, ...] = Field(min_length=1)


class SourcePin(BaseModel):
    """A package that the host fetches and sends to the build. Unless a wheel, it is built there."""

    model_config = ConfigDict(frozen=True)

    name: _Word
    version: _Word
    kind: Literal["index", "path", "git", "url"]
    place: Annotated[str, StringConstraints(pattern=r"^[^-\x00-\x1f][^\x00-\x1f]*$")] | None = None
    subdirectory: _Word | None = None
    commit: Annotated[str, StringConstraints(pattern="^[0-9a-f]{40,64}$")] | None = None
    file: Annotated[str, StringConstraints(pattern=r"^\w[\w.+!-]*$")] | None = None
    sha256: _Hash | None = None
    has_cuda: bool = False
    build: tuple[Pin, ...] = ()  # what its build needs, besides the framework

    @property
    def is_wheel(self) -> bool:
        return bool(self.file and self.file.endswith(".whl"))


class Lock(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True)

    format: Literal[1] = Field(1, alias="schema")
    row: str  # a hash of the keys that it was resolved from
    resolved: _Word | None = None  # the framework's release, where the row does not state one
    compiles: bool | None = None  # whether a package compiles at run time
    builds_others: bool | None = None  # False if the compiler is for `sources` alone
    built_for_cuda: _Word | None = None
    conda: tuple[Pin, ...]
    pypi: tuple[Pin, ...]
    sources: tuple[SourcePin, ...] | None = None
    cuda_libraries: tuple[_Word, ...] | None = None  # to take out of `cuda_from`
    # The files that a local package's setup.py took its dependencies from, with their hashes.
    files_read: dict[str, _Hash] | None = None
    npm: dict[str, Any] | None = None  # a package-lock.json

    def components(self) -> Iterator[Component]:
        """What the finished image holds."""
        for pin in self.conda:
            if pin.layer not in _BORROWED:
                yield Component(
                    kind="conda", name=pin.name, version=pin.version, sha256=pin.sha256[0]
                )
        for pin in self.pypi:
            only = pin.sha256[0] if len(pin.sha256) == 1 else None
            yield Component(kind="pypi", name=pin.name, version=pin.version, sha256=only)
        for each in self.sources or ():
            if each.version != UNKNOWN_VERSION:
                yield Component(
                    kind="pypi", name=each.name, version=each.version, sha256=each.sha256
                )
        for path, entry in (self.npm or {}).get("packages", {}).items():
            if path:
                name = path.rpartition("node_modules/")[2]
                yield Component(kind="npm", name=name, version=entry["version"])

    def versions(self) -> dict[str, str]:
        return {
            pin.name: pin.version for pin in (*self.pypi, *self.conda) if pin.layer not in _BORROWED
        }

    def text(self) -> str:
        """One line a package, so that an upgrade makes a readable diff."""

        def value(key: str, item: Any) -> str:
            if isinstance(item, list) and item:
                return "[\n" + ",\n".join(f"    {json.dumps(pin)}" for pin in item) + "\n  ]"
            return json.dumps(item, indent=2).replace("\n", "\n  ")

        data = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        return "{\n" + ",\n".join(f'  "{k}": {value(k, v)}' for k, v in data.items()) + "\n}\n"


def read(folder: Path) -> Lock | None:
    path = folder / FILE
    if not path.exists():
        return None
    try:
        return Lock.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError as errors:
        error = errors.errors()[0]
        if error["loc"] == ("schema",):
            raise BadInput(f"{path} is from a newer imgbuild", "Upgrade imgbuild.") from None
        fix = "Restore it from version control, or delete it to lock afresh."
        raise BadInput(f"{path} is damaged: {error['msg']}", fix) from None


def naming(cell: Cell, sources: Sequence[SourcePin] | None) -> Cell:
    """With the names of its sources that only resolving could tell."""
    names = {(pin.place, pin.subdirectory or ""): pin.name for pin in sources or ()}
    named = (replace(s, name=s.name or names.get((s.place, s.subdirectory))) for s in cell.sources)
    return replace(cell, sources=tuple(named))


def _stated_in(source: Source) -> list[str]:
    """Hashes of the local files that say what it depends on."""
    path = Path(source.address)
    if source.kind != "path" or path.is_file():
        return [files.sha256(path)] if source.kind == "path" else []
    stating = sorted(file for pattern in METADATA_FILES for file in path.glob(pattern))
    return list(map(text_hash, stating))


def text_hash(path: Path) -> str:
    """The same whichever line endings git has checked the file out with."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def folder_of(index: Index) -> Path:
    return Path(unquote(urlsplit(index.url).path))


@cache
def _hash_of_version(path: Path, size: int, changed: int) -> str:
    return files.sha256(path)


def _describe(index: Index) -> object:
    name = f"flat+{index.public}" if index.flat else index.public
    if not index.is_folder:
        return name
    pattern = "*-*.*" if index.flat else "*/*-*.*"
    paths = sorted(path for path in folder_of(index).glob(pattern) if path.is_file())
    return name, [_hash_of_version(p, p.stat().st_size, p.stat().st_ctime_ns) for p in paths]


def is_current(lock: Lock, cell: Cell) -> bool:
    read = ((cell.folder / name, digest) for name, digest in (lock.files_read or {}).items())
    return lock.row == row_hash(cell) and all(p.is_file() and text_hash(p) == d for p, d in read)


def row_hash(cell: Cell) -> str:
    """Stored in locks: a key added later must leave the hash of a row without it unchanged."""
    hashed = {re.split(r"[^\w.-]", text)[0] for text, _ in cell.hashes}
    keys = {
        "framework": cell.framework,
        "version": cell.version,
        "cuda": cell.cuda,
        "cudnn": cell.cudnn,
        "python": cell.python,
        "archs": cell.archs,
        "packages": cell.packages,
        "constraints": cell.constraints,
        "without": cell.without,
        "index": cell.index and cell.index.public,
        "wheel": cell.wheel and files.sha256(cell.wheel),
        "sources": [
            (s.place, s.subdirectory, s.extras, s.marker, _stated_in(s)) for s in cell.sources
        ],
        "indirect_sources": [
            (s.place, s.subdirectory, _stated_in(s)) for s in cell.indirect_sources
        ],
        "places": list(map(_describe, cell.indexes.searched)),
        "default_index": cell.indexes.default and _describe(cell.indexes.default),
        # A package with a hash is the same file from any index.
        "bound": [(n, _describe(index)) for n, index in cell.indexes.bound if n not in hashed],
        "uv_settings": json.loads(cell.uv_settings),
        "bounds": [
            b[:2]
            for b in cell.bounds
            if b.origin != "`packages`" and (b.key == "python" or cell.floats)
        ],
        **{key: getattr(cell, key) for key in ("from_source", "only_wheels", "overrides")},
        **{key: getattr(cell, key) for key in ("prereleases", "conda")},
        "cuda_from": bool(cell.cuda_from),
    }
    stated = {key: value for key, value in keys.items() if value}
    return hashlib.sha256(json.dumps(stated, sort_keys=True).encode()).hexdigest()[:16]


def bound(lock: Lock, cell: Cell) -> Lock:
    """With only the files that the user's own hashes allow."""
    pins = {pin.name: pin for pin in lock.pypi}
    for text, hashes in cell.hashes:
        stated = Requirement(text or "unnamed")
        for each in lock.sources or ():
            if each.name == canonicalize_name(stated.name) and each.sha256 not in (None, *hashes):
                message = f"{each.file} does not have the hash that your requirements state"
                raise CellFailed("python-dependency", message, "If you trust the file, correct it.")
        pin = pins.get(canonicalize_name(stated.name))
        if not pin or not stated.specifier.contains(pin.version, prereleases=True):
            continue  # a marker has left that line out
        if not (allowed := tuple(digest for digest in pin.sha256 if digest in hashes)):
            raise CellFailed(
                "python-dependency",
                f"no file of {pin.name} {pin.version} has a hash that your requirements allow",
                "If the index is the right one and you trust its file, correct the --hash.",
                (f"you stated sha256:{hashes[0]}", f"the index has sha256:{pin.sha256[0]}"),
            )
        pins[pin.name] = pin.model_copy(update={"sha256": allowed})
    return lock.model_copy(update={"pypi": tuple(pins.values())}) if cell.hashes else lock


def changes(old: Lock | None, new: Lock) -> list[str]:
    def index(lock: Lock) -> dict[tuple[str, str], str]:
        builds = {
            ("conda", p.name): str(p.file).rsplit("-", 1)[1].split(".")[0] for p in lock.conda
        }
        found = {(str(c.kind), c.name): c.version for c in lock.components()}
        return {key: f"{v} {builds.get(key, '')}".strip() for key, v in found.items()}

    if not old:
        return []
    before, after = index(old), index(new)
    return [
        f"{key[1]} {before.get(key, '(new)')} -> {after.get(key, '(removed)')}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    ]
