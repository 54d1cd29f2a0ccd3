"""What several commands must know to find a cell's image in a registry."""

from dataclasses import replace

from imgbuild.build.bases import Bases
from imgbuild.build.inputs import BuildInputs, inputs_of
from imgbuild.engine.client import Engine
from imgbuild.errors import CellFailed
from imgbuild.model import Cell, CellResult, TestRun
from imgbuild.release import tags
from imgbuild.release.history import TagHistory
from imgbuild.workflow.prepare import Preparer
from imgbuild.workflow.results import of_image
from imgbuild.workflow.workspace import Workspace


def current_inputs(
    engine: Engine, workspace: Workspace, cell: Cell, base: str | None
) -> BuildInputs:
    """Return the cell's inputs as they are now, with the base that it was last built on."""
    latest = workspace.latest(cell)
    context = Preparer(workspace).files(cell)
    return inputs_of(
        Bases(), engine, cell, context, base or (latest.built.base if latest else None)
    )


def as_pushed(
    cell: Cell, recipe: str | None, history: TagHistory, dated: str, base: str | None, note: str
) -> CellResult:
    """The result for an image that this machine has no record of, from the registry alone."""
    registry, image = tags.registry_of(cell), tags.pushed_image(cell.repository, history, dated)
    sealed = tags.whole_manifest(registry, str(image.digest))
    if not sealed or recipe not in (None, sealed.recipe):
        fix = "Delete that tag, or change the row so that its inputs differ."
        raise CellFailed("unknown-build", f"imgbuild did not seal {image.tags[0]}", fix)
    found = of_image(cell, sealed, image, base, TestRun())
    withdrawn = len(image.tags) == 1 and history.withdrawn(dated)
    size = tags.pull_bytes(registry, str(image.digest))
    found = found.in_registry(withdrawn=withdrawn, pull_bytes=size)
    return replace(found, status="skipped", note=note)
