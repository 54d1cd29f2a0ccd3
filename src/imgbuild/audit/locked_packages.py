"""Comparing a built image with its lockfile.

The user's own steps may have removed or replaced a package.
"""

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
from imgbuild.verdict.required import list_required_names

_USE_PACKAGES_KEY = (
    "Take that out of your own steps, and name the version that you want under `packages`."
)

# The folders that a lockfile is installed in.
HOME = re.compile(r"/opt/(conda/lib/python|tensorflow).*/site-packages|/opt/tensorflow")


def _list_installed(tree: Tree) -> list[Distribution]:
    """Return the packages of the image's own Python, and not those of another environment."""
    return [each for each in distributions(tree) if HOME.fullmatch(each.root)]


def _is_version(found: str, locked: str) -> bool:
    return locked == UNKNOWN_VERSION or canonicalize_version(found) == canonicalize_version(locked)


def list_named(wanted: Requirements, lock: Lock) -> dict[str, str]:
    """Return the locked Python packages that the row names and needs, with their versions."""
    required = list_required_names(wanted)
    locked = {pin.name: pin.version for pin in lock.pypi}
    locked |= {pin.name: pin.version for pin in lock.sources or ()}
    return {name: version for name, version in locked.items() if name in required}


def _list_essential(wanted: Requirements, lock: Lock) -> dict[str, str]:
    return list_named(wanted, lock) | {
        p.name: p.version for p in lock.pypi if p.layer == "framework"
    }


def installed_versions(wanted: Requirements, lock: Lock, tree: Tree) -> dict[str, str]:
    """Return the versions of the framework and of the named packages in the image's own Python."""
    framework = frameworks.ALL[wanted.framework]
    names = {*_list_essential(wanted, lock), framework.wheel_names and framework.known_as}
    return {each.name: each.version for each in _list_installed(tree) if each.name in names}


def compare_with_lock(
    wanted: Requirements, lock: Lock, tree: Tree, present: Sequence[Component]
) -> Iterator[Finding]:
    """Yield a finding for each package that the row names and that the image no longer has as
    locked.
    """
    installed = _list_installed(tree)
    for name, version in _list_essential(wanted, lock).items():
        versions = [each.version for each in installed if each.name == name]
        if not versions or not all(_is_version(each, version) for each in versions):
            yield _changed_package_finding(name, version, versions)
    conda_names = {spec.split()[0] for spec in wanted.packages.conda} - {*wanted.packages.optional}
    for pin in (pin for pin in lock.conda if pin.layer == "python" and pin.name in conda_names):
        versions = [c.version for c in present if c.kind == "conda" and c.name == pin.name]
        if versions != [pin.version]:
            yield _changed_package_finding(pin.name, pin.version, versions)
    yield from _find_unlocked_dependencies(wanted, lock, installed)


def _changed_package_finding(name: str, version: str, versions: list[str]) -> Finding:
    subject = name if version == UNKNOWN_VERSION else f"{name} {version}"
    return Finding(
        cause="python-dependency",
        severity="error",
        message=f"{subject} has been {'replaced in' if versions else 'removed from'} the image",
        evidence=tuple(f"it has {name} {each}" for each in versions),
        fix=_USE_PACKAGES_KEY,
        package=name,
    )


def _find_unlocked_dependencies(
    wanted: Requirements, lock: Lock, installed: list[Distribution]
) -> Iterator[Finding]:
    """Report a dependency that a local package has once it is built, and the lockfile lacks."""
    folders = {pin.name for pin in lock.sources or () if pin.kind == "path" and not pin.file}
    known = {each.name for each in installed} | {*wanted.packages.without, *lock.versions()}
    if wanted.packages.overrides or "-dependencies" in wanted.project.uv_settings:
        return  # an override can take a requirement away
    python = ".".join(lock.versions()["python"].split(".")[:2])
    for each in (each for each in installed if each.name in folders):
        for needed in _requirements(each, python):
            if canonicalize_name(needed.name) not in known:
                message = f"{each.name} needs {needed.name}, which the lockfile lacks"
                fix = "Run `imgbuild matrix lock --upgrade`."
                yield Finding("lock-stale", "error", message, fix, package=each.name)


def _requirements(distribution: Distribution, python: str) -> Iterator[Requirement]:
    here = {**linux(distribution.platform, python), "extra": ""}
    for text in distribution.requirements:
        with suppress(InvalidRequirement):
            needed = Requirement(text)
            if not needed.marker or needed.marker.evaluate(here):
                yield needed


def add_hashes(lock: Lock, tree: Tree, present: Sequence[Component]) -> Iterator[Component]:
    """Yield the image's packages. Each that is still as it was locked gets the lockfile's hash."""
    reinstalled = {each.name for each in _list_installed(tree) if _has_installer(tree, each)}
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
    """Say whether pip, uv or conda installed a package.

    imgbuild's own steps write no INSTALLER file.
    """
    text = tree.files.get(f"{distribution.folder}/RECORD")
    owns = records.parse(text if isinstance(text, str) else "").owns
    return sets.key(f"{distribution.folder.rpartition('/')[2]}/INSTALLER") in sets.unpack(owns)
