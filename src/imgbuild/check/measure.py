"""A wheel or conda package to its catalogue entry."""

import tempfile
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from pydantic import TypeAdapter

from imgbuild import frameworks
from imgbuild.binaries.metadata import distributions
from imgbuild.binaries.readers import read_path
from imgbuild.binaries.tree import Tree
from imgbuild.compat import catalogue, sonames
from imgbuild.compat.pythons import pythons_of
from imgbuild.model import Artifact, Library, Versions
from imgbuild.sources import pypi
from imgbuild.sources.download import Remote, download
from imgbuild.support import files

_ARTIFACT = TypeAdapter(Artifact)


def measure(remote: Remote) -> Artifact:
    """Download, read and delete a package, unless the same bytes were measured before."""
    if remote.sha256 and (known := _remembered(remote.sha256)):
        return replace(known, pythons=remote.pythons)
    with tempfile.TemporaryDirectory(dir=files.cache_dir("downloads")) as folder:
        return _measure_file(remote, download(remote, Path(folder)))


def measure_wheel(path: Path) -> Artifact:
    name, version, _, _ = parse_wheel_filename(path.name)
    remote = Remote(
        source="pypi",
        name=name,
        version=str(version),
        file=path.name,
        url="",
        sha256=files.sha256(path),
        pythons=tuple(pythons_of(path.name)),
    )
    known = _remembered(str(remote.sha256))
    return replace(known, pythons=remote.pythons) if known else _measure_file(remote, path)


def _memory(sha256: str) -> Path:
    return files.cache_dir(f"measured-{catalogue.SCHEMA}") / f"{Path(sha256).name}.json"


def _remembered(sha256: str) -> Artifact | None:
    return files.cached(_memory(sha256), _ARTIFACT.validate_json)


def _measure_file(remote: Remote, path: Path) -> Artifact:
    remote = replace(remote, sha256=remote.sha256 or files.sha256(path))
    artifact = entry(remote, read_path(path), path.stat().st_size)
    files.write_all({_memory(artifact.sha256): _ARTIFACT.dump_json(artifact)})
    return artifact


def entry(remote: Remote, tree: Tree, size: int) -> Artifact:
    built_for = Versions(cuda=remote.cuda)
    required = [r for d in distributions(tree) for r in d.requires()]
    needs: set[str] = set()
    for framework, install in frameworks.find_installs(tree):
        built_for = framework.built_for(install)
        required = framework.cuda_requirements(install.distributions)
        needs = set(framework.needs(install)) - {library.name for library in tree.libraries()}
    cuda_only = [r for r in required if sonames.is_cuda_package(r.name)]
    return Artifact(
        source=remote.source,
        name=remote.name,
        version=remote.version,
        file=remote.file,
        sha256=str(remote.sha256),
        size=size,
        pythons=remote.pythons,
        requires=tuple(sorted({str(each) for r in cuda_only for each in _spelled_out(r)})),
        needs=tuple(sorted(needs)),
        built_for=built_for,
        libraries=tuple(
            Library(path=lib.path.lstrip("/"), main=lib.main, other=lib.other, damage=lib.damage)
            for lib in tree.libraries()
            if lib.main or lib.other or lib.damage
        ),
    )


def _spelled_out(requirement: Requirement) -> list[Requirement]:
    """`cuda-toolkit` holds no files: its extras name the wheels that do."""
    if requirement.name != "cuda-toolkit":
        return [requirement]
    matching = [r for r in pypi.releases(requirement.name) if r.version in requirement.specifier]
    with tempfile.TemporaryDirectory() as folder:
        trees = [read_path(download(remote, Path(folder))) for remote in matching[-1:]]
    extras = tuple(requirement.extras)
    return [r for tree in trees for d in distributions(tree) for r in d.requires(extras)]
