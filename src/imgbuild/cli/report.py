"""`imgbuild matrix report`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, File, Json, Only, selected
from imgbuild.report import documents, terminal
from imgbuild.support import files
from imgbuild.workflow import outputs
from imgbuild.workflow.workspace import Workspace


def report(
    file: File = MATRIX,
    only: Only = None,
    as_json: Json = False,
    out: Annotated[
        Path | None, typer.Option("-o", "--out", help="By default, .imgbuild/report.")
    ] = None,
    records: Annotated[
        list[Path] | None, typer.Option(help="A folder with other jobs' records, at any depth.")
    ] = None,
) -> None:
    """Write the latest results as Markdown, JUnit, HTML and an SBOM for each image."""
    from imgbuild.report import html, junit, markdown, sbom
    from imgbuild.workflow.records import merged

    matrix = selected(file, only)
    workspace = Workspace(matrix.folder, matrix.cells)
    results = merged(workspace, matrix.cells, records or [])
    texts = {
        "summary.md": markdown.markdown(results),
        "junit.xml": junit.junit(results),
        "index.html": html.html(results),
    }
    for result in results:
        if result.image.id or result.image.digest:
            texts[f"{result.id}.cdx.json"] = sbom.sbom(result)
    paths = {
        (out or workspace.state / "report") / name: text.encode() for name, text in texts.items()
    }
    if out:
        outputs.check_replaceable(paths, "--out")
        workspace.note_generated(*paths)
    files.write_all(paths)
    text = terminal.cells(results) + Text("\n" + "".join(f"wrote {path}\n" for path in paths))
    output.finish(
        as_json, text, cells=list(map(documents.cell, results)), files=list(map(str, paths))
    )
