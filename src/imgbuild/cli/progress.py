"""Showing what each cell is doing: a live line on a terminal, and plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.text import Text

from imgbuild.report.summary import amount
from imgbuild.support.meters import Detail
from imgbuild.support.text import clean
from imgbuild.workflow.schedule import Progress

LONGEST_SILENCE = 25  # seconds between two lines of a log, for each cell that is at work
_BAR_WIDTH = 20


@dataclass
class _Activity:
    started: float
    printed: float
    state: str = ""
    detail: Detail | None = None

    def describe(self, *, with_bar: bool) -> str:
        if (detail := self.detail) is None:
            return self.state
        if detail.done is None:
            return f"{self.state} | {clean(detail)[:200]}"
        if not detail.total:
            return f"{self.state} | {clean(detail)} {amount(detail.done)}"
        filled = _BAR_WIDTH * detail.done // detail.total
        bar = f"[{'#' * filled:-<{_BAR_WIDTH}}] " if with_bar else ""
        return (
            f"{self.state} | {clean(detail)} {bar}{amount(detail.done)} of {amount(detail.total)}"
        )


class Display:
    def __init__(self, is_terminal: bool) -> None:
        self._is_terminal, self._lock = is_terminal, threading.Lock()
        self._cells: dict[str, _Activity] = {}

    def update(self, cell: str, state: str) -> None:
        """Note a cell's state or a detail of it. An empty state ends the cell's line."""
        with self._lock:
            now = time.monotonic()
            if isinstance(state, Detail):
                if cell in self._cells:
                    self._cells[cell].detail = state
                else:
                    self._cells[cell] = _Activity(now, now, "working", state)
            elif not state:
                self._cells.pop(cell, None)
            else:
                activity = self._cells.setdefault(cell, _Activity(now, now))
                activity.state, activity.detail = clean(state), None
                self._print(cell, activity)

    def break_silence(self) -> None:
        with self._lock:
            for cell, activity in self._cells.items():
                if time.monotonic() - activity.printed >= LONGEST_SILENCE:
                    self._print(cell, activity)

    def _print(self, cell: str, activity: _Activity) -> None:
        if not self._is_terminal:
            activity.printed = now = time.monotonic()
            line = f"[{cell} {now - activity.started:4.0f}s] {activity.describe(with_bar=False)}"
            print(line, file=sys.stderr, flush=True)

    def render(self) -> Text:
        with self._lock:
            width, now = max(map(len, self._cells), default=0), time.monotonic()
            rows = [
                f"{cell:{width}}  {now - each.started:3.0f}s  {each.describe(with_bar=True)}"
                for cell, each in self._cells.items()
            ]
        return Text("\n".join(rows), no_wrap=True, overflow="ellipsis")


@contextmanager
def showing_progress() -> Iterator[Progress]:
    display, ended = Display(sys.stderr.isatty()), threading.Event()
    if sys.stderr.isatty():
        console = Console(stderr=True)
        with Live(
            console=console, get_renderable=display.render, transient=True, redirect_stdout=False
        ):
            yield display.update
        return

    def keep_talking() -> None:
        while not ended.wait(1):
            display.break_silence()

    threading.Thread(target=keep_talking, daemon=True).start()
    try:
        yield display.update
    finally:
        ended.set()
