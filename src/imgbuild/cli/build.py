"""The `matrix` commands that make and test images."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from imgbuild.cli import output
from imgbuild.cli.options import (
    MATRIX,
    Base,
    Device,
    File,
    Jobs,
    Json,
    Network,
    Only,
    Platforms,
    Release,
    Verbose,
    running,
)
from imgbuild.errors import BadInput
from imgbuild.spec import own_tags, run_values


def build(
    file: File = MATRIX,
    only: Only = None,
    platforms: Platforms = None,
    release: Release = None,
    as_json: Json = False,
    verbose: Verbose = False,
    base: Base = None,
    network: Network = None,
    device: Device = "auto",
    jobs: Jobs = 2,
    builder: Annotated[
        Literal["auto", "buildkit", "classic"],
        typer.Option(
            envvar="IMGBUILD_BUILDER", help="The builder. auto uses BuildKit if buildx works."
        ),
    ] = "auto",
    locked: Annotated[
        bool, typer.Option("--locked", help="Fail if a lockfile is missing or out of date.")
    ] = False,
    upgrade: Annotated[
        bool,
        typer.Option("--upgrade", help="Upgrade every package, and hold back upgrades that fail."),
    ] = False,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Run every build step again.")
    ] = False,
    pull: Annotated[
        bool, typer.Option("--pull", help="Pull the base image even if the engine has it.")
    ] = False,
    skip_published: Annotated[
        bool,
        typer.Option(
            "--skip-published", help="Skip a cell whose image is already in the registry."
        ),
    ] = False,
    baked: Annotated[
        bool,
        typer.Option("--baked", help="Use the images that were built from `matrix bake`'s file."),
    ] = False,
) -> None:
    """Check, lock, build, audit, seal, test and tag each cell."""
    from imgbuild.workflow.build.cell_builds import Options
    from imgbuild.workflow.build.command import Builder
    from imgbuild.workflow.cleanup import estimate_space_warning, removing_leftovers
    from imgbuild.workflow.report import save_failures

    if upgrade and (locked or baked):
        raise BadInput("--upgrade changes the lockfile", "Leave --locked and --baked out.")
    options = Options(
        base=base,
        network=network,
        builder=builder,
        device=device,
        locked=locked,
        upgrade=upgrade,
        use_cache=not no_cache,
        pull=pull,
        skip_published=skip_published,
        adopt=baked,
    )
    with running(file, only, platforms, release) as run, removing_leftovers(run):
        if warning := estimate_space_warning(run):
            output.note(f"warning: {warning}")
        for cell in run.matrix.cells:  # so that a value which is missing stops the run at once
            own_tags.check([run_values.add_values(cell)], {cell.id: "x"})
        cells = Builder(run, options)
        outcome = save_failures(run.workspace, run.each(cells.run, jobs, cells.list_parents()))
    output.finish_cells(as_json, outcome)


def bake(
    file: File = MATRIX,
    only: Only = None,
    platforms: Platforms = None,
    release: Release = None,
    as_json: Json = False,
    verbose: Verbose = False,
    base: Base = None,
    network: Network = None,
    out: Annotated[Path, typer.Option("-o", "--out", help="The file to write.")] = Path(
        "docker-bake.json"
    ),
) -> None:
    """Render the cells and write a `docker buildx bake` file for them."""
    from imgbuild.workflow.build.bake import Baker

    with running(file, only, platforms, release) as run:
        baker = Baker(run, out, base, network)
        outcome = run.each(baker.add)
        if baker.targets:
            baker.write()
        if any(target.get("network") == "host" for target in baker.targets.values()):
            output.note("the steps use the host's network, so give buildx --allow=network.host")
    output.finish_cells(as_json, outcome)


def build_settings(
    index: Annotated[
        list[str] | None, typer.Option(help="A row's package index, with its credentials.")
    ] = None,
) -> None:
    """Print this host's index, proxy and certificate settings, as one value for another builder."""
    from imgbuild.model import Indexes
    from imgbuild.render.host import pack_settings
    from imgbuild.spec.project.indexes import make_remote_index

    print(pack_settings(Indexes(searched=tuple(map(make_remote_index, index or ())))))
