"""`matrix rollback` for one id, with all of its platforms. It needs no engine."""

from dataclasses import replace
from functools import partial

from imgbuild.model import Cell, CellResult, now
from imgbuild.release import backward, mirror, tags
from imgbuild.release.history import Point, TagHistory
from imgbuild.spec.expand import Matrix
from imgbuild.spec.own_tags import KEPT_TAG
from imgbuild.workflow.results import result
from imgbuild.workflow.workspace import Workspace


def roll_back(
    matrix: Matrix, workspace: Workspace, cell: Cell, to: str | None, *, dry_run: bool
) -> CellResult:
    registry = tags.registry_of(cell)
    history = tags.history(registry, cell.id)
    decision = backward.roll_back(history, to, partial(tags.moving_tags, cell))
    sealed = tags.sealed_in(registry, history.tags[decision.dated], cell.platform)
    moves = [action for action in decision.actions if isinstance(action, Point)]
    elsewhere = [
        f"the tag {move.tag} goes back to {history.naming(move.digest)}"
        for move in moves
        if not KEPT_TAG.search(move.tag) and move.digest != history.tags[decision.dated]
    ]
    moving = tags.moving_tags(cell, history.tags[decision.dated])
    own = [*moving.tags.values(), *moving.nightly.values()]
    if not dry_run:
        for move in moves:
            tags.write(registry, move)
        history = tags.history(registry, cell.id, *(move.tag for move in moves))
        for each in matrix.platforms_of(cell):
            _note_withdrawal(workspace, each, history, decision.dated)
        moved = (move.tag for move in moves if not KEPT_TAG.search(move.tag))
        mirror.update(cell, [*moved, *own, cell.id])
    image = tags.pushed_image(cell.repository, history, decision.dated, own)
    note = f"{'would move' if dry_run else 'moved'} to {decision.dated}"
    assessment, version = (sealed.assessment, sealed.version) if sealed else (None, None)
    found = result(cell, "passed", note, assessment=assessment, resolved=version, changes=elsewhere)
    return replace(found, image=image, is_part=False)


def _note_withdrawal(workspace: Workspace, cell: Cell, history: TagHistory, live: str) -> None:
    if latest := workspace.latest(cell):
        inputs = (
            str(latest.published.index.digest)[7:19]
            if latest.published.index
            else latest.built.inputs
        )
        for dated in history.dated(inputs)[:1] if inputs else ():
            withdrawn = dated != live and history.withdrawn(dated)
            workspace.save(replace(latest.in_registry(withdrawn=withdrawn), finished=now()))
