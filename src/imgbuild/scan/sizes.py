"""Where a tree's bytes are, by package."""

import re
from collections import Counter
from collections.abc import Iterator

from imgbuild.model import Size
from imgbuild.scan import records
from imgbuild.scan.metadata import distributions
from imgbuild.scan.tree import Tree
from imgbuild.support import sets

# For the files that no package's record names.
_PLACES = {
    "/opt/conda/": "(Python and conda packages)",
    "/opt/compiler/": "(gcc)",
    "/opt/nvcc/": "(nvcc)",
    "/opt/cuda/": "(CUDA toolkit)",
    "/opt/imgbuild/": "(imgbuild)",
    "/usr/local/cuda": "(CUDA toolkit)",
    "/(usr/(?!local/|src/)|lib|bin/|sbin/|etc/|var/)": "(system packages)",
}


def _records(tree: Tree) -> Iterator[tuple[str, str, object]]:
    """Yield each package's name, the folder that its paths start at, and its record."""
    for path, text in tree.texts(r"/conda-meta/[^/]+-[^/]+-[^/]+\.json$"):
        root, _, file = path.rpartition("/conda-meta/")
        yield file.rsplit("-", 2)[0], root, text
    for each in distributions(tree):
        yield each.name, each.root, tree.files.get(f"{each.folder}/RECORD")


def _place(path: str) -> str:
    known = (name for pattern, name in _PLACES.items() if re.match(pattern, path))
    top = re.match("(/(?:opt|home|root|usr/local|usr/src)(?=/.*/))?/[^/]*", path)
    return next(known, f"({top[0] if top else path})")


def measure_packages(tree: Tree) -> list[Size]:
    """Return each package's uncompressed size, largest first.

    Where packages share a folder, each has its own libraries.
    """
    files: dict[str, dict[int, str]] = {}
    homes: dict[str, dict[int, str]] = {}
    for name, root, text in _records(tree):
        record = records.parse(text if isinstance(text, str) else "")
        files.setdefault(f"{root}/", {}).update(dict.fromkeys(sets.unpack(record.owns), name))
        homes.setdefault(f"{root}/", {}).update(dict.fromkeys(sets.unpack(record.homes), name))
    roots, total = sorted(files, key=len, reverse=True), Counter[str]()
    for path, size in tree.sizes.items():
        inside = ((root, path[len(root) :]) for root in roots if path.startswith(root))
        owners = (
            files[root].get(sets.key(rest)) or homes[root].get(sets.key(records.home_of(rest)))
            for root, rest in inside
        )
        owner = next(filter(None, owners), None)
        total[owner or (_place(path) if tree.kind == "image" else "(other files)")] += size
    return [Size(name, count) for name, count in total.most_common() if count]
