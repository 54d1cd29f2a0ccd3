"""Finding the image that `build` made for a cell's files, and the values that it used.

Neither needs an engine, so a later command can run on any machine and on any day.
"""

from contextlib import suppress
from dataclasses import replace

from imgbuild.build.inputs import source_hash
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.model import Cell, ImageRef
from imgbuild.release import decide, tags
from imgbuild.release.history import TagHistory
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.schedule import Run
from imgbuild.workflow.workspace import Workspace

_MOST_IMAGES = 40  # of a cell's newest, whose labels are read. Docker Hub counts each as a pull.


def hash_files(workspace: Workspace, cell: Cell, values: tuple[tuple[str, str], ...]) -> str:
    cell = replace(cell, values=values)  # a build argument can decide which files are read
    return source_hash(cell, Preparer(workspace).files(cell))


def find_candidate(workspace: Workspace, cell: Cell, history: TagHistory) -> str | None:
    """Return the dated tag of the newest pushed image of this cell's files, release and commit."""
    source, commit = hash_files(workspace, cell, cell.values), dict(cell.values).get("commit")
    for marker in (decide.make_part_tag(cell.key, source), history.inputs_marker(source)):
        digest = history.tags.get(marker)
        sealed = history.sealed(digest) if digest else None
        if sealed and dict(sealed.values).get("commit") == commit:
            return history.naming(digest)
    for dated in reversed(history.in_order(history.dated()[-_MOST_IMAGES:])):
        sealed = history.sealed(history.tags[dated])
        if not sealed or sealed.release != cell.release:
            continue
        is_other_commit = commit and dict(sealed.values).get("commit", commit) != commit
        has_same_values = dict(cell.values).items() <= dict(sealed.values).items()
        theirs = source if has_same_values else hash_files(workspace, cell, sealed.values)
        if sealed.source == theirs and not is_other_commit:
            return dated
    return None


def require_candidate(workspace: Workspace, cell: Cell) -> ImageRef:
    history = tags.read_history(tags.open_registry(cell), cell.key)
    if not (dated := find_candidate(workspace, cell, history)):
        fix = "Run `imgbuild matrix publish --require-gpu` where it was built."
        raise CellFailed("build-failed", f"no image of {cell.id} with these inputs is pushed", fix)
    return tags.describe_pushed_image(cell.repository, history, dated)


def with_stored_values(run: Run) -> Run:
    """Return the run with the values that `build` used in place of today's."""

    def adopt(cell: Cell) -> Cell:
        with suppress(CellFailed, Unavailable):  # the command then says what is wrong
            if cell.stored_names and (values := _find_values(run.workspace, cell)):
                return replace(cell, values=values)
        return cell

    matrix = run.matrix.with_cells(adopt)
    return replace(run, matrix=matrix, workspace=Workspace(matrix.folder, matrix.every))


def _find_values(workspace: Workspace, cell: Cell) -> tuple[tuple[str, str], ...] | None:
    if latest := workspace.latest(cell):
        values = tuple(latest.values.items())
        if latest.built.source == hash_files(workspace, cell, values):
            return values
    if not tags.has_registry(cell.repository):
        return None
    history = tags.read_history(tags.open_registry(cell), cell.key)
    dated = find_candidate(workspace, cell, history)
    sealed = history.sealed(history.tags[dated]) if dated else None
    return sealed.values if sealed else None
