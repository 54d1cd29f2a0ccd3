"""Write docs/reference/commands.md from the CLI, and matrix.md from the schema and keys.yaml."""

import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main
import yaml

from imgbuild.cli.main import app
from imgbuild.spec.schema import MatrixFile, Row

FOLDER = Path(__file__).parents[1] / "docs/reference"
GENERATED = (
    "<!-- `make docs` writes this page. Edit its sources, which scripts/reference.py names. -->"
)
MATRIX = """# Matrix keys

A matrix lists images. Each item of `images` is a *row*, and a list in a row's `version`, `cuda`, `cudnn` or `python` multiplies it into several *cells*.

```yaml
repository: registry.example.com/team/ml
defaults:
  archs: [T4, RTX 4090]
images:
  - {framework: tensorflow, version: [2.12.0, 2.15.1]}
  - {framework: torch, version: 2.6.0, name: trainer, packages: [pandas]}
```

A cell's id uses only what the file states: `<name or framework>-<version>[-cuda<X>][-cudnn<Y>][-py<Z>]`. Its tag is `<repository>:<id>`.
Identical cells are merged, and different cells with one id are an error.

Values are read as you type them, so `2.10` is not `2.1`. Anchors and `<<` work. Relative paths start at the matrix's folder.
`imgbuild schema` prints a JSON Schema for editors, and `init` writes that schema beside the matrix."""


def describe_keys(model: Any, details: dict[str, list[str]]) -> Iterator[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if differing := fields.keys() ^ details.keys():
        raise SystemExit(f"keys.yaml and the schema differ in {sorted(differing)}")
    for key, field in fields.items():
        example, *more = details[key]
        is_plain = isinstance(field.default, str | bool)
        default = f" The default is `{str(field.default).lower()}`." if is_plain else ""
        yield f"### `{key}`"
        yield " ".join([field.description, *more]) + default
        yield f"```yaml\n{key}: {example}\n```"


def describe_command(command: Any, path: str) -> Iterator[str]:
    for name, each in getattr(command, "commands", {}).items():
        yield from describe_command(each, f"{path} {name}")
    if hasattr(command, "commands"):
        return
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = [each.metavar or each.name.upper() for each in arguments]
    yield f"## `{path}`"
    yield command.help
    yield "    " + " ".join([path, "[OPTIONS]", *usage])
    if command.params:
        yield "\n".join(map(describe_parameter, command.params))


def describe_parameter(parameter: Any) -> str:
    is_argument = parameter.param_type_name == "argument"
    names = [parameter.name.upper()] if is_argument else parameter.opts
    text = f"- {', '.join(f'`{name}`' for name in names)}: {parameter.help}"
    if (
        choices := typing.get_args(parameter.bare_type)
        if typing.get_origin(parameter.bare_type) is typing.Literal
        else ()
    ):
        text += f" One of {', '.join(f'`{each}`' for each in choices)}."
    if parameter.default:
        text += f" The default is `{parameter.default}`."
    return text + (f" Also read from `{parameter.envvar}`." if parameter.envvar else "")


def render_pages() -> dict[Path, str]:
    keys = yaml.safe_load((FOLDER / "keys.yaml").read_bytes())
    matrix = [MATRIX, "## Keys of the file", *describe_keys(MatrixFile, keys["file"])]
    matrix += ["## Keys of a row", *describe_keys(Row, keys["row"])]
    commands = [
        "# Commands",
        "See also [exit statuses and JSON](output.md), and [limits](limits.md).",
    ]
    commands += describe_command(typer.main.get_command(app), "imgbuild")
    pages = {"matrix.md": matrix, "commands.md": commands}
    return {FOLDER / name: "\n\n".join([*parts, GENERATED]) + "\n" for name, parts in pages.items()}


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text, encoding="utf-8")
