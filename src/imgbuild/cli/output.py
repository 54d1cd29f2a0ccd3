"""Printing results and progress."""

import logging
import sys
from dataclasses import replace
from typing import Any, NoReturn

import typer
from rich.console import Console
from rich.text import Text

from imgbuild.errors import ImgbuildError
from imgbuild.report import documents, terminal
from imgbuild.support import verbose
from imgbuild.support.text import clean
from imgbuild.workflow.schedule import Outcome


def show(text: Text) -> None:
    if sys.stdout.isatty():
        Console(soft_wrap=True, highlight=False).print(text, end="")
    else:
        print(text.plain, end="")


def note(text: str) -> None:
    print(f"imgbuild: {clean(text)}", file=sys.stderr, flush=True)


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # which a live display replaces


def be_verbose(wanted: bool) -> None:
    if wanted:
        verbose.LOGGER.setLevel(logging.INFO)
        verbose.LOGGER.addHandler(_Relay())


def complain(error: ImgbuildError) -> None:
    note(f"{error.message}\n  fix   {error.fix}" if error.fix else error.message)


def finish(
    as_json: bool,
    text: Text,
    *,
    ok: bool = True,
    error: ImgbuildError | None = None,
    **content: Any,
) -> NoReturn:
    if as_json:
        print(documents.document(ok and not error, error, **content))
    else:
        show(text)
    if error:
        complain(error)
    raise typer.Exit(error.status if error else int(not ok))


def finish_cells(as_json: bool, outcome: Outcome, *, brief: bool = False) -> NoReturn:
    said = outcome.error and outcome.error.message  # on standard error, below
    once = [
        replace(each, findings=tuple(f for f in each.findings if f.message != said))
        for each in outcome.results
    ]
    text = Text() if as_json else terminal.cells(once, brief=brief)
    cells = documents.cells(outcome.results) if as_json else []
    finish(as_json, text, ok=outcome.status == 0, error=outcome.error, cells=cells)
