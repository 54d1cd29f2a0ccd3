"""Whether a program or an import failed because of its image, or for want of something outside.

A failure is the image's until it is shown to come from outside, as a usage message does, or a
missing setting, service, model, display or device.
"""

import re

from imgbuild.diagnose.logs import explain_text
from imgbuild.diagnose.outside import DEVICE_OR_DISPLAY, Raised, is_from_outside, says_outside
from imgbuild.support.text import clean

_LINES = 400
_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP", "SIGSYS")
_SIGNALS = dict(zip((11, 6, 7, 8, 4, 5, 31), _CRASHES, strict=True))  # Linux's, on any host
_SHELL_SAW_A_CRASH = re.compile(
    r"(^|[0-9] )(Segmentation fault|Illegal instruction|Bus error|Aborted)\b"
)
_OF_NODE = re.compile(r"(Type|Reference|Range)Error: ")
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
_MISSING_MODULE = re.compile(
    r"ModuleNotFoundError|No module named|cannot import name|undefined symbol"
)
_IS_ONLY_A_WARNING = re.compile(r"\bwarn|falling back|optional|continuing", re.I)
_OUTSIDE = re.compile(
    "usage:|database|connect|weights|checkpoint|environment variable|api.key|token|config", re.I
)


def _is_fault(line: str, above: list[str]) -> bool:
    if DEVICE_OR_DISPLAY.search(line) and not _MISSING_MODULE.search(line):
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


def fault_of_import(status: int | None, output: str) -> str | None:
    """The line that shows an import's fault, or None if it passed or was stopped from outside.

    `status` is negative for a signal, and None for an import that did not finish.
    """
    lines = _lines(output)
    last = next(filter(None, reversed(lines)), "")
    if status == 0:
        return None
    if status is None:  # it may be trying a server again and again
        return None if says_outside("\n".join(lines[-6:]), at_import=True) else last
    if status < 0:
        return (
            _crash(-status, lines) if -status in _SIGNALS else f"it was killed by signal {-status}"
        )
    if found := _known_fault(None, lines, is_traceback=True):
        return found
    if chain := _last_exceptions(lines):
        return None if any(is_from_outside(e, at_import=True) for e in chain) else chain[-1].line
    is_outside = says_outside("\n".join(lines[-20:]), at_import=True)
    return None if is_outside else last or f"exit status {status}"


def fault_of_start(status: int | None, output: str) -> str | None:
    """The line that shows a program's fault, or None if the cause is not the image's.

    `status` is None for a program that is still running.
    """
    lines = _lines(output)
    last = next(filter(None, reversed(lines)), "")
    if status and status - 128 in _SIGNALS:  # as tini and shells report a signal
        return _crash(status - 128, lines)
    if status == 0:  # a pipe hides a program's status, so only its very last words count
        if _SHELL_SAW_A_CRASH.search(last):
            return last
        if not any(error.line == last for error in _last_exceptions(lines)):
            return None
    if found := _known_fault(status, lines):
        return found
    if not (chain := _last_exceptions(lines)):
        return next(
            (line for line in lines[-20:] if _OF_NODE.match(line) and "    at " in output), None
        )
    after = lines[len(lines) - lines[::-1].index(chain[-1].line) :]
    if any(line.lower().startswith("usage:") for line in after) or (
        after and _OUTSIDE.search(last)
    ):
        return None  # it logged that error, went on, and stopped for another reason
    return None if any(is_from_outside(e, at_import=False) for e in chain) else chain[-1].line


def _lines(output: str) -> list[str]:
    return [_PREFIX.sub("", line).rstrip() for line in clean(output).splitlines()[-_LINES:]]


def _crash(number: int, lines: list[str]) -> str | None:
    """Qt and CUDA code abort for want of a display or a GPU. No other crash is excused."""
    said = [line.strip() for line in lines if line.strip()][-8:]
    if _SIGNALS[number] == "SIGABRT" and DEVICE_OR_DISPLAY.search("\n".join(said)):
        return None
    return ": ".join([f"it crashed with {_SIGNALS[number]}", *said[-1:]])


def _last_exceptions(lines: list[str]) -> list[Raised]:
    """The last exception that is not a supervisor's, after those that led to it."""
    chain: list[Raised] = []
    starts = [n for n, line in enumerate(lines) if line.startswith("Traceback (most recent")]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        block = lines[start + 1 : end]
        place = next((n for n, line in enumerate(block) if line and not line[0].isspace()), None)
        if place is None or (chain and _SUPERVISOR.match(block[place])):
            continue
        is_linked = "above exception" in "".join(lines[max(0, start - 2) : start])
        frames = [line for line in block[:place] if line.strip(" ^~")][-3:]
        raised = Raised(block[place], "\n".join(block[place : place + 12]), "\n".join(frames))
        chain = [*chain, raised] if is_linked else [raised]
    return chain


def _known_fault(status: int | None, lines: list[str], *, is_traceback: bool = False) -> str | None:
    """The line that shows a missing program, module, library or permission, or packages that clash.

    The last error decides, since a program may log and go on. With `is_traceback`, the output is
    known to end with an uncaught exception.
    """
    said = [n for n, line in enumerate(lines) if line and not line[0].isspace()]
    for position in reversed(said):
        line, above = lines[position], lines[:position]
        if _SUPERVISOR.match(line) or (is_traceback and not _EXCEPTION.match(line)):
            continue
        if _is_fault(line, above):
            return line
        if _EXCEPTION.match(line):
            if DEVICE_OR_DISPLAY.search(line) or not _follows_from_earlier(line, above):
                break
        elif line.lower().startswith("usage:") or (position == said[-1] and _OUTSIDE.search(line)):
            break
    if status in (126, 127):  # a shell's statuses for a program that it cannot run
        return lines[said[-1]] if said else f"exit status {status}"
    return None
