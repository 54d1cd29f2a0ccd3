"""Deciding whether an import failed because of its image, or for want of something outside.

A failure is the image's until it is shown to come from outside, as a missing setting, network,
model, display or device does.
"""

import re

from imgbuild.diagnose.logs import explain_text
from imgbuild.diagnose.outside import DEVICE_OR_DISPLAY, is_from_outside, says_outside
from imgbuild.diagnose.tracebacks import CRASHES, SUPERVISOR, read_last_exceptions, split_lines

_MISMATCHES = ("python-dependency", "executable-stack", "glibc-too-old", "symbol-clash")
_EXCEPTION = re.compile(r"([\w.]*(Error|Exception|Exit|Interrupt|HaltServer)\w*)( \[\w+\])?(:|$)")
_IN_IMAGE = re.compile(
    r"^(ModuleNotFound|Import|Syntax|Indentation|Name)Error\b|PackageNotFoundError"
    r"|DistributionNotFound|[Nn]o module named|cannot open shared object file|undefined symbol"
    r"|[Ll]ibrary not found|version `[\w.]+' not found|can't open file|can't find '__main__'"
    r"|Cannot find (module|package)|does not exist:? \S+\.py\b|Jupyter command \S+ not found"
    r"|: command not found$|: [0-9]+: \S+: not found$|sh: 0: cannot open|bad interpreter"
    r"|[Ee]xec format error|(Permission denied|EACCES).*[/']|/.*Permission denied"
    r"|: Permission denied$"
)
_MISSING_MODULE = re.compile(
    r"ModuleNotFoundError|No module named|cannot import name|undefined symbol"
)


def _is_fault(line: str, above: list[str]) -> bool:
    if DEVICE_OR_DISPLAY.search(line) and not _MISSING_MODULE.search(line):
        return False
    # The same error is raised for a missing model and for a missing program.
    is_program = line.startswith("FileNotFoundError") and "_execute_child" in "".join(above[-4:])
    return bool(_IN_IMAGE.search(line)) or is_program or _is_mismatch(line)


def _is_mismatch(line: str) -> bool:
    """Say whether an error shows a version mismatch.

    Two packages that do not fit together fail with errors of many types.
    """
    return any(finding.cause in _MISMATCHES for finding in explain_text(line))


def _follows_from_earlier(line: str, above: list[str]) -> bool:
    """Say whether an exception only restates the one that was printed before it."""
    starts = [n for n, each in enumerate(above) if each.startswith("Traceback ")]
    link = "".join(above[max(0, starts[-1] - 2) : starts[-1]]) if starts else ""
    is_about_packages = re.search("install|import", line, re.I)
    return "direct cause" in link or bool("During handling" in link and is_about_packages)


def find_import_fault(status: int | None, output: str) -> str | None:
    """Return the line that shows an import's fault, or None if the image is not at fault.

    `status` is negative for a signal, and None for an import that did not finish.
    """
    lines = split_lines(output)
    last = next(filter(None, reversed(lines)), "")
    if status == 0:
        return None
    if status is None:  # it may be trying a server again and again
        return None if says_outside("\n".join(lines[-6:])) else last
    if status < 0:
        return (
            _describe_crash(-status, lines)
            if -status in CRASHES
            else f"it was killed by signal {-status}"
        )
    if found := _find_known_fault(lines):
        return found
    if chain := read_last_exceptions(lines):
        return None if any(is_from_outside(e) for e in chain) else chain[-1].line
    is_outside = says_outside("\n".join(lines[-20:]))
    return None if is_outside else last or f"exit status {status}"


def _describe_crash(number: int, lines: list[str]) -> str | None:
    """Describe a crash.

    Qt and CUDA code abort for want of a display or a GPU. No other crash is excused.
    """
    said = [line.strip() for line in lines if line.strip()][-8:]
    if CRASHES[number] == "SIGABRT" and DEVICE_OR_DISPLAY.search("\n".join(said)):
        return None
    return ": ".join([f"it crashed with {CRASHES[number]}", *said[-1:]])


def _find_known_fault(lines: list[str]) -> str | None:
    """Return the last exception if it shows a missing module or library, or packages that clash."""
    for position, line in reversed(list(enumerate(lines))):
        if SUPERVISOR.match(line) or not _EXCEPTION.match(line):
            continue
        if _is_fault(line, lines[:position]):
            return line
        if DEVICE_OR_DISPLAY.search(line) or not _follows_from_earlier(line, lines[:position]):
            break
    return None
