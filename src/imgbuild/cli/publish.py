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
    sign: Annotated[
        str | None, typer.Option(metavar="KEY", help="Sign, and attach the SBOM, with cosign.")
    ] = None,
) -> None:
    """Push each passing image under a dated tag, then move its cell's tag."""
    from imgbuild.workflow.publish import Publisher

    with running(file, only) as run:
        publisher = Publisher(run, base=base, require_gpu=require_gpu, dry_run=dry_run, key=sign)
        outcome = run.each(publisher.publish)
    output.finish_cells(as_json, outcome)


def rollback(
    only: Annotated[list[str], typer.Option(metavar="GLOB", help="The cells to take back.")],
    file: File = MATRIX,
    as_json: Json = False,
    dry_run: DryRun = False,
    to: Annotated[
        str | None, typer.Option(help="A dated tag, or YYYYMMDD. By default, what was live before.")
    ] = None,
) -> None:
    """Move a cell's tag back to an image that was live before. Needs no engine."""
    from imgbuild.workflow.rollback import roll_back

    with running(file, only, writes=False) as run:
        outcome = run.each(lambda c: roll_back(run.matrix, run.workspace, c, to, dry_run=dry_run))
    output.finish_cells(as_json, outcome)
