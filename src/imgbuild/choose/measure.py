"""A wheel or conda package to its catalogue entry."""

import tarfile
import tempfile
import threading
import zipfile
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from imgbuild import catalogue, frameworks
from imgbuild.errors import BadInput, Unavailable
from imgbuild.fetch import pypi, store
from imgbuild.fetch.download import Remote, download
from imgbuild.model import Artifact, Platform, Versions
from imgbuild.reference import sonames
from imgbuild.reference.pythons import list_wheel_pythons
from imgbuild.scan.metadata import distributions
from imgbuild.scan.readers import read_path, undamaged
from imgbuild.scan.tree import Tree
from imgbuild.support import cache, files
from imgbuild.support.cache import Lease
from imgbuild.verdict.entries import list_packages

_measuring: dict[str, threading.Lock] = {}  # so that two cells do not download one file


def measure(remote: Remote) -> Artifact:
    """Download and read a package, unless the same bytes were measured before."""
    with _measuring.setdefault(remote.sha256 or remote.file, threading.Lock()):
        if remote.sha256 and (known := catalogue.remembered(remote.name, remote.sha256)):
            return replace(known, pythons=remote.pythons)
        with Lease() as lease:
            path = store.fetch(remote, lease)
            try:
                return _measure_file(replace(remote, sha256=path.parent.name), path)
            except BadInput as error:
                cache.discard(path.parent)
                fix = "Run again. If it persists, the index has a broken file: pin another release."
                raise Unavailable(error.message, fix) from error


def measure_wheel(path: Path, platform: Platform) -> Artifact:
    name, version, _, _ = parse_wheel_filename(path.name)
    remote = Remote(
        source="pypi",
        name=name,
        version=str(version),
        file=path.name,
        url="",
        sha256=files.sha256(path),
        pythons=tuple(list_wheel_pythons(path.name, platform)),
    )
    known = catalogue.remembered(name, str(remote.sha256))
    return replace(known, pythons=remote.pythons) if known else _measure_file(remote, path)


def _measure_file(remote: Remote, path: Path) -> Artifact:
    is_source = remote.source == "pypi" and path.suffix != ".whl"
    tree = Tree("package") if is_source else read_path(path, path.name)
    artifact = make_artifact(remote, tree, path.stat().st_size)
    if is_source:
        artifact = replace(
            artifact, has_cuda_source=any(n.endswith(".cu") for n in _list_names(path))
        )
    catalogue.remember(artifact)
    return artifact


def _list_names(source: Path) -> list[str]:
    with undamaged(source.name):
        if zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as archive:
                return archive.namelist()
        with tarfile.open(source) as tar:
            return tar.getnames()


def make_artifact(remote: Remote, tree: Tree, size: int) -> Artifact:
    found = next(
        iter(list_packages(tree)), Artifact(source="pypi", name="", version="", whole=True)
    )
    required = [r for d in distributions(tree) for r in d.requires()]
    if found.framework:
        required = frameworks.ALL[found.framework].cuda_requirements(distributions(tree))
    # Only these need their CUDA requirements kept. The lockfile has those of other packages.
    is_base = found.framework or sonames.is_toolkit_wheel(remote.name)
    cuda_only = [r for r in required if is_base and sonames.is_cuda_package(r.name)]
    libraries = tuple(replace(lib, path=lib.path.lstrip("/")) for lib in tree.libraries())
    return replace(
        found,
        source=remote.source,
        name=remote.name,
        version=remote.version,
        file=remote.file,
        sha256=str(remote.sha256),
        size=size,
        pythons=remote.pythons,
        requires=tuple(
            sorted({str(each) for r in cuda_only for each in _expand_toolkit(r, tree.platform)})
        ),
        needs=tuple(sorted(set(found.needs) - {library.name for library in libraries})),
        built_for=found.built_for if found.framework else Versions(cuda=remote.cuda),
        libraries=libraries,
    )


def _expand_toolkit(requirement: Requirement, platform: Platform) -> list[Requirement]:
    """Return the wheels that a requirement stands for.

    `cuda-toolkit` holds no files: its extras name the wheels that do.
    """
    if requirement.name != "cuda-toolkit":
        return [requirement]
    matching = [r for r in pypi.releases(requirement.name) if r.version in requirement.specifier]
    with tempfile.TemporaryDirectory() as folder:
        trees = [read_path(download(remote, Path(folder))) for remote in matching[-1:]]
    listed = (replace(each, platform=platform) for tree in trees for each in distributions(tree))
    return [r for each in listed for r in each.requires(tuple(requirement.extras))]
