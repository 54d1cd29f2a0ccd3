"""What runs leave on the engine: a warning before its disk fills, and removing what is unused."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from imgbuild.build.backend import SCRATCH
from imgbuild.build.steps import LOADED
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import choose
from imgbuild.engine import containers
from imgbuild.engine.client import FREE_SPACE, Engine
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
        is_unknown = cell.is_as_written or wanted.index or wanted.floats
        if free is None or is_unknown or engine.image(cell.tag):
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
        f"{free / 1e9:.1f} GB free. {FREE_SPACE}, or build fewer with --only."
    )


def stale_images(engine: Engine, workspace: Workspace) -> list[str]:
    """Return the images that builds in this folder made, and that no tagged image comes from."""
    parents = engine.parents()
    kept = set()
    made = set(workspace.made())
    for image, (_, tagged) in parents.items():
        if tagged or image not in made:
            for each in (image, *(workspace.built_from(image) if image in made else ())):
                while each and each not in kept:
                    kept.add(each)
                    each = parents.get(each, ("", False))[0]
    return sorted((made & parents.keys()) - kept)


def _remove_names(workspace: Workspace, *repositories: str) -> None:
    """Remove the names that this folder's unfinished images have in these repositories."""
    engine = Engine()
    for repository in repositories:
        for name in engine.names(repository):
            if name.startswith(f"{repository}:{workspace.key}-"):
                engine.remove(name)


def prune(engine: Engine, workspace: Workspace) -> Iterator[str]:
    """Remove the stale images, and yield each. Children go first, so no parent goes unasked."""
    before = engine.parents().keys() & set(workspace.made())
    _remove_names(workspace, SCRATCH, LOADED)
    yield from sorted(before - engine.parents().keys())
    left = stale_images(engine, workspace)
    while removed := [image for image in left if engine.remove(image)]:
        yield from removed
        left = [image for image in left if image not in removed]
    for name in set(workspace.made()) - engine.parents().keys():
        workspace.forget(name)


@contextmanager
def tidy(workspace: Workspace) -> Iterator[None]:
    """Remove what a killed run left in this folder, and at the end whatever this run leaves."""

    def sweep(label: str, value: str) -> None:
        def attempt() -> None:
            with suppress(ImgbuildError):  # cells report a missing engine, after their check
                containers.sweep(label, value)
                _remove_names(workspace, SCRATCH)  # a failed build's layers stay until a prune

        thread = threading.Thread(target=attempt, daemon=True)  # the engine may be frozen
        thread.start()
        thread.join(2)

    sweep(containers.FOLDER_LABEL, workspace.key)
    try:
        yield
    finally:
        sweep(containers.RUN_LABEL, containers.RUN_ID)
