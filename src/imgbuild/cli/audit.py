"""`imgbuild audit`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from packaging.utils import canonicalize_name

from imgbuild import manifest
from imgbuild.cli import output
from imgbuild.cli.options import Driver, Json, connect, driver_version
from imgbuild.model import AMD64, ARM64, Platform
from imgbuild.reference.cards import list_datacenter_archs, list_faulty_cards, needs_arm, parse_arch
from imgbuild.report import documents, terminal
from imgbuild.spec.values import CPU


def audit(
    target: Annotated[
        str, typer.Argument(help="An image, saved image, wheel, conda package, folder or library.")
    ],
    arch: Annotated[
        list[str] | None, typer.Option(help="A GPU that must be supported, or cpu.")
    ] = None,
    driver: Driver = None,
    allow_jit: Annotated[
        bool, typer.Option("--allow-jit", help="Accept a GPU that is supported only through PTX.")
    ] = False,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A package that must support those GPUs too."),
    ] = None,
    optional: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A package that need not support those GPUs, or load."),
    ] = None,
    platform: Annotated[
        str | None,
        typer.Option(help="The hosts' platform. By default linux/amd64, unless a GPU implies Arm."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Report which GPUs an image or package supports, without running its code."""
    from imgbuild.audit.target import read_target
    from imgbuild.scan.sizes import measure_packages
    from imgbuild.verdict.installed.assess import assess
    from imgbuild.verdict.per_gpu import Demands

    def each(values: list[str] | None) -> list[str]:
        return [name.strip() for value in values or () for name in value.split(",")]

    cards = [name for name in each(arch) if name.lower() != CPU]
    archs = tuple(dict.fromkeys(map(parse_arch, cards)))
    arm_targets = tuple(filter(needs_arm, cards))
    implied = ARM64 if arm_targets else AMD64
    demands = Demands(
        archs=archs,
        arm_targets=arm_targets,
        cards=list_faulty_cards(cards),
        datacenter_archs=list_datacenter_archs(cards),
        platform=Platform.of(platform) if platform else implied,
        states_platform=bool(platform),
        driver=driver_version(driver),
        allow_jit=allow_jit,
        required=frozenset(map(canonicalize_name, each(require))),
        optional=frozenset(map(canonicalize_name, each(optional))),
    )
    tree = read_target(target, demands.platform, connect)
    sealed = manifest.from_labels(tree.labels)
    if not cards and (
        arch or (sealed and sealed.is_cpu and not any(lib.main for lib in tree.libraries()))
    ):
        demands = replace(demands, cpu=True)
    found = assess(tree, Path(target).name or target, demands)
    libraries = documents.libraries(lib for lib in tree.libraries() if lib.main or lib.other)
    if tree.kind != "image":  # relative to what was named
        root = f"{Path(target).resolve()}/" if tree.kind == "folder" else "/"
        libraries = [each | {"path": each["path"].removeprefix(root)} for each in libraries]
    assessment, sizes = found.assessment, measure_packages(tree)
    output.finish(
        as_json,
        terminal.audit(assessment, archs, sizes),
        ok=assessment.ok,
        platform=tree.platform,
        packages=assessment.packages,
        stacks=assessment.stacks,
        archs=assessment.archs,
        findings=assessment.findings,
        features=assessment.features,
        libraries=libraries,
        sizes=sizes,
    )
