"""What runs leave on the engine: warning before its disk fills, and removing what is unused."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from imgbuild.build.backend import SCRATCH
from imgbuild.build.steps import LOADED
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import choose
from imgbuild.engine import build_cache, containers
from imgbuild.engine.client import FREE_SPACE, Engine
from imgbuild.errors import Halt, ImgbuildError
from imgbuild.workflow.schedule import Run
from imgbuild.workflow.workspace import Workspace

# Installed size over the download size of the measured packages (the framework, cuBLAS and
# cuDNN), for TensorFlow 2.15.1: 4.8 GB over 1.6 GB. The containerd store also holds each
# layer packed, which adds half.
_GROWTH = 3


def estimate_space_warning(run: Run) -> str | None:
    try:
        engine = run.connect()
        free = engine.free_bytes()
    except Halt:
        return None  # the cells will report it
    sizes: dict[str, int] = {}
    for cell in run.matrix.cells:
        wanted = cell.requirements
        is_unknown = not cell.has_lockfile or wanted.index or wanted.floats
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


def list_unused_images(engine: Engine, workspace: Workspace) -> list[str]:
    """Return the images that builds in this folder made, and that no tagged image comes from."""
    parents = engine.list_parents()
    kept = set()
    made = set(workspace.list_images())
    for image, (_, tagged) in parents.items():
        if tagged or image not in made:
            for each in (image, *(workspace.built_from(image) if image in made else ())):
                while each and each not in kept:
                    kept.add(each)
                    each = parents.get(each, ("", False))[0]
    return sorted((made & parents.keys()) - kept)


def _remove_temporary_tags(engine: Engine, workspace: Workspace, *repositories: str) -> None:
    """Remove the names that this folder's unfinished images have in these repositories."""
    for repository in repositories:
        for name in engine.list_tags(repository):
            if name.startswith(f"{repository}:{workspace.key}-"):
                engine.remove(name)


def prune(engine: Engine, workspace: Workspace) -> Iterator[str]:
    """Remove the stale images, and yield each. Children go first, so no parent goes unasked."""
    before = engine.list_parents().keys() & set(workspace.list_images())
    _remove_temporary_tags(engine, workspace, SCRATCH, LOADED)
    yield from sorted(before - engine.list_parents().keys())
    left = list_unused_images(engine, workspace)
    while removed := [image for image in left if engine.remove(image)]:
        yield from removed
        left = [image for image in left if image not in removed]
    for name in set(workspace.list_images()) - engine.list_parents().keys():
        workspace.forget(name)


@contextmanager
def removing_leftovers(run: Run) -> Iterator[None]:
    """Remove what a killed run left in this folder, and at the end whatever this run leaves."""

    def sweep(label: str, value: str) -> None:
        def attempt() -> None:
            with suppress(ImgbuildError):  # cells report a missing engine, after their check
                engine = run.connect()
                containers.remove_containers(engine, label, value)
                # A failed build's layers stay until a prune.
                _remove_temporary_tags(engine, run.workspace, SCRATCH)

        thread = threading.Thread(target=attempt, daemon=True)  # the engine may be frozen
        thread.start()
        thread.join(2)

    sweep(containers.FOLDER_LABEL, run.workspace.key)
    try:
        yield
    finally:
        sweep(containers.RUN_LABEL, containers.RUN_ID)


def prune_build_cache(engine: Engine, workspace: Workspace, *, dry_run: bool) -> int:
    """Remove what this folder's builds have left in BuildKit's cache. Return its size in bytes."""
    records = build_cache.list_records(engine, workspace.list_build_steps())
    if dry_run:
        return sum(records.values())
    freed = build_cache.remove_records(engine, list(records))
    shutil.rmtree(workspace.state / "build-steps", ignore_errors=True)
    return freed
