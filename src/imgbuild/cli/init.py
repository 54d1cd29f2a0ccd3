"""`imgbuild init` and `imgbuild schema`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import (
    MATRIX,
    Driver,
    File,
    Json,
    connect,
    driver_version,
    platform_names,
    running,
)
from imgbuild.errors import BadInput
from imgbuild.report import documents, terminal
from imgbuild.spec.schema import render_json_schema
from imgbuild.spec.values import parse_gpu_or_cpu, parse_repository_name
from imgbuild.support.text import clean
from imgbuild.workflow.schedule import Outcome


def _check(file: Path) -> Outcome:
    from imgbuild.workflow.prepare.preparer import Preparer

    with running(file, None, writes=False) as run:
        return run.each(Preparer(run.workspace, run.progress).check)


def init(
    file: File = MATRIX,
    arch: Annotated[
        list[str] | None, typer.Option(help="A GPU that the images must support, or cpu.")
    ] = None,
    platforms: Annotated[
        list[str] | None, typer.Option("--platform", help="A platform to build for.")
    ] = None,
    driver: Driver = None,
    repository: Annotated[str, typer.Option(help="The repository to publish to.")] = "imgbuild",
    dockerfile: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="Write a row for this Dockerfile only."),
    ] = None,
    image: Annotated[
        str | None, typer.Option("--from", help="Write a locked row with what this image holds.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a matrix for the project here, or a starter, and its JSON Schema for editors."""
    from imgbuild.spec.starter import Fleet
    from imgbuild.workflow.init import from_image
    from imgbuild.workflow.init.command import write_matrix

    if image and dockerfile:
        raise BadInput("--from reads an image, and no Dockerfile", "Leave --dockerfile out.")
    before = file if image and file == MATRIX and file.exists() else None
    file = file.with_name("matrix.locked.yaml") if before else file
    if file.exists():
        raise BadInput(f"{file} already exists", "Edit it, or name another file with -f.")
    cards = [parse_gpu_or_cpu(name.strip()) for value in arch or () for name in value.split(",")]
    named = tuple(dict.fromkeys(platform_names(platforms)))
    fleet = Fleet(
        archs=tuple(cards), platforms=named, driver=driver_version(driver), is_stated=bool(cards)
    )
    if image:
        written = from_image.write_from_image(
            connect(), file, image, fleet, parse_repository_name(repository), _check
        )
    else:
        written = write_matrix(
            file, fleet, parse_repository_name(repository), dockerfile or (), _check
        )
    outcome, made = written.outcome, f"wrote {file}{written.source}"
    then = "Run" if arch or image else "Name your GPUs in it, then run"
    command = "imgbuild matrix build" + ("" if file == MATRIX else f" -f {file}")
    said = Text("".join(f"{clean(line)}\n" for line in written.notes))
    if outcome.status:
        said += Text(f"{made}, but it does not pass `imgbuild matrix check` yet:\n")
        said += terminal.cells(outcome.results)
    else:
        said += Text(f"{made}. {then} `{command}`.\n")
    content = {"file": str(file), "cells": documents.cells(outcome.results)}
    content["notes"] = list(map(clean, written.notes))
    output.finish(as_json, said, ok=outcome.status == 0, error=outcome.error, **content)


def schema() -> None:
    """Print the JSON Schema of a matrix."""
    print(render_json_schema(), end="")
