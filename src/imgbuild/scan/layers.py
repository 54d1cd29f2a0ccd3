"""An image's layers, each read by itself and then laid over one another."""

import posixpath
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO, cast

import xxhash

from imgbuild.model import Library
from imgbuild.scan.readers import WHITEOUT, Budget, ForwardStream, add_member, members_of
from imgbuild.scan.tree import Tree, absolute

_BYTECODE_HEADER = 12  # bytes, which end with the time of the source file


@dataclass(frozen=True, kw_only=True)
class Contents:
    """One layer. Its first three fields are as a tree has them."""

    files: dict[str, Library | str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    same: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # of all that is not a folder
    hidden: tuple[str, ...] = ()  # what it hides in the layers beneath
    # For each file, link and folder, a hash of its content, owner and mode, but not of its times.
    hashes: dict[str, str] = field(default_factory=dict)


def read_layer(tar: IO[bytes], budget: Budget | None) -> Contents:
    """Read one layer. A layer that was built on this machine needs no `budget`."""
    tree, stream = Tree("image"), ForwardStream(tar)
    hidden, hashes = list[str](), dict[str, str]()
    with tarfile.TarFile(fileobj=cast(IO[bytes], stream)) as archive:
        for member in members_of(archive):
            if budget:
                budget.spend(member.size)
            path, file_hash = absolute(member.name), _start_hash(member)
            if member.isreg() and path.endswith(".pyc"):
                stream.seek(member.offset_data + min(member.size, _BYTECODE_HEADER))
            stream.on_read = file_hash.update
            hidden += filter(None, [add_member(tree, archive, member)])
            stream.seek(archive.offset)
            stream.on_read = len
            if member.islnk():
                hashes[path] = hashes.get(absolute(member.linkname), member.linkname)
            elif not posixpath.basename(path).startswith(WHITEOUT):
                hashes[path] = file_hash.hexdigest()
    return Contents(
        files=tree.files,
        links=tree.links,
        same=tree.same,
        sizes=tree.sizes,
        hidden=tuple(hidden),
        hashes=hashes,
    )


def _start_hash(member: tarfile.TarInfo) -> xxhash.xxh3_64:
    attributes = sorted(item for item in member.pax_headers.items() if ".xattr." in item[0])
    header = (member.type, member.mode & 0o7777, member.uid, member.gid, member.linkname)
    return xxhash.xxh3_64(ascii((header, member.devmajor, member.devminor, attributes)).encode())


def merge_hashes(layers: Iterable[Contents]) -> dict[str, str]:
    """Return the hash of each file, link and folder that a container of these layers has."""
    merged, folders = dict[str, str](), set[str]()
    for layer in layers:
        emptied = folders.intersection([*layer.hidden, *layer.sizes]) | ({"/"} & {*layer.hidden})
        if prefixes := tuple(f"{folder.rstrip('/')}/" for folder in emptied):
            merged = {path: each for path, each in merged.items() if not path.startswith(prefixes)}
        for path in layer.hidden:
            merged.pop(path, None)
        merged |= layer.hashes
        _add_parents(folders, layer.hashes)
    return merged


def _add_parents(folders: set[str], paths: Iterable[str]) -> None:
    for folder in {path.rpartition("/")[0] for path in paths}:
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]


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
        _add_parents(folders, layer.sizes)
    return tree.drop_caches()
