"""`imgbuild init`: a matrix for a project, checked, and given what its packages need."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from imgbuild.choose.propose import BareRow, passes, releases
from imgbuild.diagnose.host import local_gpus
from imgbuild.lock import project_alone
from imgbuild.model import AddApt, LeaveOut, Split, Targets
from imgbuild.reference.cards import needs_arm, parse_arch
from imgbuild.reference.tables import number
from imgbuild.render import leaks
from imgbuild.render.user_files import Chooser
from imgbuild.spec import starter
from imgbuild.spec.expand import load
from imgbuild.spec.schema import json_schema
from imgbuild.spec.starter import Fleet, Starter
from imgbuild.spec.values import CPU
from imgbuild.support import files
from imgbuild.support.text import agree
from imgbuild.workflow import outputs
from imgbuild.workflow.schedule import Outcome
from imgbuild.workflow.workspace import Workspace

_SCHEMA_FILES = ("matrix.schema.json", "imgbuild.schema.json")
_OWN_ARCHS = "this host's GPUs; add all that the image must serve"
_NOT_INSTALLED = ("tests", "test", "scripts", "tools", "examples", "configs", "benchmarks")


def write(
    file: Path, fleet: Fleet, repository: str, check: Callable[[Path], Outcome]
) -> tuple[Starter, Outcome]:
    row = starter.for_folder(file.absolute().parent, lambda each: _installed_by(each, file))
    row = replace(row, repository=repository)
    if row.is_package and not row.adopted:
        row = replace(row, copy=_without_sources(row.folder))
    schemas = (file.with_name(name) for name in _SCHEMA_FILES)
    schema = next((path for path in schemas if not path.exists() or outputs.is_ours(path)), None)
    if schema:
        files.write(schema, json_schema())
    if row.adopted and row.adopted.is_cpu and not fleet.archs:
        fleet = replace(fleet, archs=(CPU,), why="its Dockerfile has no CUDA; or name GPUs")
    is_stated = bool(fleet.archs)
    if not is_stated:
        archs, is_stated = _archs(row)
        fleet = replace(fleet, archs=tuple(archs), why=_OWN_ARCHS if is_stated else fleet.why)
    added: dict[str, list[str]] = {}
    written, outcome = "", Outcome([])
    checks = row.adopted or row.file or row.is_package or (fleet.why != _OWN_ARCHS and is_stated)
    while (text := row.text(schema.name if schema else None, fleet, added)) != written:
        written = text
        files.write(file, text)
        outcome = check(file) if checks else Outcome([])
        errors = [f for cell in outcome.results for f in cell.findings if f.severity == "error"]
        for remedy in (f.remedy for f in errors if isinstance(f.remedy, AddApt | LeaveOut)):
            added[remedy.key] = sorted({*added.get(remedy.key, ()), *remedy.names})
        if not is_stated:
            served = tuple(a for a in fleet.archs if all(f.arch != a for f in errors))
            fleet = replace(fleet, archs=served or fleet.archs)
        elif split := next((f.remedy for f in errors if isinstance(f.remedy, Split)), None):
            fleet = replace(
                fleet, rows=fleet.rows or tuple(_rows(split, row.framework, fleet.archs))
            )
    if row.adopted:
        row = replace(row, names_dockerfile=True)
        files.write(file, row.text(schema.name if schema else None, fleet, added))
    return row, outcome


def _rows(split: Split, name: str, cards: Sequence[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each card as it was typed. The first row takes those of another platform too."""
    first, *others = split.named(name)

    def cards_of(row: dict[str, str]) -> tuple[str, ...]:
        gpus = (card for card in cards if card != CPU and not needs_arm(card))
        return tuple(card for card in gpus if parse_arch(card) in re.findall(r"\w+", row["archs"]))

    yield first["name"], tuple(c for c in cards if all(c not in cards_of(row) for row in others))
    yield from ((row["name"], cards_of(row)) for row in others)


def _installed_by(row: Starter, file: Path) -> set[str]:
    """Raises `Unavailable` rather than guess that a project has no framework."""
    files.write(file, row.text(None, Fleet(archs=("sm_75",)), {}))
    try:
        (cell,) = load(file).cells
    finally:
        file.unlink()
    return project_alone.names(cell.requirements, cell.targets)


def _without_sources(folder: Path) -> tuple[str, ...]:
    """What `copy` should take. A package's sources would hide its installed copy."""
    sources = {path.parent.name for path in folder.glob("*/__init__.py")} - {*_NOT_INSTALLED}
    if not sources:
        return (".",)
    tree = Chooser(folder, Workspace(folder).generated()).package("files/0", folder)
    top = {name: entry for name, entry in tree.items() if name.count("/") == 2}
    # A file that `copy` names by itself is shipped, even if it is a secret.
    secret = leaks.untracked_secrets((), top)
    names = (
        entry.path.name for name, entry in top.items() if name not in secret and not entry.is_link
    )
    return tuple(name for name in names if name not in sources and not name.startswith("."))


def _archs(row: Starter) -> tuple[list[str], bool]:
    """This host's GPUs, or else two common ones that the project's framework can serve."""
    if own := sorted({gpu.arch for gpu in local_gpus().gpus if gpu.arch}, key=number):
        return own, True
    bounds = row.stated().bounds
    stated = [f"=={row.adopted.version}"] if row.adopted and row.adopted.version else []
    wanted = SpecifierSet(
        ",".join([*stated, *(b.specifier for b in bounds if b.key == "framework")])
    )
    known = releases(row.framework)
    series = re.findall(r"==([0-9]+\.[0-9]+)", str(wanted))
    near = [each for each in known if each in wanted or any(agree(each, s) for s in series)]
    for archs in (("sm_75", "sm_86"), ("sm_75",), ("sm_70",), ("sm_61",)):
        rows = (BareRow(row.framework, version, Targets(archs=archs)) for version in reversed(near))
        if not near or any(map(passes, rows)):
            break
    return list(archs), False
