"""An image in the engine to a tree."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from pydantic import TypeAdapter

from imgbuild import __version__
from imgbuild.engine.client import EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.model import Library
from imgbuild.scan import patterns
from imgbuild.scan.readers import Budget, add_tar, undamaged
from imgbuild.scan.skimmed import read_skimmed
from imgbuild.scan.tree import Tree
from imgbuild.support import files

_FACTS = TypeAdapter(dict[str, Library | str | None])
_KEPT = 6_000
_AT_ONCE = 4_000  # paths in one command
_SKIM = ["/opt/conda/bin/python", "-IS", "/opt/imgbuild/python/imgbuild_guest/skim.py"]
PATTERNS = {
    "named": patterns.NAMED.pattern,
    "source": patterns.SOURCE.pattern,
    "whole": patterns.PTXAS.pattern,  # its version is in its text
    "cuda_name": patterns.CUDA_NAME.decode(),
    "framework": patterns.FRAMEWORK_SYMBOL.decode(),
    "glibc": patterns.GLIBC_VERSION.decode(),
    "symbols": b" ".join(patterns.SYMBOLS).decode(),
    "constants": b" ".join(patterns.CONSTANTS).decode(),
}
_PACKED = "/opt/imgbuild/skimmed"
_updating = threading.Lock()


class _CannotSkim(Exception):
    pass


def _empty(image: EngineImage) -> Tree:
    return Tree("image", env=image.env, stated_platform=image.platform)


def read_image(containers: Containers, image: EngineImage) -> Tree:
    """Read any image. Its container is made but never started, so none of its code runs."""
    tree = _empty(image)
    with (
        containers.created(image.id, ["/never-started"], platform=image.platform) as container,
        containers.files(container) as stream,
        undamaged(image.id),
    ):
        add_tar(tree, stream, Budget(image.id))
    return tree.drop_caches()


def read_built_image(containers: Containers, image: EngineImage) -> Tree:
    """The same tree for an image of our own, reading only files that were not read before.

    A file keeps its inode and change time for as long as its layer lives in an engine, so these
    identify it across images. This runs the image's Python, as its build already has.
    """
    try:
        return _skimmed(containers, image).drop_caches()
    except _CannotSkim:
        return read_image(containers, image)


def _skimmed(containers: Containers, image: EngineImage) -> Tree:
    with _skim(containers, image, []) as listed:
        rows = sorted(json.load(listed))
    tree = _empty(image)
    tree.links = {path: target for path, identity, target in rows if not identity}
    first = {identity: path for path, identity, _ in reversed(rows) if identity}
    keys = {path: f"{identity} {path}" for identity, path in first.items()}

    store = files.cache_dir(f"audited-{__version__}") / f"{containers.engine.identity}.json"
    known = files.cached(store, _FACTS.validate_json) or {}
    unread = [path for path, key in keys.items() if key not in known]
    for start in range(0, len(unread), _AT_ONCE):
        paths = unread[start : start + _AT_ONCE]
        with _skim(containers, image, paths) as packed:
            known |= {keys[path]: read_skimmed(path, packed) for path in paths}
    for path, identity, _ in rows:
        if path in keys:
            tree.add(path, known[keys[path]])
        elif identity:
            tree.add_copy(path, first[identity])
    if unread:
        with _updating:
            ours = {key: known[key] for key in keys.values()}
            stored = files.cached(store, _FACTS.validate_json) or {}
            others = [item for item in stored.items() if item[0] not in ours]
            kept = dict(others[-_KEPT:]) | ours
            files.write_all({store: _FACTS.dump_json(kept, exclude_defaults=True)})
    return tree


@contextmanager
def _skim(containers: Containers, image: EngineImage, paths: list[str]) -> Iterator[IO[bytes]]:
    if not all(path.isprintable() for path in paths):
        raise _CannotSkim
    command = [*_SKIM, json.dumps(PATTERNS), _PACKED, *paths]
    with containers.finished(image.id, command, user="0") as (container, done):
        if done.status != 0:
            raise _CannotSkim
        with containers.file(container, _PACKED) as packed:
            if not packed:
                raise _CannotSkim
            yield packed
