"""Refusing what no build exists for on a platform, with what does exist."""

from imgbuild import frameworks
from imgbuild.errors import CellFailed
from imgbuild.model import ARM64, Platform, Requirements, Targets
from imgbuild.reference import tables
from imgbuild.reference.cards import label
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.per_gpu import Demands, check_platform

_FIRST_SERVER_JETSON = "sm_110"  # Thor takes the wheels for Arm servers, and no earlier one does


def has_cuda_build(wanted: Requirements, platform: Platform) -> bool:
    """Say whether the default index's wheel of this release can be one for CUDA."""
    first = frameworks.ALL[wanted.framework].cuda_on_arm_from
    return platform != ARM64 or (first is not None and numbers(wanted.version) >= numbers(first))


def check(wanted: Requirements, targets: Targets) -> None:
    for finding in check_platform("this image", targets.platform, Demands(**vars(targets))):
        fix = f"Give that card to {ARM64}: list it under `platforms`, or leave `platforms` out."
        raise CellFailed(finding.cause, finding.message, fix, finding.evidence)
    framework = frameworks.ALL[wanted.framework]
    if targets.platform != ARM64:
        return
    if framework.language != "python":
        fix = "Leave it out of `platforms`, or use `framework: tensorflow` with `archs: [cpu]`."
        raise CellFailed("platform-mismatch", f"{framework.name} is not made for {ARM64}", fix)
    if targets.cpu or wanted.wheel or wanted.index:
        return
    jetsons = [arch for arch in targets.archs if tables.gpu(arch).embedded]
    if old := [a for a in jetsons if tables.number(a) < tables.number(_FIRST_SERVER_JETSON)]:
        raise CellFailed(
            "platform-mismatch",
            f"no published wheel supports {listing(map(label, old))}",
            "Use JetPack's own image as the `base`, and its build as the `wheel` or `index`.",
            ("NVIDIA's wheels for Arm are for servers, DGX Spark and Jetson Thor",),
        )
    if not has_cuda_build(wanted, ARM64) and not (wanted.cuda and framework.has_own_index):
        raise _refuse_no_cuda(wanted)


def _refuse_no_cuda(wanted: Requirements) -> CellFailed:
    name, first = wanted.framework, frameworks.ALL[wanted.framework].cuda_on_arm_from
    others = [n for n, each in frameworks.ALL.items() if each.cuda_on_arm_from and each.wheel_names]
    fix = f"Use version {first} or later" if first else f"{listing(others)} have one. Use one"
    return CellFailed(
        "platform-mismatch",
        f"{name}{f'-{wanted.version}' if first else ''} has no CUDA build for {ARM64}",
        f"{fix}, or take its CPU build: give {ARM64} no GPU in `archs`.",
    )
