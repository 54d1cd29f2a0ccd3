"""A file tree to its packages. A measured wheel and an audited image both come here."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from imgbuild import frameworks
from imgbuild.frameworks.base import Framework, Install
from imgbuild.model import Artifact, Library
from imgbuild.reference import sonames
from imgbuild.scan import records
from imgbuild.scan.metadata import Distribution, distributions
from imgbuild.scan.tree import Tree
from imgbuild.support import sets
from imgbuild.verdict.parts import strip_arch

LOOSE = "(loose files)"


def _record(tree: Tree, path: str) -> records.Record:
    text = tree.files.get(path)
    return records.parse(text if isinstance(text, str) else "")


def _describe_distribution(tree: Tree, distribution: Distribution) -> Artifact:
    record = _record(tree, f"{distribution.folder}/RECORD")
    required = distribution.requires()
    return Artifact(
        source="pypi",
        name=distribution.name,
        version=distribution.version,
        file=distribution.folder,
        whole=True,
        modules=record.modules,
        claims=record.claims,
        depends=tuple(sorted({str(r) for r in required if not sonames.is_cuda_package(r.name)})),
        extras=tuple(sorted({(extra, str(r)) for extra, r in distribution.added_by_extras()})),
    )


def describe_framework(framework: Framework, install: Install) -> Artifact:
    parts = [_describe_distribution(install.tree, each) for each in install.distributions]
    parts = [p for p in parts if p.name != framework.cpu_wheel] or parts
    return Artifact(
        source="pypi" if parts else "files",
        name=parts[0].name if len(parts) == 1 else framework.name,
        version=parts[0].version if parts else "",
        framework=framework.name,
        whole=True,
        modules=tuple(
            module for module in framework.modules if parts and module in parts[0].modules
        ),
        claims=parts[0].claims if len(parts) == 1 else (),
        depends=tuple(each for part in parts for each in part.depends),
        extras=tuple(each for part in parts for each in part.extras),
        needs=tuple(framework.needs(install)),
        built_for=framework.built_for(install),
        libraries=tuple(install.libraries),
    )


def _list_owners(tree: Tree, python: Sequence[Distribution]) -> Iterator[tuple[Artifact, str, str]]:
    """Yield each package, the folder that its paths start at, and its paths. Python's come last."""
    for path, text in tree.texts(r"/conda-meta/[^/]+-[^/]+-[^/]+\.json$"):
        prefix, _, file = path.rpartition("/conda-meta/")
        name, version, _ = file.rsplit("-", 2)
        entry = Artifact(source="conda", name=name, version=version, file=path, whole=True)
        yield entry, prefix, records.parse(text).owns
    for each in python:
        yield (
            _describe_distribution(tree, each),
            each.root,
            _record(tree, f"{each.folder}/RECORD").owns,
        )


def list_packages(tree: Tree) -> list[Artifact]:
    """Return a tree's packages, frameworks first.

    The ELF files that no package lists form one more package.
    """
    installs = frameworks.find_installs(tree)
    taken = {library.path for _, install in installs for library in install.libraries}
    claimed = [
        each
        for framework, install in installs
        for each in install.distributions
        if each.name != framework.cpu_wheel or len(install.distributions) == 1
    ]
    python = [each for each in distributions(tree) if each not in claimed]
    packages = []
    owner: dict[tuple[str, int], int] = {}
    for number, (entry, root, owns) in enumerate(_list_owners(tree, python)):
        packages.append(entry)
        owner |= {(root, key): number for key in sets.unpack(owns)}
    # Where each root's files lie. In imgbuild's images its folder `nvidia` is a link.
    places = {(f"{root}/", root, "") for root, _ in owner}
    linked = {(tree.resolve(f"{root}/nvidia") + "/", root, "nvidia/") for _, root, _ in places}

    def owners(path: str, among: set[tuple[str, str, str]]) -> list[int]:
        keys = ((r, sets.key(s + path[len(p) :])) for p, r, s in among if path.startswith(p))
        return [owner[key] for key in keys if key in owner]

    loose = 0 if tree.kind == "package" and len(packages) == 1 else len(packages)
    packages.append(Artifact(source="files", name=LOOSE, version="", whole=True))
    held: dict[int, list[Library]] = defaultdict(list)
    for library in tree.libraries():
        if library.path not in taken:
            found_in = owners(library.path, places) or owners(library.path, linked)
            held[max(found_in, default=loose)].append(library)
    found = [replace(entry, libraries=tuple(held[n])) for n, entry in enumerate(packages)]
    return [describe_framework(*each) for each in installs] + [
        entry for entry in found if entry.libraries or entry.source == "pypi"
    ]


def name_loose_file(library: Library) -> str:
    """Return what `optional` calls a file of no package.

    Its builds for other GPUs share the name.
    """
    return canonicalize_name(strip_arch(library).rpartition("/")[2].partition(".")[0]).strip("-")


def split_loose_files(packages: list[Artifact], paths: Collection[str]) -> list[Artifact]:
    """Make a package of each of these files that no package owns, so that each is judged alone."""
    named: dict[str, list[Library]] = defaultdict(list)
    kept = []
    for package in packages:
        own = [lib for lib in package.libraries if package.name == LOOSE and lib.path in paths]
        for library in own:
            named[name_loose_file(library)].append(library)
        rest = tuple(library for library in package.libraries if library not in own)
        kept.append(replace(package, libraries=rest) if own else package)
    return kept + [
        Artifact(source="files", name=name, version="", whole=True, libraries=tuple(libraries))
        for name, libraries in named.items()
    ]
