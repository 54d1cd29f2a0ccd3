"""`imgbuild audit`."""

from pathlib import Path
from typing import Annotated

import typer

from imgbuild.cli import output
from imgbuild.cli.options import Driver, Json, driver_version
from imgbuild.compat.cards import parse_arch
from imgbuild.report import documents, terminal


def audit(
    target: Annotated[
        str, typer.Argument(help="An image, wheel, conda package, folder or library.")
    ],
    arch: Annotated[list[str] | None, typer.Option(help="A GPU that must be served.")] = None,
    driver: Driver = None,
    allow_jit: Annotated[
        bool, typer.Option("--allow-jit", help="Count PTX alone as serving.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Read the binaries of anything, ours or not, and say which GPUs it serves. Runs none of it."""
    from imgbuild.audit.assess import assess
    from imgbuild.audit.target import read_target
    from imgbuild.compat.judge import Demands

    archs = tuple(
        dict.fromkeys(parse_arch(name) for each in arch or () for name in each.split(","))
    )
    demands = Demands(archs=archs, driver=driver_version(driver), allow_jit=allow_jit)
    tree = read_target(target)
    found = assess(tree, Path(target).name or target, demands)
    libraries = documents.libraries(found.libraries)
    if tree.kind != "image":  # relative to what was named
        root = f"{Path(target).resolve()}/" if tree.kind == "folder" else "/"
        libraries = [each | {"path": each["path"].removeprefix(root)} for each in libraries]
    assessment = found.assessment
    output.finish(
        as_json,
        terminal.audit(assessment, archs),
        ok=assessment.ok,
        stacks=assessment.stacks,
        archs=assessment.archs,
        findings=assessment.findings,
        libraries=libraries,
    )
