"""`imgbuild init` and `imgbuild schema`."""

from pathlib import Path

from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, File, Json, running
from imgbuild.errors import BadInput
from imgbuild.report import documents, terminal
from imgbuild.spec.schema import json_schema
from imgbuild.workflow.schedule import Outcome


def _check(file: Path) -> Outcome:
    from imgbuild.workflow.prepare import Preparer

    with running(file, None, writes=False) as run:
        return run.each(Preparer(run.workspace, run.progress).check)


def init(file: File = MATRIX, as_json: Json = False) -> None:
    """Write a matrix for the project here, or a starter, and its JSON Schema for editors."""
    from imgbuild.workflow.init import write

    if file.exists():
        raise BadInput(f"{file} already exists", "Edit it, or name another file with -f.")
    row, outcome = write(file, _check)
    made = f"wrote {file} for {row.framework}, from {row.file}" if row.file else f"wrote {file}"
    said = Text(f"{made}. Name your GPUs in it, then run `imgbuild matrix build`.\n")
    if outcome.status:
        said = Text(f"{made}, but it does not pass `imgbuild matrix check` yet:\n")
        said += terminal.cells(outcome.results)
    cells = [documents.cell(result) for result in outcome.results]
    is_ok = outcome.status == 0
    output.finish(as_json, said, ok=is_ok, error=outcome.error, file=str(file), cells=cells)


def schema() -> None:
    """Print the JSON Schema of a matrix."""
    print(json_schema(), end="")
