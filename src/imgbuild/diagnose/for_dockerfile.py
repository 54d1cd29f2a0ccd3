"""Fixes for a Dockerfile that is built as it is, whose row has no keys that install anything."""

import re
from dataclasses import replace

from imgbuild.model import AddApt, Cell, Finding, LeaveOut

# A sentence that speaks of the keys or commands of a row with a framework.
_FOR_LOCKED_ROWS = re.compile(
    r"`(imgbuild matrix|apt|without|packages|compiler|base|cuda_from|version)|\bthe lock\b"
)
_FIXES = {
    "no-kernel-for-gpu": "In {file}, install a build with kernels for this GPU, or compile with it "
    "in TORCH_CUDA_ARCH_LIST or CMAKE_CUDA_ARCHITECTURES. Or take it out of `archs`.",
    "cpu-only-build": "In {file}, install its CUDA build and no other. If the image is for the "
    "CPU, write `archs: [cpu]`; if it is for another maker's GPUs, `archs: [none]`.",
}
_OR_A_BASE = "Or start FROM an image that has it, such as nvidia/cuda's cudnn-runtime."


def reworded(cell: Cell, finding: Finding) -> Finding:
    """Give a finding's fix in a Dockerfile's terms."""
    if not cell.is_as_written:
        return finding
    file, remedy = cell.config.dockerfile, finding.remedy
    sentences = re.split(r"(?<=\.) (?=[A-Z`])", finding.fix)
    fix = " ".join(each for each in sentences if not _FOR_LOCKED_ROWS.search(each))
    if isinstance(remedy, AddApt):
        fix = f"In {file}, add `RUN apt-get install -y {' '.join(remedy.names)}`."
    elif isinstance(remedy, LeaveOut):
        fix = f"In {file}, keep {remedy.names[0]} from being installed, as with `--no-deps`."
    elif finding.cause in _FIXES and finding.severity == "error":
        fix = _FIXES[finding.cause].format(file=file)
    elif fix.startswith("pip install") and "," not in fix:
        fix = f"In {file}, add `RUN {fix}`. {_OR_A_BASE}"
    elif finding.severity == "error" or not fix:
        fix = f"Change {file}. {fix or 'Install what it lacks, or name it under `optional`.'}"
    return replace(finding, fix=fix.replace("name it.", "name it under `require`."), remedy=None)
