"""`imgbuild prune`."""

from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, DryRun, File, Json, running


def prune(file: File = MATRIX, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Remove the untagged images and cached steps that this matrix's builds left, and no more."""
    from imgbuild.engine.client import Engine
    from imgbuild.workflow import cleanup

    with running(file, None) as run:
        if dry_run:
            images = cleanup.stale_images(Engine(), run.workspace)
            images += cleanup.stale_steps(Engine(), run.workspace)
        else:
            with cleanup.tidy(run.workspace):
                images = list(cleanup.prune(Engine(), run.workspace))
    verb = "would remove" if dry_run else "removed"
    output.finish(as_json, Text(f"{verb} {len(images)} images and build steps\n"), images=images)
