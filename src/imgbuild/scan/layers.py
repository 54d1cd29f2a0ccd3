"""An image's layers, each read by itself and then laid over one another."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO

from imgbuild.model import Library
from imgbuild.scan.readers import Budget, add_tar
from imgbuild.scan.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Contents:
    """One layer. Its first three fields are as a tree has them."""

    files: dict[str, Library | str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    same: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # of all that is not a folder
    hidden: tuple[str, ...] = ()  # what it hides in the layers beneath


def read_layer(tar: IO[bytes], budget: Budget) -> Contents:
    tree = Tree("image")
    hidden = tuple(add_tar(tree, tar, budget))
    return Contents(
        files=tree.files, links=tree.links, same=tree.same, sizes=tree.sizes, hidden=hidden
    )


def overlay(tree: Tree, layers: Iterable[Contents]) -> Tree:
    folders = set[str]()
    for layer in layers:
        # Most hidden paths are links, which hide at most one file. Only a folder needs a search.
        tree.remove({path for path in layer.hidden if path in folders or path == "/"})
        for path in layer.hidden:
            tree.sizes.pop(path, None)
        for path in (*layer.sizes, *layer.hidden):
            tree.files.pop(path, None)
            tree.links.pop(path, None)
        tree.files |= layer.files
        tree.links |= layer.links
        tree.same |= layer.same
        tree.sizes |= layer.sizes
        for folder in {path.rpartition("/")[0] for path in layer.sizes}:
            while folder and folder not in folders:
                folders.add(folder)
                folder = folder.rpartition("/")[0]
    return tree.drop_caches()
