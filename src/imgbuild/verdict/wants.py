"""The CUDA libraries that a package loads only when it computes. An import works without them."""

from collections.abc import Iterator

from imgbuild.model import Artifact, Library
from imgbuild.reference import facts, sonames
from imgbuild.support.text import numbers
from imgbuild.verdict.needs import Needs, Surroundings, find_linked_cuda
from imgbuild.verdict.per_gpu import Demands


def list_late_libraries(package: Artifact) -> Iterator[str]:
    """Yield the libraries that a package loads late.

    Each has the version that the package links, if it links one.
    """
    linked = {sonames.family(n): n for library in package.libraries for n in library.needed}
    for each in facts.of(package.name, package.version).wants:
        yield each if sonames.version(each) else linked.get(sonames.family(each), each)


def infer_cuda(package: Artifact, needs: Needs) -> str | None:
    return find_linked_cuda(package) or sonames.infer_cuda(needs.cuda) or package.built_for.cuda


def list_absent(
    package: Artifact, needs: Needs, around: Surroundings, demands: Demands
) -> list[str]:
    """Return the late libraries that the image lacks, except those that `needs` has or the row
    leaves out.
    """
    if numbers(infer_cuda(package, needs) or "11") < (11,):
        return []  # the facts are those of its builds for CUDA 11 and later
    known = (*needs.cuda, *(library.name for library in package.libraries))
    settled = {sonames.family(name) for name in known}
    settled |= {f for f in sonames.WHEELS for w in demands.without if sonames.is_wheel_of(w, f)}
    opener = Library(path=package.file)
    return [
        name
        for name in list_late_libraries(package)
        if sonames.family(name) not in settled and around.find(package, opener, name) == "absent"
    ]
