"""`imgbuild diff`."""

from typing import Annotated

import typer
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import Json, connect
from imgbuild.report import summary
from imgbuild.spec.values import parse_platform_name
from imgbuild.support.text import clean


def diff(
    old: Annotated[str, typer.Argument(help="An image, in the engine or in a registry.")],
    new: Annotated[str, typer.Argument(help="The image to compare it with.")],
    platform: Annotated[
        str | None, typer.Option(help="The platform to compare, if the images have several.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say how two images differ: packages, verdicts, oldest drivers, and bytes to pull."""
    from imgbuild.release.diff import compare, describe

    first = describe(connect, old, parse_platform_name(platform) if platform else None, output.note)
    found = compare(
        first, describe(connect, new, first.image.platform if platform else None, output.note)
    )
    text = Text("".join(f"{clean(line)}\n" for line in summary.changes(found)))
    output.finish(as_json, text, **vars(found))
