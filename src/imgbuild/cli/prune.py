"""`imgbuild prune`."""

from typing import Annotated

import typer
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, DryRun, File, Json, running
from imgbuild.support import cache


def prune(
    file: File = MATRIX,
    dry_run: DryRun = False,
    as_json: Json = False,
    empty: Annotated[
        bool, typer.Option("--cache", help="Also empty imgbuild's cache of wheels and layers.")
    ] = False,
) -> None:
    """Remove the images and BuildKit cache that this matrix's builds left; trim the cache."""
    from imgbuild.workflow import cleanup

    with running(file, None) as run:
        if dry_run:
            images = cleanup.list_unused_images(run.connect(), run.workspace)
        else:
            with cleanup.removing_leftovers(run):
                images = list(cleanup.prune(run.connect(), run.workspace))
        of_builder = cleanup.prune_build_cache(run.connect(), run.workspace, dry_run=dry_run)
    freed, left = cache.trim(0 if empty else cache.limit(), dry_run=dry_run)
    verb = "would remove" if dry_run else "removed"
    text = (
        f"{verb} {len(images)} images, {of_builder / 2**30:.1f} GiB from BuildKit's cache, and "
        f"{freed / 2**30:.1f} GiB from imgbuild's cache, which keeps {left / 2**30:.1f} GiB of at "
        f"most {cache.limit() / 2**30:.1f}\n"
    )
    usage = {"freed": freed, "bytes": left, "limit": cache.limit()}
    output.finish(as_json, Text(text), images=images, cache=usage, build_cache=of_builder)
