"""The command tree, and the one place where errors become exit statuses."""

import os
import signal
import sys
from typing import Annotated, Any

import typer

from imgbuild import __version__
from imgbuild.cli import (
    audit,
    build,
    catalogue,
    diagnose,
    diff,
    init,
    output,
    pick,
    prepare,
    prune,
    publish,
    report,
    run,
    test,
)
from imgbuild.errors import BadInput, ImgbuildError, Interrupted, from_os_error
from imgbuild.report import documents
from imgbuild.support import cancel
from imgbuild.support.crash import internal_error


def _group(about: str) -> typer.Typer:
    return typer.Typer(
        help=about, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )


app = _group("Docker images that use the GPU where they can, and the CPU where they cannot.")
matrix = _group("Work on the cells of a matrix.")
releases = _group("The measured releases that `matrix check` predicts from.")

matrix.command("list")(prepare.list_cells)
matrix.command()(prepare.check)
matrix.command()(prepare.lock)
matrix.command()(prepare.render)
matrix.command()(build.build)
matrix.command()(test.test)
matrix.command()(build.bake)
matrix.command()(publish.publish)
matrix.command()(publish.rollback)
matrix.command()(publish.status)
matrix.command()(report.report)
app.command()(init.init)
app.command()(audit.audit)
app.command()(diff.diff)
app.command()(diagnose.explain)
app.command()(diagnose.doctor)
app.command()(pick.pick)
app.command(context_settings=run.SETTINGS)(run.run)
app.command()(prune.prune)
app.command()(init.schema)
app.command()(build.build_settings)
releases.command()(catalogue.add)
releases.command()(catalogue.table)
app.add_typer(matrix, name="matrix")
app.add_typer(releases, name="catalogue")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version or not context.invoked_subcommand:
        print(f"imgbuild {__version__}" if version else context.get_help())
        raise typer.Exit


def _interrupt(*_: Any) -> None:
    """Start the clean-up at the first signal.

    The clean-up has a deadline, so later signals are ignored.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _dispatch(arguments: list[str]) -> int:
    command = typer.main.get_command(app)
    try:
        with command.make_context("imgbuild", arguments) as context:
            command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as usage:
        raise BadInput(usage.format_message(), "See --help.") from usage
    except KeyboardInterrupt:
        raise Interrupted from None
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        raise from_os_error(error) from error
    except ImgbuildError:
        raise
    except Exception as error:
        raise internal_error(error) from error
    return 0


def _check_host() -> None:
    if sys.platform not in ("linux", "darwin"):
        fix = "On Windows, install and run it inside WSL 2."
        raise BadInput(f"imgbuild runs on Linux and macOS, and this is {sys.platform}", fix)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    arguments = sys.argv[1:]
    is_run = arguments[:1] == ["run"]
    try:
        _check_host()
        status = _dispatch(list(arguments))
    except ImgbuildError as error:
        output.complain(error)
        if "--json" in arguments and not is_run:
            print(documents.document(False, error))
        status = run.OWN_ERROR if is_run and error.status != Interrupted.status else error.status
    if cancel.requested.is_set():  # threads may still be inside libraries that cannot be stopped
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
