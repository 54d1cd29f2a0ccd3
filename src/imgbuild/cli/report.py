"""`imgbuild matrix report`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, File, Json, Only, Platforms, Release, selected
from imgbuild.report import documents, terminal
from imgbuild.support import files
from imgbuild.workflow import generated_files
from imgbuild.workflow.workspace import Workspace


def report(
    file: File = MATRIX,
    only: Only = None,
    platforms: Platforms = None,
    release: Release = None,
    as_json: Json = False,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", help="The folder to write to. By default, .imgbuild/report."),
    ] = None,
    records: Annotated[
        list[Path] | None, typer.Option(help="A folder with other jobs' run records, at any depth.")
    ] = None,
) -> None:
    """Write the latest results as Markdown, JUnit, HTML, a table of tags, and SBOMs."""
    from imgbuild.report import html, junit, markdown, sbom
    from imgbuild.report.tags_page import render_tags_page
    from imgbuild.workflow.report import merge_records, published_images

    matrix = selected(file, only, platforms, release)
    workspace = Workspace(matrix.folder, matrix.every)
    results = merge_records(workspace, matrix.cells, records or [])
    texts = {
        "summary.md": markdown.markdown(results),
        "junit.xml": junit.junit(results),
        "index.html": html.html(results),
        "tags.md": render_tags_page(published_images(workspace, results, records or [])),
    }
    for result in results:
        if result.image.id or result.image.digest:
            texts[f"{result.key}.cdx.json"] = sbom.sbom(result)
    paths = {
        (out or workspace.state / "report") / name: text.encode() for name, text in texts.items()
    }
    if out:
        generated_files.check_replaceable(paths, "--out")
        workspace.note_generated(*paths)
    files.write_all(paths)
    text = terminal.cells(results) + Text("\n" + "".join(f"wrote {path}\n" for path in paths))
    output.finish(as_json, text, cells=documents.cells(results), files=list(map(str, paths)))
