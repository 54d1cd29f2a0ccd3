"""What can be wrong with an image or folder as a whole."""

import re
from collections import defaultdict
from collections.abc import Iterator

from imgbuild.model import Finding, Library
from imgbuild.reference import features, sonames
from imgbuild.scan.elf import DRIVER
from imgbuild.scan.loader import Loader
from imgbuild.scan.tree import Tree

# A package may bring one build for each CUDA, in folders such as cu12 and cu13, and choose itself.
_FOLDER_FOR_ONE_CUDA = re.compile(r"/cu(da)?_?v?[0-9]{2}(?=/)")


def check_system(loader: Loader, loaded_drivers: list[Library]) -> Iterator[Finding]:
    yield from _check_driver_copies(loader, loaded_drivers)
    yield from _check_duplicates(loader.tree)


def _check_driver_copies(loader: Loader, loaded: list[Library]) -> Iterator[Finding]:
    """Report copies of the driver in the image.

    The driver must come from the host, and the loader may find a copy first.
    """
    reachable = {
        library.path for library in (*loaded, loader.find(DRIVER)) if library and not library.damage
    }
    for path in sorted(reachable):
        yield Finding(
            cause="driver-library-mismatch",
            severity="error",
            message="a libcuda.so.1 on the loader's path would shadow the host's driver",
            evidence=(path,),
            fix="Remove it, or take its folder off LD_LIBRARY_PATH and /etc/ld.so.conf.d.",
        )
    compat = loader.library(f"/usr/local/cuda/compat/{DRIVER}")
    if compat and compat.path not in reachable:
        yield Finding(
            cause="driver-library-mismatch",
            severity="warning",
            message="the container toolkit may switch to a compat libcuda, which fails on GeForce",
            evidence=(compat.path,),
            fix="Remove /usr/local/cuda/compat, unless every host has data-centre GPUs.",
        )


def _check_duplicates(tree: Tree) -> Iterator[Finding]:
    copies = defaultdict(list)
    for library in tree.libraries():
        name = library.soname or library.name
        # Triton brings a private CUPTI, wheels rename their own copies, and stubs are for linking.
        private = not re.fullmatch(rf"{re.escape(name)}[.0-9]*", library.name) or "-" in name
        is_cuda = sonames.family(name) not in (None, "cupti")
        is_for_linking = "/stubs/" in library.path or library.path.startswith("/opt/nvcc/")
        # cuRAND has kept its name and interface since CUDA 10.1, so either CUDA's wheel will do.
        is_second_curand = "/nvidia/cu13/lib/libcurand." in library.path
        if is_cuda and not (is_for_linking or private or is_second_curand):
            copies[name].append(library.path)
    # The parts of one library, as cuDNN has seven, give one finding.
    groups: dict[tuple[str | None, frozenset[str]], tuple[str, list[str]]] = {}
    for name, paths in sorted(copies.items()):
        # A wheel cannot hold links, so some have one file under several names side by side.
        distinct = {tree.same.get(path, path) for path in paths}
        folders = {_FOLDER_FOR_ONE_CUDA.sub("/cu*", path).rpartition("/")[0] for path in distinct}
        if len(folders) > 1:
            groups.setdefault((sonames.family(name), frozenset(folders)), (name, paths))
    for (family, _), (name, paths) in groups.items():
        yield Finding(
            cause="cudnn-mismatch" if family == "cudnn" else "cuda-library-mismatch",
            severity="warning",
            message=f"{name} is present " + ("twice" if len(paths) == 2 else "many times"),
            evidence=tuple(paths),
            fix="Keep one copy: which copy is loaded depends on search paths and the order of "
            "imports.",
            features=features.find_listed_features(name),
        )
