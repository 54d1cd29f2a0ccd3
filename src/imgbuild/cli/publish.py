"""The `matrix` commands that change a registry."""

from typing import Annotated

import typer

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, Base, DryRun, File, Json, Only, running


def publish(
    file: File = MATRIX,
    only: Only = None,
    as_json: Json = False,
    base: Base = None,
    dry_run: DryRun = False,
    require_gpu: Annotated[
        bool, typer.Option("--require-gpu", help="Move a tag only after a GPU test.")
    ] = False,
) -> None:
    """Push each passing image under a dated tag, then move its cell's tag."""
    from imgbuild.pipeline.release import Releaser
    from imgbuild.publish.tags import registry_of

    with running(file, only) as run:
        registry_of(run.matrix)
        releaser = Releaser(run.matrix, run.workspace, base, run.progress)
        outcome = run.each(
            lambda cell: releaser.publish(cell, require_gpu=require_gpu, dry_run=dry_run)
        )
    output.finish_cells(as_json, outcome)


def rollback(
    only: Annotated[list[str], typer.Option(metavar="GLOB", help="The cells to take back.")],
    file: File = MATRIX,
    as_json: Json = False,
    dry_run: DryRun = False,
    to: Annotated[
        str | None, typer.Option(help="A dated tag, or YYYYMMDD. By default, the one before.")
    ] = None,
) -> None:
    """Move a cell's tag back to an earlier dated one. Needs no engine."""
    from imgbuild.pipeline.release import Releaser

    with running(file, only, writes=False) as run:
        releaser = Releaser(run.matrix, run.workspace, None, run.progress)
        outcome = run.each(lambda cell: releaser.roll_back(cell, to, dry_run=dry_run))
    output.finish_cells(as_json, outcome)
