"""`imgbuild catalogue`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from imgbuild import frameworks
from imgbuild.cli import output
from imgbuild.cli.options import Json
from imgbuild.model import AMD64
from imgbuild.spec.values import parse_exact_version, parse_platform_name


def add(
    framework: Annotated[str, typer.Argument(help="A framework or a GPU package.")],
    versions: Annotated[list[str], typer.Argument(help="The releases to measure.")],
    to: Annotated[
        Path | None, typer.Option(help="A catalogue folder; by default, your cache.")
    ] = None,
    platform: Annotated[str, typer.Option(help="The wheels' platform.")] = AMD64,
    as_json: Json = False,
) -> None:
    """Measure a GPU package's releases, or a framework's with their cuDNN and cuBLAS."""
    from imgbuild.choose.finder import Finder
    from imgbuild.choose.survey import measure_package, measure_release

    finder = Finder(destination=to, platform=parse_platform_name(platform), announce=output.note)
    name = frameworks.ALIASES.get(framework.lower(), framework.lower())
    measure = measure_release if name in frameworks.ALL else measure_package
    found = [a for version in versions for a in measure(name, parse_exact_version(version), finder)]
    entries = {artifact.file: artifact.sha256 for artifact in found}
    text = Text("".join(f"{digest}  {file}\n" for file, digest in entries.items()))
    output.finish(as_json, text, sha256=entries)


def table() -> None:
    """Print the catalogued releases against GPUs, as Markdown."""
    from imgbuild.choose.survey import survey
    from imgbuild.report.markdown import releases_table

    print(releases_table(survey()), end="")
