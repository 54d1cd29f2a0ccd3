"""`imgbuild init` and `imgbuild schema`."""

import json

from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import MATRIX, File, Json
from imgbuild.errors import BadInput
from imgbuild.matrix.schema import MatrixFile
from imgbuild.support import files

_SCHEMA_FILE = "matrix.schema.json"
_STARTER = f"""\
# yaml-language-server: $schema={_SCHEMA_FILE}
schema: 1
repository: imgbuild        # to publish: registry.example.com/team/ml

defaults:
  archs: [sm_75, RTX 3090]  # the GPUs that every image must serve

images:
  - framework: torch        # or tensorflow, jax, onnxruntime, tfjs-node, libtensorflow, cuda
    version: latest         # the newest that serves `archs`; or 2.7.*, 2.6.0, or a list
    # packages: [pandas]
"""


def _schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | MatrixFile.model_json_schema(), indent=2) + "\n"


def init(file: File = MATRIX, as_json: Json = False) -> None:
    """Write a starter matrix, and its JSON Schema for editors."""
    if file.exists():
        raise BadInput(f"{file} already exists", "Edit it, or name another file with -f.")
    files.write_all({file: _STARTER.encode(), file.with_name(_SCHEMA_FILE): _schema().encode()})
    text = Text(f"wrote {file}. Name your GPUs in it, then run `imgbuild matrix build`.\n")
    output.finish(as_json, text, file=str(file))


def schema() -> None:
    """Print the JSON Schema of a matrix."""
    print(_schema(), end="")
