"""The lockfile: names, versions, builds and hashes. It holds only addresses that the user wrote."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from imgbuild.errors import BadInput, CellFailed
from imgbuild.model import Assessment, Component, Held, Packages, Requirements
from imgbuild.reference import facts

FILE = "lock.json"
UNKNOWN_VERSION = "0"  # for a folder whose version only its build can tell
Layer = Literal["cuda", "python", "framework", "large", "small", "packages", "compiler", "nvcc"]
_BUILD_ONLY = ("compiler", "nvcc")  # a build installs these, and the image has nvcc's at most
_Word = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][\w.+!/-]*$")]
_Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class Pin(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: _Word
    version: _Word
    layer: Layer
    file: _Word | None = None  # a conda build, or a wheel in the user's own folders
    sha256: tuple[_Hash, ...] = Field(min_length=1)


def list_nvcc_users(pins: "Sequence[Pin | SourcePin]") -> list[str]:
    """Return the packages that run nvcc in the image."""
    names, known = {p.name for p in pins}, ((p.name, facts.of(p.name, p.version)) for p in pins)
    return [name for name, each in known if each.nvcc and each.nvcc_unless not in names]


class SourcePin(BaseModel):
    """A package that the host fetches and sends to the build. A source tree is built there."""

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
    builds_others: bool | None = None  # False if no package in `pypi` needs compiling
    built_for_cuda: _Word | None = None
    conda: tuple[Pin, ...]
    pypi: tuple[Pin, ...]
    sources: tuple[SourcePin, ...] | None = None
    sdist_tools: tuple[Pin, ...] | None = None  # what builds the `pypi` packages with no wheel
    cuda_libraries: tuple[_Word, ...] | None = None  # the files to copy from `cuda_from`
    # The files that a local package's setup.py took its dependencies from, with their hashes.
    files_read: dict[str, _Hash] | None = None
    held: tuple[Held, ...] | None = None
    held_for: str | None = None  # a hash of all that the search for `held` depended on
    npm: dict[str, Any] | None = None  # a package-lock.json

    @property
    def has_nvcc(self) -> bool:
        return any(pin.layer == "nvcc" for pin in self.conda)

    @property
    def second_cudnn(self) -> Pin | None:
        """The cuDNN from conda-forge that lies beside a wheel of another major."""
        has_wheel = any(pin.name.startswith("nvidia-cudnn-") for pin in self.pypi)
        found = (pin for pin in self.conda if pin.name == "cudnn" and pin.layer == "cuda")
        return next(found, None) if has_wheel else None

    def components(self) -> Iterator[Component]:
        """Yield the packages that the finished image holds."""
        for pin in self.conda:
            if pin.layer not in _BUILD_ONLY:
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
        pins = (*self.pypi, *self.conda)
        return {pin.name: pin.version for pin in pins if pin.layer not in _BUILD_ONLY}

    def text(self) -> str:
        """Return the lockfile's text, with one line for each package so that an upgrade makes a
        readable diff.
        """

        def value(key: str, item: Any) -> str:
            if isinstance(item, list) and item:
                return "[\n" + ",\n".join(f"    {json.dumps(pin)}" for pin in item) + "\n  ]"
            return json.dumps(item, indent=2).replace("\n", "\n  ")

        data = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        return "{\n" + ",\n".join(f'  "{k}": {value(k, v)}' for k, v in data.items()) + "\n}\n"


@dataclass(frozen=True)
class LockResult:
    """What checking or locking a row gives."""

    version: str  # the framework's exact release
    assessment: Assessment  # the predicted verdicts, with the errors if the row is refused
    lock: Lock | None = None  # None if the row is refused, or if `check` did not need one
    notes: tuple[str, ...] = ()  # the choices that were made for the user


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


def add_source_names(wanted: Requirements, pins: Sequence[SourcePin] | None) -> Requirements:
    """Fill in the names of the sources that only resolving could tell."""
    names = {(pin.place, pin.subdirectory or ""): pin.name for pin in pins or ()}
    sources = wanted.packages.sources
    named = (replace(s, name=s.name or names.get((s.place, s.subdirectory))) for s in sources)
    return replace(wanted, packages=replace(wanted.packages, sources=tuple(named)))


def limit_to_hashes(lock: Lock, packages: Packages) -> Lock:
    """Keep only the files that the hashes in the user's requirements allow."""
    pins = {pin.name: pin for pin in lock.pypi}
    for text, hashes in packages.hashes:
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
    return lock.model_copy(update={"pypi": tuple(pins.values())}) if packages.hashes else lock


def list_changes(old: Lock | None, new: Lock) -> list[str]:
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
