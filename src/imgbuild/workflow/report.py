"""`matrix report`: each cell's latest run record, checked against today's files."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from imgbuild.build.inputs import source_hash
from imgbuild.errors import BadInput, CellFailed
from imgbuild.model import Cell, RunRecord, now
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.results import hash_row, make_record, mark_stale
from imgbuild.workflow.schedule import Outcome
from imgbuild.workflow.workspace import Workspace, read_record

_STATE = ("cells", "runs", "logs", ".gitignore")


def merge_records(
    workspace: Workspace, cells: Sequence[Cell], others: Sequence[Path]
) -> list[RunRecord]:
    """Return each cell's newest record, from this folder or from other jobs' folders."""
    for folder in others:
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder", "Name a folder that holds run records.")
    # CI unpacks other jobs' state into the checkout, where `copy` would take it for an input.
    other_states = [
        path.parent.parent for folder in others for path in folder.rglob("cells/*.json")
    ]
    if other_states:
        workspace.note_generated(*(state / name for state in other_states for name in _STATE))
    paths = (p for folder in (workspace.state, *others) for p in folder.rglob("cells/*.json"))
    records = sorted(map(read_record, paths), key=lambda record: record.finished or "")
    newest = {record.key: record for record in records}
    # The runner that joined the platforms is the one that knows their index.
    joined = {
        (r.id, digest): r.release_state.index for r in records for digest in r.release_state.joined
    }
    newest = {
        k: r.in_registry(index=joined.get((r.id, r.image.digest or ""))) for k, r in newest.items()
    }
    return [
        _mark_if_stale(workspace, cell, newest[cell.key])
        if cell.key in newest
        else make_record(cell, "skipped", "no run record")
        for cell in cells
    ]


def published_images(
    workspace: Workspace, results: Sequence[RunRecord], others: Sequence[Path]
) -> list[RunRecord]:
    """Return each cell's result, or the image that is live where a rollback has replaced it."""
    paths = (p for folder in (workspace.state, *others) for p in folder.rglob("cells/live/*.json"))
    live = {r.key: r for r in sorted(map(read_record, paths), key=lambda r: r.finished or "")}

    def choose(result: RunRecord) -> RunRecord:
        other = live.get(result.key)
        is_later = other and (other.finished or "") > (result.finished or "")
        return other if other and (is_later or result.release_state.withdrawn) else result

    return list(map(choose, results))


def _mark_if_stale(workspace: Workspace, cell: Cell, record: RunRecord) -> RunRecord:
    # A record of imgbuild 0.1 has no hashes of this kind, so only its targets can be compared.
    if record.targets != cell.targets.archs or record.row not in (None, hash_row(cell)):
        return mark_stale(record, "its row has changed")
    if record.status in ("failed", "error"):
        return record
    if record.release_state.withdrawn:
        return mark_stale(record, "withdrawn by a rollback")
    cell = replace(cell, release=cell.release or record.release, values=(*record.values.items(),))
    try:
        if record.built.source and record.built.source != source_hash(
            cell, Preparer(workspace).files(cell)
        ):
            return mark_stale(record, "its lockfile, its files or imgbuild have changed")
    except CellFailed:
        return mark_stale(record, "its lockfile is not here")
    return record


def save_failures(workspace: Workspace, outcome: Outcome) -> Outcome:
    """Save the cells that did not pass, for reports.

    The others were saved when they were tagged.
    """
    for each in outcome.results:
        if each.status != "passed":
            with suppress(OSError):  # a full disk is already the run's error
                workspace.save(replace(each, finished=now()))
    return outcome
