"""Resolving Python packages with uv, and sorting them into layers."""

import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import uv
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.check.plan import Plan
from imgbuild.compat import sonames
from imgbuild.compat.pythons import PREFERRED_PYTHON
from imgbuild.errors import CellFailed, Halt, Unavailable
from imgbuild.model import Cell
from imgbuild.resolve.lock import Layer, Pin
from imgbuild.sources import settings
from imgbuild.sources.conda import GLIBC
from imgbuild.sources.download import INDEX_FIX
from imgbuild.support import cancel

_INDEX_TROUBLE = re.compile(
    r"Failed to (fetch|download)(?! and build)|error sending request|could not be queried"
    r"|lack of valid authentication|HTTP status|Network connectivity|Hash mismatch"
)


@dataclass
class _Resolved:
    version: str
    hashes: list[str] = field(default_factory=list)
    parents: list[str] = field(default_factory=list)


class _Uv:
    def __init__(self, cell: Cell, python: str, folder: Path) -> None:
        self.cell, self.python, self.folder = cell, python, folder

    def file(self, name: str, lines: Sequence[str]) -> str:
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return name

    def compile(self, output: str, *arguments: str) -> str:
        # Settings that would change the answer are not inherited: a lock is the same everywhere.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("UV_", "PIP_"))}
        env |= {k: os.environ[k] for k in ("UV_CACHE_DIR", "UV_HTTP_RETRIES") if k in os.environ}
        env |= settings.installer_env(self.cell.index)
        if certificates := settings.certificate_file():
            env["SSL_CERT_FILE"] = str(certificates)
        command = [uv.find_uv_bin(), "pip", "compile", "--quiet", "--no-config", "--no-header"]
        command += ["--color=never", "--no-python-downloads", f"--python={sys.executable}"]
        # The newest patch of a Python is what a lock gets.
        command += [f"--python-version={self.python}{'.99' * (self.python.count('.') == 1)}"]
        command += [f"--python-platform=x86_64-manylinux_{GLIBC.replace('.', '_')}"]
        result = cancel.run([*command, f"--output-file={output}", *arguments], env, self.folder)
        if result.returncode == 0:
            return (self.folder / output).read_text(encoding="utf-8")
        said = " ".join(re.sub("[×╰├│─▶]", "", result.stderr).split())  # noqa: RUF001
        if "No space left" in said:
            raise Halt("the disk that holds uv's cache is full", "Free some space and run again.")
        if _INDEX_TROUBLE.search(said):
            raise Unavailable(f"the package index failed: {said[:600]}", INDEX_FIX)
        raise CellFailed(
            "python-dependency",
            f"the packages of {self.cell.id} cannot be resolved for Python {self.python}",
            "Correct or loosen `packages`, or choose another `python` or `version`.",
            (
                said if len(said) < 900 else f"{said[:450]} ... {said[-450:]}",
            ),  # it ends in the upshot
        )


def _parse(text: str) -> dict[str, _Resolved]:
    found: dict[str, _Resolved] = {}
    for entry in re.split(r"\n(?=\w)", text):
        if head := re.match(r"([\w.-]+)(?:==(\S+)| @ )", entry):
            via = re.search(r"# via (.*)", entry)
            found[head[1]] = _Resolved(
                head[2] or "",
                re.findall(r"--hash=sha256:(\w+)", entry),
                [parent.strip() for parent in via[1].split(",")] if via else [],
            )
    return found


def _closure(resolved: dict[str, _Resolved], roots: set[str]) -> set[str]:
    reached = roots & resolved.keys()
    while more := {n for n, r in resolved.items() if reached.intersection(r.parents)} - reached:
        reached |= more
    return reached


@dataclass(frozen=True, kw_only=True)
class Steering:
    """How a resolution is to differ from what the row says."""

    added: tuple[str, ...] = ()  # CUDA libraries that packages need and do not name
    limits: tuple[str, ...] = ()  # each also has to be met by a wheel
    freed: str | None = None  # the user's version of this package is set aside


def name_of(text: str) -> str:
    return canonicalize_name(Requirement(text).name)


def newest_beside(cell: Cell, name: str, specifier: str) -> str | None:
    """The release of a framework that the row's packages ask for, when they are chosen first."""
    with tempfile.TemporaryDirectory() as folder:
        tool = _Uv(cell, cell.python or PREFERRED_PYTHON, Path(folder))
        limits = tool.file("caps.in", [*cell.constraints, f"{name}{specifier}"])
        options = [f"--constraints={limits}", f"--excludes={tool.file('no.in', cell.without)}"]
        try:
            found = _parse(tool.compile("pins.txt", tool.file("row.in", cell.packages), *options))
        except CellFailed:
            return None
    return found[name].version if name in found else None


def resolve(
    cell: Cell, plan: Plan, python: str, prefer: Sequence[Pin], steering: Steering
) -> tuple[list[Pin], bool]:
    """The pins, and whether one of the user's packages must be built from source."""
    framework = plan.framework
    own = next((a for a in plan.build if cell.wheel and a.file == cell.wheel.name), None)
    builds = [
        f"{a.name} @ {cell.wheel.absolute().as_uri()}"
        if cell.wheel and a is own
        else f"{a.name}=={a.version}"
        for a in plan.build
    ]
    roots = [*builds, *plan.cuda.requirements]
    wanted = [] if framework.language == "node" else list(cell.packages)
    wanted = [name_of(text) if name_of(text) == steering.freed else text for text in wanted]
    constraints = [text for text in cell.constraints if name_of(text) != steering.freed]
    is_python = framework.language == "python"
    if is_python:
        roots += [*framework.companions(cell.version), "pip"]

    with tempfile.TemporaryDirectory() as folder:
        tool = _Uv(cell, python, Path(folder))
        caps = [*framework.caps(cell.version), *constraints, *steering.limits]
        # uv keeps the pins that it finds in its output file, where it can.
        resolved = _parse(
            tool.compile(
                tool.file("pins.txt", [f"{pin.name}=={pin.version}" for pin in prefer]),
                tool.file("row.in", [*roots, *wanted, *steering.added]),
                f"--excludes={tool.file('without.in', cell.without)}",
                *(f"--only-binary={name_of(text)}" for text in steering.limits),
                f"--constraints={tool.file('caps.in', caps)}",
                f"--overrides={tool.file('overrides.in', plan.cuda.overrides)}",
                "--generate-hashes",
                "--annotation-style=line",
            )
        )
        # Only this format lists files, and only the other tells what needs what.
        exact = [f"{name}=={each.version}" for name, each in resolved.items() if each.version]
        listed = tool.compile("pylock.toml", tool.file("exact.in", exact), "--no-deps")
    wheels = {p["name"]: p.get("wheels", []) for p in tomllib.loads(listed).get("packages", [])}

    def names(requirements: Sequence[str]) -> set[str]:
        return set(map(name_of, requirements))

    of_framework = _closure(resolved, names(roots))
    of_user = _closure(resolved, names([*wanted, *steering.added]))

    def layer(name: str) -> Layer | None:
        if name in names(builds):
            return "framework"
        is_cuda = sonames.is_cuda_package if name in of_framework else sonames.is_toolkit_wheel
        if is_cuda(name):
            return "cuda"
        if name in of_framework and is_python:
            # So that a new certifi does not cost a new NumPy. Not by size: a mirror may tell none.
            files = (wheel.get("name") or wheel["url"] for wheel in wheels.get(name, []))
            return (
                "large" if any("x86_64" in file.rpartition("/")[2] for file in files) else "small"
            )
        return "packages" if is_python or name in of_user else None  # C needs no NumPy

    pins = []
    for name, each in resolved.items():
        if own and name == own.name:
            pins.append(
                Pin(
                    name=name,
                    version=own.version,
                    layer="framework",
                    file=own.file,
                    sha256=(own.sha256,),
                )
            )
        elif place := layer(name):
            pins.append(
                Pin(name=name, version=each.version, layer=place, sha256=tuple(each.hashes))
            )
    return pins, any(pin.layer == "packages" and not wheels.get(pin.name) for pin in pins)
