"""The `matrix` commands that need no engine."""

from typing import Annotated

import typer

from imgbuild.cli import output
from imgbuild.cli.options import (
    MATRIX,
    File,
    Jobs,
    Json,
    Only,
    Platforms,
    Release,
    Verbose,
    running,
    selected,
)
from imgbuild.model import AMD64, Assessment, Support
from imgbuild.report import documents, terminal
from imgbuild.spec.expand import Matrix
from imgbuild.workflow.results import make_record
from imgbuild.workflow.workspace import Workspace


def _list_needs(matrix: Matrix) -> dict[str, list[str]]:
    """Return the ids of the cells that each cell builds on."""
    if not (
        cells := [cell for cell in matrix.cells if cell.config.dockerfile and matrix.every[1:]]
    ):
        return {}
    from imgbuild.workflow.prepare.preparer import Preparer

    preparer = Preparer(Workspace(matrix.folder, matrix.every))
    return {c.id: sorted({each.id for each in preparer.find_parents(c).values()}) for c in cells}


def list_cells(
    file: File = MATRIX,
    only: Only = None,
    platforms: Platforms = None,
    release: Release = None,
    as_json: Json = False,
) -> None:
    """List the cells."""
    matrix = selected(file, only, platforms, release)
    unjudged = Support(verdict="unknown", min_driver=None, basis="predicted")
    rows = []
    for cell in matrix.cells:
        wanted, archs = cell.requirements, ", ".join(cell.targets.archs)
        archs = archs or ("cpu" if cell.targets.cpu else "none")
        own = cell.own_tags(wanted.version if not wanted.floats else "{version}").values()
        names = ", ".join([f"{cell.repository}:{cell.id}", *own])
        platform = cell.platform if any(c.platform != AMD64 for c in matrix.every) else ""
        rows.append([cell.id, platform, wanted.framework or "-", wanted.version, archs, names])
    results = (
        make_record(
            c, "passed", assessment=Assessment(archs=dict.fromkeys(c.targets.archs, unjudged))
        )
        for c in matrix.cells
    )
    text = terminal.table(["cell", "platform", "framework", "version", "targets", "tag"], rows)
    needs = _list_needs(matrix) if as_json else {}
    listed = [each | {"needs": needs.get(each["id"], [])} for each in documents.cells(results)]
    output.finish(as_json, text, cells=listed)


def check(
    file: File = MATRIX,
    only: Only = None,
    platforms: Platforms = None,
    as_json: Json = False,
    verbose: Verbose = False,
    jobs: Jobs = 4,
) -> None:
    """Predict which GPUs each cell will support. Needs no engine."""
    from imgbuild.workflow.prepare.preparer import Preparer

    with running(file, only, platforms, writes=False) as run:
        outcome = run.each(Preparer(run.workspace, run.progress).check, jobs)
    output.finish_cells(as_json, outcome)


def lock(
    file: File = MATRIX,
    only: Only = None,
    platforms: Platforms = None,
    as_json: Json = False,
    verbose: Verbose = False,
    jobs: Jobs = 4,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Upgrade every package.")] = False,
) -> None:
    """Resolve Python, CUDA, cuDNN and every package to a lockfile with hashes."""
    from imgbuild.workflow.prepare.preparer import Preparer

    with running(file, only, platforms) as run:
        preparer = Preparer(run.workspace, run.progress)
        outcome = run.each(lambda cell: preparer.lock(cell, upgrade=upgrade), jobs)
    output.finish_cells(as_json, outcome)


def render(
    file: File = MATRIX,
    only: Only = None,
    platforms: Platforms = None,
    as_json: Json = False,
    verbose: Verbose = False,
    jobs: Jobs = 4,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and fail if images/ is out of date.")
    ] = False,
) -> None:
    """Write each cell's Dockerfile and build context to images/, for a plain `docker build`."""
    from imgbuild.workflow.prepare.preparer import Preparer

    with running(file, only, platforms, writes=not check) as run:
        preparer = Preparer(run.workspace, run.progress)
        outcome = run.each(preparer.drift if check else preparer.render, jobs)
    output.finish_cells(as_json, outcome, brief=True)
