"""Whether a program or an import failed because of its image, or for want of something outside.

The image is at fault for a missing program, module, library or script, and for a permission. It is
not at fault for a usage message, or for a missing database, model, display or device.
"""

import re

from imgbuild.diagnose.logs import explain_text
from imgbuild.support.text import clean

_LINES = 400
_MISMATCHES = ("python-dependency", "executable-stack", "glibc-too-old", "symbol-clash")
_PREFIX = re.compile(r"^(\[rank[0-9]+\]: |\(\w+ pid=[0-9]+\) )")
_EXCEPTION = re.compile(r"([\w.]*(Error|Exception|Exit|Interrupt|HaltServer)\w*)( \[\w+\])?(:|$)")
# A supervisor's own error says only that its worker has failed.
_SUPERVISOR = re.compile(
    r"[\w.]*(HaltServer|ChildFailedError|CalledProcessError|SystemExit|BrokenProcessPool)"
    r"|RuntimeError: .*(worker|[eE]ngine|process).* (failed|died|exited)"
)
_IN_IMAGE = re.compile(
    r"^(ModuleNotFound|Import|Syntax|Indentation|Name)Error\b|PackageNotFoundError"
    r"|DistributionNotFound|[Nn]o module named|cannot open shared object file|undefined symbol"
    r"|[Ll]ibrary not found|version `[\w.]+' not found|can't open file|can't find '__main__'"
    r"|Could not import (module )?[\"']|Attribute \S+ not found in module"
    r"|Cannot find (module|package)|does not exist:? \S+\.py\b|Jupyter command \S+ not found"
    r"|: command not found$|: [0-9]+: \S+: not found$|sh: 0: cannot open|bad interpreter"
    r"|[Ee]xec format error|(Permission denied|EACCES).*[/']|/.*Permission denied"
    r"|: Permission denied$"
)
_DEVICE_OR_DISPLAY = re.compile(
    r"lib(cuda|nvcuvid|nvidia-[\w-]+)\.so|NVML\b|NVMLError|NVIDIA driver|CUDA driver|CUDA GPUs"
    r"|CUDA-capable|CUDA is not available|/dev/(?!shm)|DISPLAY|[Dd]isplay\b|X connection|X server"
)
_MISSING_MODULE = re.compile(r"ModuleNotFoundError|No module named")
_IS_ONLY_A_WARNING = re.compile(r"\bwarn|falling back|optional|continuing", re.I)
_OUTSIDE = re.compile(
    "usage:|database|connect|weights|checkpoint|environment variable|api.key|token|config", re.I
)


def _is_fault(line: str, above: list[str]) -> bool:
    if _DEVICE_OR_DISPLAY.search(line) and not _MISSING_MODULE.search(line):
        return False
    if not _EXCEPTION.match(line):
        return bool(_IN_IMAGE.search(line)) and not _IS_ONLY_A_WARNING.search(line)
    # The same error is raised for a missing model and for a missing program.
    is_program = line.startswith("FileNotFoundError") and "_execute_child" in "".join(above[-4:])
    return bool(_IN_IMAGE.search(line)) or is_program or _is_mismatch(line)


def _is_mismatch(line: str) -> bool:
    """Two packages that do not fit together fail with errors of many types."""
    return any(finding.cause in _MISMATCHES for finding in explain_text(line))


def _follows_from_earlier(line: str, above: list[str]) -> bool:
    """Whether an exception only restates the one that was printed before it."""
    starts = [n for n, each in enumerate(above) if each.startswith("Traceback ")]
    link = "".join(above[max(0, starts[-1] - 2) : starts[-1]]) if starts else ""
    is_about_packages = re.search("install|import", line, re.I)
    return "direct cause" in link or bool("During handling" in link and is_about_packages)


def fault_in_image(status: int | None, output: str, *, is_traceback: bool = False) -> str | None:
    """The line that shows the fault. The last error decides, since a program may log and go on.

    With `is_traceback`, the output is known to end with an uncaught exception.
    """
    lines = [_PREFIX.sub("", line).rstrip() for line in clean(output).splitlines()[-_LINES:]]
    said = [n for n, line in enumerate(lines) if line and not line[0].isspace()]
    for position in reversed(said):
        line, above = lines[position], lines[:position]
        if _SUPERVISOR.match(line) or (is_traceback and not _EXCEPTION.match(line)):
            continue
        if _is_fault(line, above):
            return line
        if _EXCEPTION.match(line):
            if _DEVICE_OR_DISPLAY.search(line) or not _follows_from_earlier(line, above):
                break
        elif line.lower().startswith("usage:") or (position == said[-1] and _OUTSIDE.search(line)):
            break
    if status in (126, 127):  # a shell's statuses for a program that it cannot run
        return lines[said[-1]] if said else f"exit status {status}"
    return None
