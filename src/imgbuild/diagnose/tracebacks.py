"""Reading the last exceptions out of a program's output."""

import re
from dataclasses import dataclass

from imgbuild.support.text import clean

# Linux's numbers for the signals of a crash, on any host.
CRASHES = {
    11: "SIGSEGV",
    6: "SIGABRT",
    7: "SIGBUS",
    8: "SIGFPE",
    4: "SIGILL",
    5: "SIGTRAP",
    31: "SIGSYS",
}
# A supervisor's own error says only that its worker has failed.
SUPERVISOR = re.compile(
    r"[\w.]*(HaltServer|ChildFailedError|CalledProcessError|SystemExit|BrokenProcessPool)"
    r"|RuntimeError: .*(worker|[eE]ngine|process).* (failed|died|exited)"
)
_MAX_LINES = 400
_PREFIX = re.compile(r"^(\[rank[0-9]+\]: |\(\w+ pid=[0-9]+\) |(ERROR|CRITICAL): +(?=Traceback))")


@dataclass(frozen=True)
class Raised:
    """One exception of a traceback."""

    line: str  # its type and the start of its message
    message: str  # that line, and the lines that follow it
    frames: str  # with their source
    position: int  # of `line` in the output

    @property
    def last_frames(self) -> str:
        return "\n".join(self.frames.splitlines()[-3:])

    @property
    def type(self) -> str:
        return self.line.partition(":")[0]


def split_lines(output: str) -> list[str]:
    """Return the last lines of some output, without the prefixes that launchers add."""
    return [_PREFIX.sub("", line).rstrip() for line in clean(output).splitlines()[-_MAX_LINES:]]


def read_last_exceptions(lines: list[str]) -> list[Raised]:
    """Return the last exception that is not a supervisor's, after the exceptions that led to it."""
    chain: list[Raised] = []
    starts = [n for n, line in enumerate(lines) if line.startswith("Traceback (most recent")]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        block = lines[start + 1 : end]
        place = next((n for n, line in enumerate(block) if line and not line[0].isspace()), None)
        if place is None or (chain and SUPERVISOR.match(block[place])):
            continue
        is_linked = "above exception" in "".join(lines[max(0, start - 2) : start])
        frames = [line for line in block[:place] if line.strip(" ^~")]
        message = "\n".join(block[place : place + 12])
        raised = Raised(block[place], message, "\n".join(frames), start + 1 + place)
        chain = [*chain, raised] if is_linked else [raised]
    return chain
