"""Measured packages: the shipped catalogue, and the user's cache of later measurements.

A catalogue is a folder with one JSON Lines file a package name, and one line a build.
"""

import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from filelock import FileLock
from packaging.version import Version
from pydantic import TypeAdapter

from imgbuild import __version__
from imgbuild.model import AMD64, Artifact, Library, Platform
from imgbuild.reference import sonames
from imgbuild.support import files

SCHEMA = 1
SHIPPED = Path(__file__).with_name("data")
_ARTIFACT = TypeAdapter(Artifact)


def _read(folder: Path, name: str) -> list[Artifact]:
    def parse(data: bytes) -> list[Artifact]:
        return [_ARTIFACT.validate_json(line) for line in data.splitlines()]

    path = folder / f"{name}.jsonl"
    if folder == user_folder():
        return files.cached(path, parse) or []
    return parse(path.read_bytes()) if path.exists() else []


def _ordered(artifacts: list[Artifact]) -> list[Artifact]:
    unique = {artifact.file: artifact for artifact in artifacts}
    return sorted(unique.values(), key=lambda artifact: (Version(artifact.version), artifact.file))


def user_folder() -> Path:
    return files.cache_dir(f"catalogue-{SCHEMA}")


@cache
def builds(name: str, platform: Platform = AMD64) -> list[Artifact]:
    """Return the known builds of a package, oldest first."""
    every = _ordered(_read(user_folder(), name) + _read(SHIPPED, name))
    return [each for each in every if platform.takes(each.file)]


def _memory() -> Path:
    return files.cache_dir(f"measured-{__version__}")


def _list_cached_files() -> list[str]:
    """List the cached measurements, which are named `<package>_<sha256>.json`."""
    return os.listdir(_memory())


def remembered(name: str, sha256: str) -> Artifact | None:
    """Return the whole measurement of a file, if this machine has made it."""
    return files.cached(_memory() / Path(f"{name}_{sha256}.json").name, _ARTIFACT.validate_json)


def remembered_hashes() -> set[str]:
    return {file.removesuffix(".json").rpartition("_")[2] for file in _list_cached_files()}


def remembered_names() -> set[str]:
    return {file.rpartition("_")[0] for file in _list_cached_files()}


def measured(name: str, platform: Platform) -> list[Artifact]:
    """Return the catalogue's builds of a package, and those that this machine has measured."""
    paths = (_memory() / file for file in _list_cached_files() if file.startswith(f"{name}_"))
    own = filter(None, (files.cached(path, _ARTIFACT.validate_json) for path in paths))
    return [*builds(name, platform), *(each for each in own if platform.takes(each.file))]


def remember(artifact: Artifact) -> None:
    data = _ARTIFACT.dump_json(artifact, exclude_defaults=True)
    files.write_all({_memory() / f"{artifact.name}_{artifact.sha256}.json": data})


def _abridge(artifact: Artifact) -> Artifact:
    """Keep only what decides a verdict, for frameworks and NVIDIA's libraries.

    The rest takes megabytes.
    """
    if not (
        artifact.framework or artifact.source == "conda" or sonames.is_toolkit_wheel(artifact.name)
    ):
        return artifact
    kept = ("path", "platform", "main", "other", "damage", "executable_stack")
    libraries = tuple(
        Library(**{key: getattr(lib, key) for key in kept})
        for lib in artifact.libraries
        if lib.main or lib.other or lib.damage or lib.executable_stack
    )
    pinned = tuple(text for text in artifact.depends if "==" in text)
    return replace(
        artifact, whole=False, libraries=libraries, claims=(), modules=(), extras=(), depends=pinned
    )


def add(artifact: Artifact, folder: Path) -> None:
    artifact = _abridge(artifact)
    with FileLock(files.cache_dir("locks") / "catalogue"):
        entries = (
            {"schema": SCHEMA, **_ARTIFACT.dump_python(entry, mode="json", exclude_defaults=True)}
            for entry in _ordered([*_read(folder, artifact.name), artifact])
        )
        text = "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
        files.write(folder / f"{artifact.name}.jsonl", text)
    builds.cache_clear()
