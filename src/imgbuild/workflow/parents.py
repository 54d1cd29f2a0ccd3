"""Getting the images of the cells that a cell builds on into the engine."""

from collections.abc import Mapping

from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.errors import CellFailed
from imgbuild.model import Cell, RunRecord
from imgbuild.release import tags
from imgbuild.render.context import Files, Parent
from imgbuild.workflow.candidates import find_candidate
from imgbuild.workflow.workspace import Workspace


def fetch_parents(
    engine: Engine, workspace: Workspace, cell: Cell, files: Files, built: Mapping[str, RunRecord]
) -> dict[str, EngineImage]:
    """Return each parent's sealed image. `built` has the cells that this run has built."""
    return {
        name: _fetch(engine, workspace, cell, parent, built.get(parent.cell.key))
        for name, parent in files.parents.items()
    }


def _fetch(
    engine: Engine, workspace: Workspace, child: Cell, parent: Parent, record: RunRecord | None
) -> EngineImage:
    cell, digest = parent.cell, record.image.digest if record else None
    latest = record or workspace.latest(cell)
    is_current = latest and latest.status == "passed" and latest.built.source == parent.source
    if latest and is_current and (image := engine.image(str(latest.image.id), cell.platform)):
        return image
    if not digest and tags.has_registry(cell.repository):
        history = tags.read_history(tags.open_registry(cell), cell.key)
        dated = find_candidate(workspace, cell, history)
        digest = history.tags[dated] if dated else None
    if not digest:
        message = f"{child.id} builds on {cell.id}, which has no image for its current inputs"
        fix = f"Add `--only {cell.id}`, or build and publish {cell.id} first."
        raise CellFailed("build-failed", message, fix)
    name = f"{cell.repository}@{digest}"
    return transfer.inspect_and_repair(engine, name, cell.platform) or transfer.pull(
        engine, name, cell.platform
    )
