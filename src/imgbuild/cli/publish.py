"""The `matrix` commands that change a registry."""

from typing import Annotated

import typer

from imgbuild.cli import output
from imgbuild.cli.options import (
    MATRIX,
    Base,
    DryRun,
    File,
    Json,
    Only,
    Platforms,
    Release,
    running,
    selected,
)
from imgbuild.errors import BadInput


def publish(
    file: File = MATRIX,
    only: Only = None,
    platforms: Platforms = None,
    release: Release = None,
    as_json: Json = False,
    base: Base = None,
    dry_run: DryRun = False,
    require_gpu: Annotated[
        bool, typer.Option("--require-gpu", help="Move a tag only after a GPU test.")
    ] = False,
    dated_only: Annotated[
        bool, typer.Option("--dated-only", help="Push under dated tags, and move no other tag.")
    ] = False,
    sign: Annotated[
        str | None, typer.Option(metavar="KEY", help="Sign, and attach the SBOM, with cosign.")
    ] = None,
) -> None:
    """Push each passing image under a dated tag, then move its cell's tags."""
    from imgbuild.workflow.publish import command as releasing
    from imgbuild.workflow.publish.publisher import Options

    options = Options(
        base=base, require_gpu=require_gpu, dry_run=dry_run, key=sign, dated_only=dated_only
    )
    with running(file, only, platforms, release) as run:
        outcome = releasing.publish(run, options)
    output.finish_cells(as_json, outcome, brief=True)


def rollback(
    only: Annotated[list[str], typer.Option(metavar="GLOB", help="The cells to roll back.")],
    file: File = MATRIX,
    as_json: Json = False,
    dry_run: DryRun = False,
    to: Annotated[
        str | None,
        typer.Option(help="A release, a dated tag or YYYYMMDD. By default, the previous image."),
    ] = None,
    release: Annotated[
        str | None, typer.Option(help="Withdraw this release, even if it is not the latest.")
    ] = None,
) -> None:
    """Withdraw an image, and move its tags back to the images before it. Needs no engine."""
    from imgbuild.workflow.publish.rollback import Options, roll_back

    if to and release:
        raise BadInput("--release withdraws a release, and --to goes to one", "Give only one.")
    with running(file, only, writes=False) as run:
        outcome = roll_back(run, Options(to=to, release=release, dry_run=dry_run))
    output.finish_cells(as_json, outcome, brief=True)


def status(
    file: File = MATRIX,
    only: Only = None,
    as_json: Json = False,
    every: Annotated[
        bool, typer.Option("--all", help="List old tags too. Docker Hub counts each as a pull.")
    ] = False,
) -> None:
    """Show what each tag names, what waits, and what was withdrawn. Reads only the registry."""
    from imgbuild.release.status import read_status
    from imgbuild.report.status import describe_status

    cells = [
        read_status(cell, every=every) for cell in selected(file, only).one_for_each_id().cells
    ]
    output.finish(as_json, describe_status(cells), cells=cells)
