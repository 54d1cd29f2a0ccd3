"""An image in the engine to a tree."""

import tarfile
import threading
from pathlib import Path

from pydantic import TypeAdapter

from imgbuild import __version__
from imgbuild.binaries.readers import Budget, add_tar, undamaged
from imgbuild.binaries.skimmed import read_skimmed
from imgbuild.binaries.tree import WANTED, Tree
from imgbuild.engine.client import ImageInfo
from imgbuild.engine.containers import Containers
from imgbuild.model import Library
from imgbuild.support import files

_FACTS = TypeAdapter(dict[str, Library | str])
_KEPT = 10_000
_SKIM = ["/opt/conda/bin/python", "-IS", "/opt/imgbuild/python/imgbuild_guest/skim.py"]
_PACKED = "/opt/imgbuild/skimmed"
_LIST = r"""set -o pipefail
find / -xdev \( -type f -o -type l \) -printf '%y\t%i %C@ %s\t%l\t%p\n' | grep -aE "^l|$0" """
_updating = threading.Lock()


def read_image(containers: Containers, image: ImageInfo) -> Tree:
    """Any image. Its container is made but never started, so none of its code runs."""
    tree = Tree("image", env=image.env)
    with (
        containers.created(image.id, ["/never-started"]) as container,
        containers.files(container) as stream,
        undamaged(image.id),
    ):
        add_tar(tree, stream, Budget(image.id))
    return tree


def read_built_image(containers: Containers, image: ImageInfo) -> Tree:
    """The same tree for an image of our own, reading only files that were not read before.

    A file keeps its inode and change time for as long as its layer lives in an engine, so these
    identify it across images. This runs the image's `find` and Python, as its build already has.
    """
    listed = containers.run(image.id, ["bash", "-c", _LIST, WANTED.pattern], user="0")
    rows = [line.split("\t") for line in listed.out.splitlines()]
    if listed.status != 0 or len(rows) >= 20_000 or any(len(row) != 4 for row in rows):
        return read_image(containers, image)
    tree = Tree("image", env=image.env)
    keys: dict[str, str] = {}
    first: dict[str, str] = {}
    for kind, identity, target, path in sorted(rows, key=lambda row: row[3]):
        if kind == "l":
            tree.links[path] = target
        elif first.setdefault(identity, path) != path:
            tree.links[path] = first[identity]
        else:
            keys[path] = f"{identity} {path}"

    store = files.cache_dir(
        f"audited-{__version__}"
    ) / f"{containers.engine.info['ID']}.json".replace(":", "")
    known = _load(store)
    unread = [path for path, key in keys.items() if key not in known]
    fresh = _skim(containers, image, unread) if unread else {}
    for path, key in keys.items():
        entry = known[key] if key in known else fresh.get(path)
        if entry is None:
            return read_image(containers, image)
        tree.files[path] = entry
    if unread:
        with _updating:
            ours = {key: tree.files[path] for path, key in keys.items()}
            others = [item for item in _load(store).items() if item[0] not in ours]
            kept = dict(others[-_KEPT:]) | ours
            files.write_all({store: _FACTS.dump_json(kept, exclude_defaults=True)})
    return tree


def _load(store: Path) -> dict[str, Library | str]:
    return files.cached(store, _FACTS.validate_json) or {}


def _skim(containers: Containers, image: ImageInfo, paths: list[str]) -> dict[str, Library | str]:
    """Nothing, if the image's Python cannot do it."""
    with containers.finished(image.id, [*_SKIM, _PACKED, *paths], user="0") as (container, done):
        if done.status != 0:
            return {}
        with (
            containers.files(container, _PACKED) as stream,
            tarfile.open(fileobj=stream, mode="r|") as archive,
        ):
            packed = archive.extractfile(next(iter(archive)))
            return {path: read_skimmed(path, packed) for path in paths if packed}
