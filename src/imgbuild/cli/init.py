"""`imgbuild init` and `imgbuild schema`."""

import json
import re

from packaging.specifiers import SpecifierSet
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, File, Json
from imgbuild.compat.tables import number
from imgbuild.errors import BadInput
from imgbuild.matrix.schema import MatrixFile
from imgbuild.matrix.starter import Starter
from imgbuild.model import Cell
from imgbuild.support import files
from imgbuild.support.text import agree

_SCHEMA_FILE = "matrix.schema.json"


def _schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | MatrixFile.model_json_schema(), indent=2) + "\n"


def _archs(starter: Starter) -> tuple[list[str], str]:
    """This host's GPUs, or else two common ones that the project's framework can serve."""
    from imgbuild.check.propose import passes, releases
    from imgbuild.diagnose.host import local_gpus

    if own := sorted({gpu.arch for gpu in local_gpus().gpus if gpu.arch}, key=number):
        return own, "this host's GPUs; add all that the image must serve"
    wanted = SpecifierSet(",".join(b.specifier for b in starter.bounds if b.key == "framework"))
    known = releases(starter.framework)
    series = re.findall(r"==([0-9]+\.[0-9]+)", str(wanted))
    near = [each for each in known if each in wanted or any(agree(each, s) for s in series)]
    for archs in (("sm_75", "sm_86"), ("sm_75",), ("sm_70",), ("sm_61",)):
        cells = (Cell(id="", framework=starter.framework, version=v, archs=archs) for v in near)
        if not near or any(map(passes, reversed(list(cells)))):
            break
    return list(archs), "the GPUs that every image must serve; names such as RTX 3090 work too"


def init(file: File = MATRIX, as_json: Json = False) -> None:
    """Write a matrix for the project here, or a starter, and its JSON Schema for editors."""
    if file.exists():
        raise BadInput(f"{file} already exists", "Edit it, or name another file with -f.")
    starter = Starter(file.absolute().parent)
    text = starter.text(_SCHEMA_FILE, *_archs(starter))
    files.write_all({file: text.encode(), file.with_name(_SCHEMA_FILE): _schema().encode()})
    made = f"wrote {file}" + f" for {starter.framework}, from {starter.file}" * bool(starter.file)
    said = Text(f"{made}. Name your GPUs in it, then run `imgbuild matrix build`.\n")
    output.finish(as_json, said, file=str(file))


def schema() -> None:
    """Print the JSON Schema of a matrix."""
    print(_schema(), end="")
