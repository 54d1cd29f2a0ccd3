"""Pushing a dated tag, and moving a cell's tag to one."""

from collections.abc import Callable

from imgbuild.engine import transfer
from imgbuild.engine.client import Engine
from imgbuild.engine.registry import TRIES, Registry
from imgbuild.errors import BadInput, Halt, Unavailable
from imgbuild.publish import tags
from imgbuild.support.text import did_you_mean


def push(
    engine: Engine,
    registry: Registry,
    repository: str,
    image: str,
    tag: str,
    say: Callable[[str], object],
) -> None:
    """Push an image by its ID, and have the registry confirm its digest."""
    engine.tag(image, repository, tag)
    try:
        for attempt in range(1, TRIES + 1):
            say(f"pushing {tag}" + f", try {attempt} of {TRIES}" * (attempt > 1))
            try:
                digest = transfer.push(engine, repository, tag, say)
                break
            except Unavailable as error:
                if attempt == TRIES or isinstance(error, Halt | transfer.Final):
                    raise
    finally:
        # Dated tags would keep every night's image on this machine.
        if (local := engine.image(image)) and len(local.tags) > 1:
            engine.remove(f"{repository}:{tag}")
    if registry.digest(tag) != digest:
        fix = "Check the registry, then run again. No tag was moved."
        raise Unavailable(f"the registry does not confirm {digest} for {tag}", fix)


def move(registry: Registry, tag: str, to: str) -> None:
    manifest = registry.manifest(to)
    if not manifest:
        raise Unavailable(f"{registry.name}:{to} has gone", "Run again.")
    registry.point(tag, manifest)


def roll_back(registry: Registry, cell_id: str, to: str | None, *, dry_run: bool) -> str:
    """Move a cell's tag to a dated one: `to`, or else the one before the present one."""
    present = registry.tags()
    history = sorted(tags.dated_among(present, cell_id), key=lambda tag: _created(registry, tag))
    current = registry.digest(cell_id)
    leaving = [tag for tag in history if registry.digest(tag) == current]
    if to:
        choices = [tag for tag in history if to in (tag, tag.split("-")[-2])]
    else:
        earlier = history[: history.index(leaving[0])] if leaving else []
        choices = [tag for tag in earlier if tag + tags.WITHDRAWN not in present]
    if not choices:
        problem = f"{cell_id} has no dated tag {to or 'before its present one'}"
        raise BadInput(problem, did_you_mean(to or "", history) if history else "Publish it first.")
    if not dry_run:
        # First, so that tonight's unchanged inputs cannot undo this.
        for tag in leaving:
            if history.index(tag) > history.index(choices[-1]):
                move(registry, tag + tags.WITHDRAWN, tag)
        move(registry, cell_id, choices[-1])
    return choices[-1]


def _created(registry: Registry, tag: str) -> str:
    """Tags of one day are told apart by when their images were sealed."""
    manifest = registry.image_manifest(tag)
    labels = (manifest and registry.config(manifest).get("Labels")) or {}
    return tag.split("-")[-2] + str(labels.get("org.opencontainers.image.created", ""))
