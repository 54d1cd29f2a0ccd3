"""Options that several commands share, and loading the matrix that they name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from imgbuild.cli import output
from imgbuild.cli.progress import showing_progress
from imgbuild.errors import BadInput
from imgbuild.model import Platform
from imgbuild.spec import working
from imgbuild.spec.expand import Matrix, load
from imgbuild.spec.values import parse_platform_name
from imgbuild.workflow.schedule import Run
from imgbuild.workflow.workspace import Workspace

if TYPE_CHECKING:
    from imgbuild.engine.client import Engine

MATRIX = working.DEFAULT

File = Annotated[Path, typer.Option("-f", "--file", help="The matrix file.")]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Select the cells whose id matches. Can be repeated."),
]
Platforms = Annotated[
    list[str] | None, typer.Option("--platform", help="Select one platform, such as linux/arm64.")
]
Release = Annotated[
    str | None, typer.Option(envvar="IMGBUILD_RELEASE", help="The release's name, such as 1.2.3.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
_SHOW = "Show the resolver's, builder's and tests' own output, and any traceback."
Verbose = Annotated[bool, typer.Option("-v", "--verbose", callback=output.be_verbose, help=_SHOW)]
Base = Annotated[
    str | None,
    typer.Option(envvar="IMGBUILD_BASE", help="Use this base image for every locked row."),
]
Network = Annotated[
    str | None,
    typer.Option(
        envvar="IMGBUILD_NETWORK", help="The Docker network for build steps and your tests."
    ),
]
Device = Annotated[
    Literal["auto", "gpu", "cpu"],
    typer.Option(
        help="auto runs the GPU tests if the engine has GPUs, gpu requires them, and cpu skips "
        "them."
    ),
]
Jobs = Annotated[
    int, typer.Option("-j", "--jobs", min=1, max=64, help="How many cells to work on at once.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")
]
Gpus = Annotated[
    list[str] | None, typer.Option("--gpu", help="A GPU's name or compute capability.")
]
Driver = Annotated[str | None, typer.Option(help="A driver version, such as 550.")]


def selected(
    file: Path,
    only: list[str] | None,
    platforms: list[str] | None = None,
    release: str | None = None,
) -> Matrix:
    working.use(file)
    matrix = load(file, release).select(only or [], platform_names(platforms))
    for warning in matrix.warnings:
        output.note(f"warning: {warning}")
    return matrix


def platform_names(values: list[str] | None) -> list[Platform]:
    return [parse_platform_name(name) for value in values or () for name in value.split(",")]


def driver_version(text: str | None) -> str | None:
    if text and not re.fullmatch(r"[0-9]{3,4}(\.[0-9]+){0,2}", text):
        raise BadInput(f"'{text}' is not a driver version", "Write one like 550 or 550.54.15.")
    return text


def connect() -> "Engine":
    """Connect to the engine that the environment names. Every command's engine comes from here."""
    from imgbuild.engine.client import Engine  # slow to import

    return Engine.from_environment()


@contextmanager
def running(
    file: Path,
    only: list[str] | None,
    platforms: list[str] | None = None,
    release: str | None = None,
    *,
    writes: bool = True,
) -> Iterator[Run]:
    matrix = selected(file, only, platforms, release)
    workspace = Workspace(matrix.folder, matrix.every)
    with workspace.exclusive() if writes else nullcontext(), showing_progress() as progress:
        yield Run(matrix, workspace, progress, connect)
