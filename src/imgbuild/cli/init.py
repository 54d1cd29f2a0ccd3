"""`imgbuild init` and `imgbuild schema`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, Driver, File, Json, driver_version, platform_names, running
from imgbuild.errors import BadInput
from imgbuild.report import documents, terminal
from imgbuild.spec.schema import json_schema
from imgbuild.spec.values import gpu_or_cpu, repository_name
from imgbuild.workflow.schedule import Outcome


def _check(file: Path) -> Outcome:
    from imgbuild.workflow.prepare import Preparer

    with running(file, None, writes=False) as run:
        return run.each(Preparer(run.workspace, run.progress).check)


def init(
    file: File = MATRIX,
    arch: Annotated[list[str] | None, typer.Option(help="A GPU to serve, or cpu.")] = None,
    platforms: Annotated[
        list[str] | None, typer.Option("--platform", help="One to build for.")
    ] = None,
    driver: Driver = None,
    repository: Annotated[str, typer.Option(help="Where to publish.")] = "imgbuild",
    as_json: Json = False,
) -> None:
    """Write a matrix for the project here, or a starter, and its JSON Schema for editors."""
    from imgbuild.spec.starter import Fleet
    from imgbuild.workflow.init import write

    if file.exists():
        raise BadInput(f"{file} already exists", "Edit it, or name another file with -f.")
    cards = (gpu_or_cpu(name.strip()) for value in arch or () for name in value.split(","))
    named = tuple(dict.fromkeys(platform_names(platforms)))
    fleet = Fleet(archs=tuple(cards), platforms=named, driver=driver_version(driver))
    row, outcome = write(file, fleet, repository_name(repository), _check)
    made = f"wrote {file} for {row.framework}, from {row.file}" if row.file else f"wrote {file}"
    then = "Run" if arch else "Name your GPUs in it, then run"
    said = Text(f"{made}. {then} `imgbuild matrix build`.\n")
    if outcome.status:
        said = Text(f"{made}, but it does not pass `imgbuild matrix check` yet:\n")
        said += terminal.cells(outcome.results)
    diff = row.adopted.diff if row.adopted else ""
    if diff:
        said += Text(
            f"\nBefore you build, make this change. Nothing of yours was edited.\n\n{diff}"
        )
    elif not row.adopted and (row.folder / "Dockerfile").is_file():
        said += Text("Its Dockerfile starts from an unknown image. To keep it, set `dockerfile`.\n")
    cells = documents.cells(outcome.results)
    is_ok = outcome.status == 0
    output.finish(
        as_json, said, ok=is_ok, error=outcome.error, file=str(file), cells=cells, diff=diff
    )


def schema() -> None:
    """Print the JSON Schema of a matrix."""
    print(json_schema(), end="")
