"""A project's pylock.toml, whose versions, hashes and indexes are kept."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.markers import Marker
from packaging.pylock import Package, Pylock, PylockValidationError

from imgbuild.errors import BadInput
from imgbuild.model import Platform
from imgbuild.reference import facts
from imgbuild.reference.pythons import list_wheel_pythons
from imgbuild.scan.metadata import linux
from imgbuild.spec.project import project_settings
from imgbuild.spec.project.pyproject import MAX_LOCK_BYTES, Project, read_toml
from imgbuild.spec.project.stated import Stated
from imgbuild.support.text import did_you_mean


def read(path: Path, stated: Stated, extras: Sequence[str], groups: Sequence[str]) -> None:
    try:
        lock = Pylock.from_dict(read_toml(path, MAX_LOCK_BYTES))
    except PylockValidationError as error:
        raise BadInput(f"{path.name} is not a lockfile: {error}", "Export it again.") from None
    if lock.created_by == "uv" and path.with_name("pyproject.toml").is_file():
        project_settings.read(
            Project(path.with_name("pyproject.toml"), stated.platform), stated, []
        )
    else:
        project_settings.read_indexes(path.parent, stated)
    stated.origin = path.name
    stated.bound("python", str(lock.requires_python or ""))
    for names, known in ((extras, lock.extras or ()), (groups, lock.dependency_groups or ())):
        for name in (name for name in names if name not in known):
            raise BadInput(f"{path.name} has no extra or group '{name}'", did_you_mean(name, known))
    chosen = {
        "extras": frozenset(extras),
        "dependency_groups": frozenset([*groups, *(lock.default_groups or ())]),
    }
    needed = {each.get("name") for package in lock.packages for each in package.dependencies or ()}
    # pip locks for one Python, and says which only by the wheels that it lists.
    built = [p.wheels for p in lock.packages if p.wheels and not p.marker]
    each = (
        {p for w in wheels for p in list_wheel_pythons(w.filename, stated.platform)}
        for wheels in built
    )
    common = set.intersection(*each) if built and lock.created_by == "pip" else set()
    if len(common) == 1:
        stated.bound("python", f"=={common.pop()}.*")
    foreign, first = [], len(stated.wanted)
    for package in lock.packages:
        marker = package.marker
        if marker and re.search("extras|dependency_groups", str(marker)):
            if not marker.evaluate({**linux(stated.platform), **chosen}, context="lock_file"):
                continue
            marker = None
        hashes = [wheel.hashes for wheel in package.wheels or ()]
        hashes += [package.sdist.hashes] if package.sdist else []
        if not marker and _is_for_another_platform(package, stated.platform):
            hashes = []
            foreign.append(package.name)
        stated.add(
            _make_requirement(package, marker),
            path.parent,
            direct=package.name not in needed and not facts.of(package.name, "0").compiles,
            hashes=tuple(sorted(file["sha256"] for file in hashes if "sha256" in file)),
        )
        if place := package.index or _find_wheel_folder(package, path.parent):
            stated.bind_locked(_make_requirement(package, marker), place, path.parent)
    stated.keep_locked_versions(stated.wanted[first:])
    if foreign:
        stated.note(
            f"it lists no file for {stated.platform} of {', '.join(foreign)}, so the versions"
            " are kept and the hashes are the index's. To keep yours, make the lockfile there"
        )


def _find_wheel_folder(package: Package, beside: Path) -> str | None:
    """Return the folder that holds a package's wheels, if the lockfile found them on the disk."""
    paths = (beside / wheel.path for wheel in package.wheels or () if wheel.path)
    return next((str(path.parent) for path in paths if path.is_file()), None)


def _is_for_another_platform(package: Package, platform: Platform) -> bool:
    """Say whether a package lists only another platform's files.

    pip lists only the files that fit the machine it ran on.
    """
    if package.sdist or not package.wheels:
        return False
    return not any(list_wheel_pythons(wheel.filename, platform) for wheel in package.wheels)


def _make_requirement(package: Package, marker: Marker | None) -> str:
    fragment = {"subdirectory": getattr(package.vcs or package.archive, "subdirectory", None)}
    condition = f" ; {marker}" if marker else ""
    if package.vcs:
        place = f"{package.vcs.type}+{package.vcs.url}@{package.vcs.commit_id}"
    elif package.archive:
        place = package.archive.url or os.path.join(".", package.archive.path or "")
        fragment["sha256"] = package.archive.hashes.get("sha256")
    elif package.directory:
        place = os.path.join(".", package.directory.path, package.directory.subdirectory or "")
    else:
        return package.name + (f"=={package.version}" if package.version else "") + condition
    if options := "&".join(f"{key}={value}" for key, value in fragment.items() if value):
        place += f"#{options}"
    return f"{package.name} @ {place}{condition}"
