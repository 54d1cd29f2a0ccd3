"""`matrix rollback` for one id, with all of its platforms. It needs no engine."""

from dataclasses import replace

from imgbuild.model import RELEASE, Cell, CellResult, now
from imgbuild.release import decide, tags
from imgbuild.release.decide import TagHistory
from imgbuild.spec.expand import Matrix
from imgbuild.workflow.results import result
from imgbuild.workflow.workspace import Workspace


def roll_back(
    matrix: Matrix, workspace: Workspace, cell: Cell, to: str | None, *, dry_run: bool
) -> CellResult:
    registry = tags.registry_of(cell)
    history = tags.history(registry, cell.id)
    decision = decide.roll_back(history, to)
    digest = history.tags[decision.dated]
    sealed = tags.sealed_in(registry, digest, cell.platform)
    # A tag of a release or a commit says which image it is, and stays with it.
    moving = replace(cell, tags=tuple(t for t in cell.tags if RELEASE not in t), commit=None)
    own = moving.own_tags(sealed.version if sealed else "")
    if not dry_run:
        for action in decide.with_own_tags(history, decision, own):
            assert isinstance(action, decide.Point)
            tags.write(registry, action)
        history = tags.history(registry, cell.id, *own.values())
        for each in matrix.platforms_of(cell):
            _note_withdrawal(workspace, each, history, decision.dated)
    image = tags.pushed_image(cell.repository, history, decision.dated, own.values())
    note = f"{'would move' if dry_run else 'moved'} to {decision.dated}"
    assessment, version = (sealed.assessment, sealed.version) if sealed else (None, None)
    found = result(cell, "passed", note, assessment=assessment, resolved=version)
    return replace(found, image=image, is_part=False)


def _note_withdrawal(workspace: Workspace, cell: Cell, history: TagHistory, live: str) -> None:
    if latest := workspace.latest(cell):
        inputs = str(latest.index.digest)[7:19] if latest.index else latest.inputs
        for dated in history.dated(inputs)[:1] if inputs else ():
            withdrawn = dated != live and history.withdrawn(dated)
            workspace.save(replace(latest, withdrawn=withdrawn, finished=now()))
