"""Measured packages: the shipped catalogue, and the user's cache of later measurements.

A catalogue is a folder with one JSON Lines file a package name, and one line a build.
"""

import json
from functools import cache
from pathlib import Path

from filelock import FileLock
from packaging.version import Version
from pydantic import TypeAdapter

from imgbuild.compat.tables import DATA
from imgbuild.model import Artifact
from imgbuild.support import files

SCHEMA = 1
SHIPPED = DATA / "catalogue"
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
def builds(name: str) -> list[Artifact]:
    """The known builds of a package, oldest first."""
    return _ordered(_read(user_folder(), name) + _read(SHIPPED, name))


def add(artifact: Artifact, folder: Path) -> None:
    with FileLock(files.cache_dir("locks") / "catalogue"):
        entries = (
            {"schema": SCHEMA, **_ARTIFACT.dump_python(entry, mode="json", exclude_defaults=True)}
            for entry in _ordered([*_read(folder, artifact.name), artifact])
        )
        text = "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
        files.write(folder / f"{artifact.name}.jsonl", text)
    builds.cache_clear()
