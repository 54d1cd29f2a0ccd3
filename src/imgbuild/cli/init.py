"""`imgbuild init` and `imgbuild schema`."""

import json
import re
from pathlib import Path

from packaging.specifiers import SpecifierSet
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, File, Json, running
from imgbuild.compat.tables import number
from imgbuild.errors import BadInput, Interrupted
from imgbuild.matrix.schema import MatrixFile
from imgbuild.matrix.starter import Starter
from imgbuild.model import Cell
from imgbuild.packages.problems import row_fix
from imgbuild.pipeline.schedule import Outcome
from imgbuild.report import terminal
from imgbuild.support import files
from imgbuild.support.text import agree

_SCHEMA_FILE = "matrix.schema.json"
_ARCHS = "the GPUs that every image must serve; names such as RTX 3090 work too"


def _schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | MatrixFile.model_json_schema(), indent=2) + "\n"


def _archs(starter: Starter) -> tuple[list[str], bool]:
    """This host's GPUs, or else two common ones that the project's framework can serve."""
    from imgbuild.check.propose import passes, releases
    from imgbuild.diagnose.host import local_gpus

    if own := sorted({gpu.arch for gpu in local_gpus().gpus if gpu.arch}, key=number):
        return own, True
    wanted = SpecifierSet(",".join(b.specifier for b in starter.bounds if b.key == "framework"))
    known = releases(starter.framework)
    series = re.findall(r"==([0-9]+\.[0-9]+)", str(wanted))
    near = [each for each in known if each in wanted or any(agree(each, s) for s in series)]
    for archs in (("sm_75", "sm_86"), ("sm_75",), ("sm_70",), ("sm_61",)):
        cells = (Cell(id="", framework=starter.framework, version=v, archs=archs) for v in near)
        if not near or any(map(passes, reversed(list(cells)))):
            break
    return list(archs), False


def _check(file: Path) -> Outcome:
    from imgbuild.pipeline.prepare import Preparer

    with running(file, None, writes=False) as run:
        return run.each(Preparer(run.workspace, run.progress).check)


def _write(file: Path, starter: Starter) -> Outcome:
    """A project's matrix is checked, and given what its packages turn out to need."""
    archs, is_own = _archs(starter)
    why = "this host's GPUs; add all that the image must serve" if is_own else _ARCHS
    added: dict[str, list[str]] = {}
    written, outcome = "", Outcome([])
    while (text := starter.text(_SCHEMA_FILE, archs, why, added)) != written:
        written = text
        files.write_all({file: text.encode(), file.with_name(_SCHEMA_FILE): _schema().encode()})
        outcome = _check(file) if starter.file else Outcome([])
        errors = [f for cell in outcome.results for f in cell.findings if f.severity == "error"]
        for key, values in filter(None, map(row_fix, errors)):
            added[key] = sorted({*added.get(key, ()), *values})
        if not is_own:
            archs = [arch for arch in archs if all(f.arch != arch for f in errors)] or archs
    return outcome


def init(file: File = MATRIX, as_json: Json = False) -> None:
    """Write a matrix for the project here, or a starter, and its JSON Schema for editors."""
    if file.exists():
        raise BadInput(f"{file} already exists", "Edit it, or name another file with -f.")
    starter = Starter(file.absolute().parent)
    outcome = _write(file, starter)
    made = f"wrote {file}" + f" for {starter.framework}, from {starter.file}" * bool(starter.file)
    said = Text(f"{made}. Name your GPUs in it, then run `imgbuild matrix build`.\n")
    if outcome.status:
        said = Text(f"{made}, but it does not pass `imgbuild matrix check` yet:\n")
        said += terminal.cells(outcome.results)
    stopped = outcome.error if isinstance(outcome.error, Interrupted) else None
    output.finish(as_json, said, error=stopped, file=str(file))


def schema() -> None:
    """Print the JSON Schema of a matrix."""
    print(_schema(), end="")
