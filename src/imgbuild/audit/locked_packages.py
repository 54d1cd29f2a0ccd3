"""A built image against its lock: the user's own steps may have removed or replaced a package."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from imgbuild import frameworks
from imgbuild.lock.lockfile import UNKNOWN_VERSION, Lock
from imgbuild.model import Component, Finding, Requirements
from imgbuild.scan import records
from imgbuild.scan.metadata import Distribution, distributions, linux
from imgbuild.scan.tree import Tree
from imgbuild.support import sets
from imgbuild.verdict.required import required_names

_MOVE_IT = "Take that out of your own steps, and name the version that you want under `packages`."

# The folders that a lock is installed in.
HOME = re.compile(r"/opt/(conda/lib/python|tensorflow).*/site-packages|/opt/tensorflow")


def _installed(tree: Tree) -> list[Distribution]:
    """The packages of the image's own Python, and not of another environment."""
    return [each for each in distributions(tree) if HOME.fullmatch(each.root)]


def _is_version(found: str, locked: str) -> bool:
    return locked == UNKNOWN_VERSION or canonicalize_version(found) == canonicalize_version(locked)


def named(wanted: Requirements, lock: Lock) -> dict[str, str]:
    """The locked Python packages that the row names and needs, with their versions."""
    required = required_names(wanted)
    every = {pin.name: pin.version for pin in lock.pypi}
    every |= {pin.name: pin.version for pin in lock.sources or ()}
    return {name: version for name, version in every.items() if name in required}


def _must_stay(wanted: Requirements, lock: Lock) -> dict[str, str]:
    return named(wanted, lock) | {p.name: p.version for p in lock.pypi if p.layer == "framework"}


def versions(wanted: Requirements, lock: Lock, tree: Tree) -> dict[str, str]:
    """The framework and the named packages, with their versions in the image's own Python."""
    framework = frameworks.ALL[wanted.framework]
    names = {*_must_stay(wanted, lock), framework.wheel_names and framework.known_as}
    return {each.name: each.version for each in _installed(tree) if each.name in names}


def findings(
    wanted: Requirements, lock: Lock, tree: Tree, present: Sequence[Component]
) -> Iterator[Finding]:
    installed = _installed(tree)
    for name, version in _must_stay(wanted, lock).items():
        found = [each.version for each in installed if each.name == name]
        if not found or not all(_is_version(each, version) for each in found):
            yield _changed(name, version, found)
    asked = {spec.split()[0] for spec in wanted.packages.conda} - {*wanted.packages.optional}
    for pin in (pin for pin in lock.conda if pin.layer == "python" and pin.name in asked):
        found = [c.version for c in present if c.kind == "conda" and c.name == pin.name]
        if found != [pin.version]:
            yield _changed(pin.name, pin.version, found)
    yield from _unlocked(wanted, lock, installed)


def _changed(name: str, version: str, found: list[str]) -> Finding:
    subject = name if version == UNKNOWN_VERSION else f"{name} {version}"
    return Finding(
        cause="python-dependency",
        severity="error",
        message=f"{subject} has been {'replaced in' if found else 'removed from'} the image",
        evidence=tuple(f"it has {name} {each}" for each in found),
        fix=_MOVE_IT,
        package=name,
    )


def _unlocked(wanted: Requirements, lock: Lock, installed: list[Distribution]) -> Iterator[Finding]:
    """Report a dependency that a local package has once it is built, and the lock lacks."""
    folders = {pin.name for pin in lock.sources or () if pin.kind == "path" and not pin.file}
    known = {each.name for each in installed} | {*wanted.packages.without, *lock.versions()}
    if wanted.packages.overrides or "-dependencies" in wanted.project.uv_settings:
        return  # an override can take a requirement away
    python = ".".join(lock.versions()["python"].split(".")[:2])
    for each in (each for each in installed if each.name in folders):
        for needed in _requirements(each, python):
            if canonicalize_name(needed.name) not in known:
                message = f"{each.name} needs {needed.name}, which the lock lacks"
                fix = "Run `imgbuild matrix lock --upgrade`."
                yield Finding("lock-stale", "error", message, fix, package=each.name)


def _requirements(distribution: Distribution, python: str) -> Iterator[Requirement]:
    here = {**linux(distribution.platform, python), "extra": ""}
    for text in distribution.requirements:
        with suppress(InvalidRequirement):
            needed = Requirement(text)
            if not needed.marker or needed.marker.evaluate(here):
                yield needed


def with_hashes(lock: Lock, tree: Tree, present: Sequence[Component]) -> Iterator[Component]:
    """The image's packages. Each that is still as it was locked gets the lock's hash."""
    reinstalled = {each.name for each in _installed(tree) if _has_installer(tree, each)}
    hashes = {
        (each.kind, each.name, canonicalize_version(each.version)): each.sha256
        for each in lock.components()
        if not (each.kind == "pypi" and each.name in reinstalled)
    }
    for each in present:
        key = (each.kind, each.name, canonicalize_version(each.version))
        yield replace(each, sha256=hashes.get(key))
    yield from (each for each in lock.components() if each.kind == "npm")


def _has_installer(tree: Tree, distribution: Distribution) -> bool:
    """Our own steps write no INSTALLER file, and pip, uv and conda do."""
    text = tree.files.get(f"{distribution.folder}/RECORD")
    owns = records.parse(text if isinstance(text, str) else "").owns
    return sets.key(f"{distribution.folder.rpartition('/')[2]}/INSTALLER") in sets.unpack(owns)
