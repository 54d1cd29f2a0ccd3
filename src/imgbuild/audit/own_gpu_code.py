"""Deciding which of the GPU code that a Dockerfile's own steps added must support the targets."""

import re
from collections.abc import Collection
from dataclasses import replace

from imgbuild.model import Artifact
from imgbuild.reference import facts, sonames
from imgbuild.scan.tree import Tree
from imgbuild.verdict.entries import LOOSE, list_packages, name_loose_file
from imgbuild.verdict.per_gpu import Demands
from imgbuild.verdict.required import requirement

_UNPORTABLE_TAG = re.compile(r"^Tag: \S+-linux_\w+$", re.M)  # which no index accepts


def require_own_gpu_code(tree: Tree, added: Collection[str], demands: Demands) -> Demands:
    """Return the demands, with the GPU code among the `added` paths that is the project's own.

    That is code which was built in the image, belongs to a package that no other depends on, or
    lies outside any package. NVIDIA's libraries are judged with whatever loads them.
    """
    packages, required, loose = list_packages(tree), set(demands.required), set[str]()
    depended_on = {requirement(text).name for package in packages for text in package.depends}
    for package in packages:
        own = [
            lib
            for lib in package.libraries
            if lib.path in added and not sonames.VENDORS.match(lib.name)
        ]
        coded = [lib for lib in own if lib.main and lib.kind != "cubin"]
        if package.name == LOOSE:
            # A toolkit's samples and tools are not the project's.
            coded = [
                lib for lib in coded if not re.match(r"/usr/local/cuda|/opt/nvidia/", lib.path)
            ]
            loose.update(library.path for library in coded)
            required.update(map(name_loose_file, coded))
        elif coded and package.source == "pypi" and not package.framework:
            known = facts.of(package.name, package.version)
            is_chosen = package.name not in depended_on or _was_built_here(tree, package)
            if is_chosen and not (known.is_accelerator or known.often_on_cpu):
                required.add(package.name)
    return replace(
        demands, required=frozenset(required) - demands.optional, own_files=frozenset(loose)
    )


def _was_built_here(tree: Tree, package: Artifact) -> bool:
    return bool(_UNPORTABLE_TAG.search(str(tree.files.get(f"{package.file}/WHEEL", ""))))
