"""`imgbuild explain` and `imgbuild doctor`."""

import sys
from typing import IO, Annotated

import typer
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import Gpus, Json, connect
from imgbuild.diagnose.smi import Gpu
from imgbuild.errors import BadInput
from imgbuild.reference.cards import parse_arch
from imgbuild.report import terminal
from imgbuild.support.text import clean

_MAX_PASTE = 1 << 20


def _open(name: str) -> IO[bytes]:
    try:
        return sys.stdin.buffer if name == "-" else open(name, "rb")
    except OSError as error:
        fix = "Name a file, or - for standard input."
        raise BadInput(f"cannot read {name}: {error.strerror}", fix) from error


def _named(gpus: list[str] | None) -> list[Gpu]:
    return [Gpu(name, parse_arch(name)) for name in gpus or ()]


def explain(
    file: Annotated[str, typer.Argument(help="A log, or - for standard input.")],
    gpus: Gpus = None,
    as_json: Json = False,
) -> None:
    """Name the cause of a log's errors, and the fix."""
    from imgbuild.diagnose import logs

    with _open(file) as stream:
        findings = logs.explain(stream, _named(gpus))
    text = terminal.findings(findings)[1:]
    if all(finding.severity != "error" for finding in findings):
        text.append(("\n" if findings else "") + "No known error is in this log.\n")
    output.finish(as_json, text, findings=findings)


def doctor(
    file: Annotated[
        str | None, typer.Argument(help="Another machine's nvidia-smi output, or -.")
    ] = None,
    gpus: Gpus = None,
    as_json: Json = False,
) -> None:
    """Report this host's engine, container toolkit, driver and GPUs, and what to fix."""
    from imgbuild.diagnose import host as hosts

    if file:
        with _open(file) as stream:
            host = hosts.from_paste(clean(stream.read(_MAX_PASTE).decode(errors="replace")))
        if not (host.driver or host.gpus or host.findings):
            raise BadInput(f"{file} holds no nvidia-smi output", "Paste all of its table.")
    else:
        host = hosts.local_gpus()
    host.gpus = _named(gpus) or host.gpus
    error = None if file else hosts.add_engine(host, connect)
    hosts.add_advice(host)
    rows = [] if file else [("engine", host.engine), ("toolkit", host.toolkit)]
    rows += [
        ("driver", host.driver),
        *(("GPU", f"{g.name} ({g.arch or 'unknown'})") for g in host.gpus),
    ]
    text = Text("".join(f"{key:<9}{clean(value or 'none found')}\n" for key, value in rows))
    output.finish(
        as_json,
        text + terminal.findings(host.findings),
        ok=all(finding.severity != "error" for finding in host.findings),
        error=error,
        engine=host.engine,
        toolkit=host.toolkit,
        driver=host.driver,
        gpus=[{"name": gpu.name, "arch": gpu.arch} for gpu in host.gpus],
        findings=host.findings,
    )
