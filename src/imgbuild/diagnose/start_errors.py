"""Finding the error that ended a program, and the few errors that excuse a failed start.

An error is known by its type or its code. A library's fixed text for a code counts as that code.
The words that a program chooses for its own message never count. docs/concepts/passed.md lists the
excuses.
"""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from imgbuild.diagnose.tracebacks import CRASHES, Raised, read_last_exceptions, split_lines

Excuse = Literal["network", "variable", "volume", "display", "gpu", "arguments"]

_TYPES: dict[Excuse, re.Pattern[str]] = {
    "network": re.compile(
        r"gaierror|Connection(Refused|Reset)?Error|(New|API|Endpoint)ConnectionError"
        r"|Connect(Error|Timeout(Error)?)|ClientConnector(DNS)?Error|NameResolutionError"
        r"|ServerSelectionTimeoutError|LocalEntryNotFoundError|AMQPConnectionError"
        r"|NoBrokersAvailable"
    ),
    "variable": re.compile(r"UndefinedValueError|NoCredentialsError|NoRegionError"),
    "display": re.compile(r"Display(Name|Connection)Error|NoSuchDisplayException"),
    "gpu": re.compile(r"NVMLError_(LibraryNotFound|DriverNotLoaded)|CudaSupportError"),
}
_CODES: dict[Excuse, re.Pattern[str]] = {
    "network": re.compile(
        r"\[Errno (-[235]|101|111|113)\]|\b(ECONNREFUSED|ENETUNREACH|ENOTFOUND|EAI_AGAIN)\b"
        r"|(?i:: (connection refused|network is unreachable|name or service not known"
        r"|temporary failure in name resolution|no such host))|^curl: \([67]\)"
        r"|^fatal: .*Could not resolve host: |^wget: unable to resolve host"
    ),
    # A shell's error for `set -u` or ${NAME:?}, and Rust's for std::env::var.
    "variable": re.compile(
        r": \w+: (unbound variable|parameter (null or )?not set)|: NotPresent$"
        r"|^\S+: (line )?[0-9]+: [A-Z][A-Z0-9_]+: (?!(command )?not found|No such|Permission)"
    ),
    "display": re.compile(
        r"TclError: (no display name|couldn't connect to display)"
        r"|^qt\.qpa\.xcb: could not connect to display|Gtk-WARNING .*: cannot open display"
    ),
    "gpu": re.compile(
        r"\blib(cuda|nvcuvid|nvidia-[\w-]+)\.so[.0-9]*: cannot open shared object"
        r"|cudaError(InsufficientDriver|NoDevice)|CUDA_ERROR_NO_DEVICE"
        r"|CUDA driver version is insufficient|no CUDA-capable device is detected"
        # torch's, Triton's and JAX's texts for those codes
        r"|RuntimeError: (Found no NVIDIA driver|No CUDA GPUs are available|0 active drivers"
        r"|Attempting to deserialize object on a CUDA device|Unknown backend:? '?(gpu|cuda)"
        r"|Unable to initialize backend 'cuda')|\bnvidia-smi: (command )?not found$"
    ),
}
_NEVER_EXCUSED = re.compile(
    r"(ModuleNotFound|Type|Attribute|Name|UnboundLocal|Syntax|Indentation)Error\b"
    r"|.*(No module named|cannot import name|undefined symbol"
    r"|\blib(?!cuda\.|nvcuvid|nvidia-)\S+: cannot open shared object)"
)
_READS_A_VARIABLE = re.compile(r'(<frozen os>|/os\.py)", line [0-9]+, in __getitem__')
_MISSING_FILE = re.compile(r"\[Errno 2\]|\bENOENT\b|(?i:no such file or directory)")
# The errors of argparse, click, Typer, Fire, clap and cobra for an argument that was not given.
_LACKS_ARGUMENTS = re.compile(
    r"error: (the following (required )?arguments|one of the arguments .* is required)"
    r"|Missing (argument|option|command)\b|received no value for the required argument"
    r"|^Error: (required flag|requires at least|accepts [0-9]+ arg\(s\), received 0)",
    re.M,
)
_USAGE_ERROR = re.compile(r"\berror\b|invalid|unknown|unrecognized", re.I)
# What uvicorn and gunicorn log between a worker's traceback and their own end.
_SERVER_LOG = re.compile(r"(ERROR|INFO): {2,}|\[[^]]+\] \[[0-9]+\] \[(ERROR|INFO)\]|Traceback |\s")
_SHELL_SAW_A_CRASH = re.compile(
    r"(^|[0-9] )(Segmentation fault|Illegal instruction|Bus error|Aborted)\b"
)
# Python's own exceptions whose message never continues on another line.
_SINGLE_LINE = re.compile(
    r"(socket\.gaierror|(Connection\w*|FileNotFound|Key|ModuleNotFound|Type|Attribute)Error):"
)
_NODE_ERROR = re.compile(r"\w*Error\b.*: ")


@dataclass(frozen=True)
class Ending:
    """The error that ended a program."""

    line: str
    excuses: frozenset[Excuse] = frozenset()  # the causes outside the image that it may have


def find_hidden_failure(output: str) -> bool:
    """Say whether output ends in a crash or an exception, whose status a pipe may have hidden."""
    lines = split_lines(output)
    last = next(filter(None, reversed(lines)), "")
    raised = (each.line for each in read_last_exceptions(lines))
    return bool(_SHELL_SAW_A_CRASH.search(last)) or last in raised


def read_ending(status: int, output: str, volumes: Sequence[str] = ()) -> Ending:
    """Return the error of a program that has failed."""
    lines = split_lines(output)
    said = [line for line in lines if line.strip()]
    if crash := CRASHES.get(status - 128):  # as tini and shells report a signal
        line = ": ".join([f"it crashed with {crash}", *said[-1:]])
        # Qt and CUDA code abort for want of a display or a GPU. No other crash is excused.
        last = [each for each in said if not _SHELL_SAW_A_CRASH.search(each)]
        causes = _match_codes(last[-5:]) & {"display"} | _match_codes(last[-1:]) & {"gpu"}
        return Ending(line, frozenset(causes if crash == "SIGABRT" else ()))
    if (chain := read_last_exceptions(lines)) and _is_last_error(chain[-1], lines):
        causes = {cause for raised in chain for cause in _explain_exception(raised, volumes)}
        return Ending(
            chain[-1].line, frozenset(() if _NEVER_EXCUSED.match(chain[-1].line) else causes)
        )
    is_node = said and said[-1].startswith("Node.js v")
    errors = [line for line in said if is_node and _NODE_ERROR.match(line)][-1:] or said[-1:]
    if not errors or _NEVER_EXCUSED.match(errors[0]):
        return Ending(errors[0] if errors else f"exit status {status}, with no output")
    causes = _match_codes(errors) | _explain_missing_file(errors[0], volumes)
    if _asks_for_arguments(said):
        causes.add("arguments")
    return Ending(errors[0], frozenset(causes))


def _is_last_error(raised: Raised, lines: list[str]) -> bool:
    """Say whether an exception ended the program, which may also log one and go on."""
    after = lines[raised.position + 1 :]
    # Its message may have several lines, and a supervisor's traceback may follow.
    own = next((n for n, line in enumerate(after) if _SERVER_LOG.match(line)), len(after))
    is_multiline = not _SINGLE_LINE.match(raised.line)
    return is_multiline or not any(after[:own])


def _match_codes(lines: Sequence[str]) -> set[Excuse]:
    return {cause for cause, code in _CODES.items() if any(map(code.search, lines))}


def _explain_exception(raised: Raised, volumes: Sequence[str]) -> set[Excuse]:
    name = raised.type.rpartition(".")[2]
    causes = {cause for cause, types in _TYPES.items() if types.fullmatch(name)}
    if name == "KeyError" and _READS_A_VARIABLE.search(raised.last_frames):
        causes.add("display" if raised.line == "KeyError: 'DISPLAY'" else "variable")
    codes = set(re.findall(r"\[type=(\w+)", raised.message))
    if name == "ValidationError" and codes == {"missing"} and "_settings/" in raised.frames:
        causes.add("variable")
    return causes | _match_codes([raised.line]) | _explain_missing_file(raised.line, volumes)


def _explain_missing_file(line: str, volumes: Sequence[str]) -> set[Excuse]:
    paths = map(posixpath.normpath, re.findall(r"(?<![\w.])/[^\s'\":]+", line))
    folders = tuple(f"{posixpath.normpath(volume)}/" for volume in volumes)
    is_mounted = _MISSING_FILE.search(line) and any(path.startswith(folders) for path in paths)
    return {"volume"} if is_mounted else set()


def _asks_for_arguments(said: list[str]) -> bool:
    """Say whether output is a parser's error for a missing argument, or only a usage message."""
    usage = [n for n, line in enumerate(said) if line.strip().lower().startswith("usage")]
    unindented = (line for line in said[usage[-1] if usage else 0 :] if not line[0].isspace())
    is_only_usage = usage and not any(map(_USAGE_ERROR.search, unindented))
    return bool(is_only_usage or _LACKS_ARGUMENTS.search("\n".join(said[-40:])))
