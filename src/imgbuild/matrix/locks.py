"""A user's own lock, whose versions are kept: uv.lock or pylock.toml."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import uv
from packaging.markers import Marker
from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.utils import canonicalize_name

from imgbuild.binaries.metadata import linux
from imgbuild.compat import sonames
from imgbuild.compat.pythons import pythons_of
from imgbuild.errors import BadInput
from imgbuild.matrix import requirements
from imgbuild.matrix.packages import Stated
from imgbuild.matrix.pyproject import MAX_LOCK_BYTES, Project, toml
from imgbuild.packages import facts
from imgbuild.support import cancel
from imgbuild.support.text import did_you_mean


def read_uv_lock(path: Path, stated: Stated, extras: Sequence[str], groups: Sequence[str]) -> None:
    if not path.with_name("pyproject.toml").is_file():
        raise BadInput("uv.lock has no pyproject.toml beside it", "Keep the two together.")
    project = Project(path.with_name("pyproject.toml"))
    project.check_names(extras, groups)
    project.read_settings(stated)
    command = [uv.find_uv_bin(), "export", "--frozen", "--offline", "--no-cache", "--no-header"]
    command += ["--no-emit-project", "--no-default-groups", "--no-editable", "--color=never"]
    command += [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups)]
    env = {k: v for k, v in os.environ.items() if not k.startswith("UV_")}
    done = cancel.run(command, env, path.parent)
    if done.returncode:
        said = " ".join(done.stderr.split())[:400]
        raise BadInput(f"uv cannot read uv.lock: {said}", "Run `uv lock`.")
    stated.origin = path.name
    root = canonicalize_name(project.table.get("name", ""))
    for entry in re.split(r"\n(?=[^\s#])", done.stdout):
        parents = re.findall(r"#\s+(?:via )?([\w.-]+)", entry)
        for _, line in requirements.numbered(entry):
            name = canonicalize_name(re.split(r"[^\w.-]", line)[0])
            if index := project.source_of(name, [*extras, *groups]).get("index"):
                project.use_index(name, index, stated)
            direct = root in parents or set(parents) <= {"via"}
            only_pins = sonames.is_toolkit_wheel(name) and not direct
            requirements.read_line(line, path.parent, stated, constrains=only_pins, direct=direct)


def read_pylock(path: Path, stated: Stated, extras: Sequence[str], groups: Sequence[str]) -> None:
    try:
        lock = Pylock.from_dict(toml(path, MAX_LOCK_BYTES))
    except PylockValidationError as error:
        raise BadInput(f"{path.name} is not a lock: {error}", "Export it again.") from None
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
        {python for wheel in wheels for python in pythons_of(wheel.filename)} for wheels in built
    )
    common = set.intersection(*each) if built and lock.created_by == "pip" else set()
    if len(common) == 1:
        stated.bound("python", f"=={common.pop()}.*")
    foreign = []
    for package in lock.packages:
        marker = package.marker
        if marker and re.search("extras|dependency_groups", str(marker)):
            if not marker.evaluate({**linux(), **chosen}, context="lock_file"):
                continue
            marker = None
        hashes = [wheel.hashes for wheel in package.wheels or ()]
        hashes += [package.sdist.hashes] if package.sdist else []
        if not marker and _is_for_another_platform(package):
            hashes = []
            foreign.append(package.name)
        stated.add(
            _line(package, marker),
            path.parent,
            direct=package.name not in needed and not facts.of(package.name, "0").compiles,
            hashes=tuple(sorted(file["sha256"] for file in hashes if "sha256" in file)),
        )
    if foreign:
        stated.note(
            f"it lists no file for x86-64 Linux of {', '.join(foreign)}, so the versions are kept"
            " and the hashes are the index's. To keep yours, make the lock on Linux"
        )


def _is_for_another_platform(package: Package) -> bool:
    """pip lists only the files that fit the machine it ran on."""
    if package.sdist or not package.wheels:
        return False
    return not any(pythons_of(wheel.filename) for wheel in package.wheels)


def _line(package: Package, marker: Marker | None) -> str:
    fragment = {"subdirectory": getattr(package.vcs or package.archive, "subdirectory", None)}
    if package.vcs:
        place = f"{package.vcs.type}+{package.vcs.url}@{package.vcs.commit_id}"
    elif package.archive:
        place = package.archive.url or os.path.join(".", package.archive.path or "")
        fragment["sha256"] = package.archive.hashes.get("sha256")
    elif package.directory:
        place = os.path.join(".", package.directory.path, package.directory.subdirectory or "")
    else:
        return (
            package.name
            + f"=={package.version}" * bool(package.version)
            + f" ; {marker}" * bool(marker)
        )
    options = "&".join(f"{key}={value}" for key, value in fragment.items() if value)
    return (
        f"{package.name} @ {place}" + f"#{options}" * bool(options) + f" ; {marker}" * bool(marker)
    )
