"""Comparing the libraries that a GPU package lists with the files that are really there."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator

from imgbuild.model import Finding, Library
from imgbuild.reference import features, sonames
from imgbuild.scan import patterns, records
from imgbuild.scan.loader import Loader
from imgbuild.scan.metadata import distributions
from imgbuild.scan.tree import Tree
from imgbuild.support.text import some_of


def check_listed_files(
    loader: Loader, sites: Collection[str], packages: Collection[str], reported: Collection[str]
) -> Iterator[Finding]:
    """Yield a finding for each GPU package whose libraries are missing or damaged.

    These are NVIDIA's wheels in the `sites`, the other `packages` there, and the CUDA libraries of
    the conda environments that hold the `sites`. Files named in `reported` have a finding already.
    """
    for name, paths in _list_files(loader.tree, sites, packages):
        lost: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for path in paths:
            is_known = posixpath.basename(path) in reported or features.explain_unused(path)
            if not is_known and (problem := _find_problem(loader, path)):
                lost[features.list_features_needing(path)].append(f"{path} {problem}")
        if lost:
            yield _report_lost_files(name, lost)


def _list_files(
    tree: Tree, sites: Collection[str], packages: Collection[str]
) -> Iterator[tuple[str, list[str]]]:
    for each in (each for each in distributions(tree) if each.root in sites):
        text = tree.files.get(f"{each.folder}/RECORD")
        listed = records.parse(text if isinstance(text, str) else "").libraries
        paths = [posixpath.normpath(f"{each.root}/{path}") for path in listed]
        if each.name in packages:
            yield each.name, paths
        elif sonames.is_toolkit_wheel(each.name):  # stack_checks.py looks for XLA's compilers
            yield each.name, list(filter(patterns.LIBRARY.search, paths))
    for path, text in tree.texts(r"/conda-meta/[^/]+-[^/]+-[^/]+\.json$"):
        prefix, _, file = path.rpartition("/conda-meta/")
        if any(site.startswith(f"{prefix}/lib") for site in sites):
            paths = [f"{prefix}/{each}" for each in records.parse(text).libraries]
            versioned = (each for each in paths if ".so." in each or "/libtorch" in each)
            yield file.rsplit("-", 2)[0], list(filter(features.find_listed_features, versioned))


def _find_problem(loader: Loader, path: str) -> str | None:
    tree, name = loader.tree, posixpath.basename(path)
    if (entry := tree.get(path)) is None:  # the loader may find NVIDIA's libraries elsewhere
        moved = loader.find(name) if sonames.VENDORS.match(name) else None
        return None if moved and not moved.damage else "is missing"
    if tree.sizes.get(tree.resolve(path)) == 0 and tree.resolve(path) not in tree.same:
        return "is empty"
    return f"is damaged: {entry.damage}" if isinstance(entry, Library) and entry.damage else None


def _report_lost_files(package: str, lost: dict[tuple[str, ...], list[str]]) -> Finding:
    lines = [line for group in lost.values() for line in group]
    names = [posixpath.basename(line.partition(" is ")[0]) for line in lines]
    causes = {
        "libcudnn": "cudnn-mismatch",
        "ptxas": "ptxas-missing",
        "libdevice": "libdevice-missing",
    }
    cause = next(
        (causes[key] for key in causes if names[0].startswith(key)), "cuda-library-mismatch"
    )
    return Finding(
        cause=cause,
        severity="error",
        message=f"{package} has lost {some_of(names, 3)}",
        evidence=tuple(lines[:5]),
        fix=f"Take out the step that removes or changes it, or install {package} again.",
        package=package,
        features=tuple(dict.fromkeys(name for group in lost for name in group)),
    )
