"""What runs leave on the engine: a warning before its disk fills, and removing what is unused."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from imgbuild.build import cache
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import choose
from imgbuild.engine import containers
from imgbuild.engine.client import Engine
from imgbuild.errors import Halt, ImgbuildError
from imgbuild.spec.expand import Matrix
from imgbuild.workflow.workspace import Workspace

# Installed size over the download size of the measured packages (the framework, cuBLAS and
# cuDNN), for TensorFlow 2.15.1: 4.8 GB over 1.6 GB. The containerd store also holds each
# layer packed, which adds half.
_GROWTH = 3


def space_warning(matrix: Matrix) -> str | None:
    try:
        engine = Engine()
        free = engine.free_bytes()
    except Halt:
        return None  # the cells will report it
    sizes: dict[str, int] = {}
    for cell in matrix.cells:
        wanted = cell.requirements
        if free is None or wanted.index or wanted.floats or engine.image(cell.tag):
            continue
        with suppress(ImgbuildError):
            finder = Finder(online=False, platform=cell.platform)
            choice = choose(wanted, cell.targets, finder, {})
            if choice.assessment.ok:
                sizes |= {a.sha256: a.size for a in (*choice.build, *choice.cuda.measured)}
    need = sum(sizes.values()) * _GROWTH * (1.5 if engine.has_containerd else 1)
    if free is None or need < free:
        return None
    return (
        f"these images need about {need / 1e9:.1f} GB, and the engine's disk has "
        f"{free / 1e9:.1f} GB free. Free some with `imgbuild prune`, or build fewer with --only."
    )


def stale_images(engine: Engine, workspace: Workspace) -> list[str]:
    """Images that builds in this folder made, and that no tagged image is or descends from."""
    parents = engine.parents()
    kept = set()
    made = set(workspace.made())
    for image, (_, tagged) in parents.items():
        if tagged or image not in made:
            # A sealed image has no parent, but its keys name the builder's image that it came from.
            for each in (image, *(workspace.keys_of(image) if image in made else ())):
                while each and each not in kept:
                    kept.add(each)
                    each = parents.get(each, ("", False))[0]
    return sorted((made & parents.keys()) - kept)


def stale_steps(engine: Engine, workspace: Workspace) -> list[str]:
    """BuildKit's records of the steps that ran for this folder, and that no kept image has."""
    made, present = set(workspace.made()), engine.parents().keys()
    kept = (made & present) - set(stale_images(engine, workspace))
    used = {key for image in kept for key in workspace.keys_of(image)}
    return cache.records_of(engine, made - present - used)


def prune(engine: Engine, workspace: Workspace) -> Iterator[str]:
    """Children first, one at a time, so that the engine removes no parent of its own accord."""
    before = engine.parents().keys() & set(workspace.made())
    cache.sweep(workspace.key, layers_too=True)
    yield from sorted(before - engine.parents().keys())
    left = stale_images(engine, workspace)
    while removed := [image for image in left if engine.remove(image)]:
        yield from removed
        left = [image for image in left if image not in removed]
    yield from cache.drop(engine, stale_steps(engine, workspace))
    made, present = set(workspace.made()), engine.parents().keys()
    used = {key for image in made & present for key in workspace.keys_of(image)}
    for name in made - present - used:
        workspace.forget(name)


@contextmanager
def tidy(workspace: Workspace) -> Iterator[None]:
    """Remove what a killed run left in this folder, and at the end whatever this run leaves."""

    def sweep(label: str, value: str) -> None:
        def attempt() -> None:
            with suppress(ImgbuildError):  # cells report a missing engine, after their check
                containers.sweep(label, value)
                cache.sweep(workspace.key)

        thread = threading.Thread(target=attempt, daemon=True)  # the engine may be frozen
        thread.start()
        thread.join(2)

    sweep(containers.FOLDER_LABEL, workspace.key)
    try:
        yield
    finally:
        sweep(containers.RUN_LABEL, containers.RUN_ID)
