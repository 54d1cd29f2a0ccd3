"""What a builder reports as it works."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from imgbuild.errors import ImgbuildError
from imgbuild.render.plan import Step


@dataclass(frozen=True)
class Output:
    line: str


@dataclass(frozen=True)
class StepStarted:
    step: Step


@dataclass(frozen=True)
class Created:
    """An image that was not there before."""

    name: str


@dataclass(frozen=True)
class StepsRan:
    """The steps that BuildKit has run, and so cached: each name, with its start and its end."""

    steps: tuple[tuple[str, str, str], ...]


Event = Output | StepStarted | Created | StepsRan
Listener = Callable[[Event], object]


class BuildError(ImgbuildError):
    def __init__(
        self,
        message: str,
        tail: Sequence[str],
        step: Step | None = None,
        *,
        line: int | None = None,
        instruction: str = "",
    ) -> None:
        super().__init__(message)
        self.tail, self.step = tail, step  # the last lines of the step that failed
        self.line, self.instruction = line, instruction  # a builder tells one or the other
        self.shell: str | None = None  # a command that opens the state before that step


def strip_punctuation(text: str) -> str:
    """Return an instruction's letters and digits, which no builder's quoting changes."""
    return re.sub(r"\W", "", text)
