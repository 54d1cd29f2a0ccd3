"""`matrix rollback` for one cell. It needs no engine."""

from dataclasses import replace

from imgbuild.model import Cell, CellResult, now
from imgbuild.release import decide, tags
from imgbuild.spec.expand import Matrix
from imgbuild.workflow.results import result
from imgbuild.workflow.workspace import Workspace


def roll_back(
    matrix: Matrix, workspace: Workspace, cell: Cell, to: str | None, *, dry_run: bool
) -> CellResult:
    registry = tags.registry_of(matrix)
    history = tags.history(registry, cell.id)
    decision = decide.roll_back(history, to)
    if not dry_run:
        for action in decision.actions:
            assert isinstance(action, decide.Point)
            tags.write(registry, action)
        history = tags.history(registry, cell.id)
        latest = workspace.latest(cell)
        for dated in history.dated(latest.inputs)[:1] if latest and latest.inputs else ():
            assert latest
            withdrawn = dated != decision.dated and history.withdrawn(dated)
            workspace.save(replace(latest, withdrawn=withdrawn, finished=now()))
    image = tags.pushed_image(matrix.repository, history, decision.dated)
    sealed = tags.sealed_in(registry, str(image.digest))
    note = f"{'would move' if dry_run else 'moved'} to {decision.dated}"
    assessment, version = (sealed.assessment, sealed.version) if sealed else (None, None)
    return replace(
        result(cell, "passed", note, assessment=assessment, resolved=version), image=image
    )
