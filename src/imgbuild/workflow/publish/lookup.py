"""Finding a cell's image in a registry, as several commands must."""

from collections.abc import Sequence
from dataclasses import replace

from imgbuild.build.bases import Bases
from imgbuild.build.inputs import BuildInputs, collect_inputs
from imgbuild.engine.client import Engine
from imgbuild.errors import CellFailed
from imgbuild.model import Built, Cell, RunRecord, TestRun, now
from imgbuild.release import decide, forward, tags
from imgbuild.release.forward import OwnTags
from imgbuild.release.history import TagHistory
from imgbuild.workflow.parents import fetch_parents
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.results import make_image_record
from imgbuild.workflow.workspace import Workspace


def current_inputs(
    engine: Engine, workspace: Workspace, cell: Cell, base: str | None
) -> BuildInputs:
    """Return the cell's inputs as they are now, with the base that it was last built on."""
    latest, files = workspace.latest(cell), Preparer(workspace).files(cell)
    parents = fetch_parents(engine, workspace, cell, files, {})
    base = base or (latest.built.base if latest else None)
    return collect_inputs(Bases(), engine, cell, files, base, parents)


def describe_pushed_image(
    cell: Cell, history: TagHistory, dated: str, known: Built, note: str
) -> RunRecord:
    """Return the result for an image that this machine has no record of, from the registry alone.

    `known` has today's inputs. They replace the image's own, since other inputs can give one image.
    """
    registry, image = (
        tags.open_registry(cell),
        tags.describe_pushed_image(cell.repository, history, dated),
    )
    if not (sealed := tags.read_whole_manifest(registry, str(image.digest), cell.platform)):
        fix = "Delete that tag, or change the row so that its inputs differ."
        raise CellFailed("unknown-build", f"imgbuild did not seal {image.tags[0]}", fix)
    own = tags.find_own_tags(cell, str(image.digest)) if history.id == cell.id else OwnTags()
    image = tags.describe_pushed_image(
        cell.repository, history, dated, [*own.tags.values(), *own.nightly.values()]
    )
    result = make_image_record(cell, sealed, image, known.base, TestRun())
    built = replace(
        result.built, source=known.source or sealed.source, recipe=known.recipe or sealed.recipe
    )
    size = tags.pull_bytes(registry, str(image.digest))
    result = result.in_registry(withdrawn=history.is_barred(dated), pull_bytes=size)
    return replace(result, status="skipped", note=note, built=built)


def find_published_release(cell: Cell, history: TagHistory, source: str) -> str | None:
    """Return the dated tag of the cell's release, if that is out and was built from these files."""
    if not cell.release:
        return None
    if cell.is_part:
        return history.naming(history.tags.get(decide.make_part_tag(cell.key, source)))
    digest = forward.find_release(history, cell.release_tags, cell.release)
    sealed = history.sealed(digest) if (digest := digest or history.tags.get(cell.id)) else None
    return history.naming(digest) if sealed and sealed.source == source else None


def add_index(cell: Cell, part: RunRecord) -> RunRecord:
    """Add the index to one platform's result, if `<id>` or the release's tag names one with it."""
    registry = tags.open_registry(cell)
    history = tags.read_history(registry, cell.id)
    released = cell.release and forward.find_release(history, cell.release_tags, cell.release)
    digest = released or history.tags.get(cell.id)
    index, dated = registry.manifest(digest) if digest else None, history.naming(digest)
    joined = tuple(entry["digest"] for entry in (index.data if index else {}).get("manifests", ()))
    if not dated or part.image.digest not in joined:
        return part
    own = tags.find_own_tags(cell, history.tags[dated])
    names = [*own.tags.values(), *own.nightly.values()]
    named = tags.describe_pushed_image(cell.repository, history, dated, names)
    return part.in_registry(index=named, joined=joined, withdrawn=history.is_barred(dated))


def save_live_image(workspace: Workspace, cells: Sequence[Cell], history: TagHistory) -> None:
    """Record the image that `<id>` names, so that a report can list its tags. It needs no files."""
    digest = history.tags.get(history.id)
    if not digest or not (dated := history.naming(digest)) or history.is_withdrawn(digest):
        return
    for cell in cells:
        registry, cell = tags.open_registry(cell), replace(cell, release=history.release_of(digest))
        if sealed := tags.read_label_manifest(registry, digest, cell.platform):
            cell = replace(cell, values=tuple(sealed.values.items()))
            own = tags.find_own_tags(cell, digest)
            names = [*own.tags.values(), *own.nightly.values()]
            image = tags.describe_pushed_image(cell.repository, history, dated, names)
            live = replace(make_image_record(cell, sealed, image, None, TestRun()), finished=now())
            size = tags.pull_bytes(registry, digest, cell.platform)
            workspace.save_live(live.in_registry(pull_bytes=size))
