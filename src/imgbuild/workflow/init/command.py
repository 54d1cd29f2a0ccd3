"""`imgbuild init`: a matrix for a project, checked, and given what its packages need."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from imgbuild.choose.propose import BareRow, list_releases, passes
from imgbuild.diagnose.host import local_gpus
from imgbuild.lock import project_alone
from imgbuild.model import AddApt, LeaveOut, Split, Targets
from imgbuild.reference.cards import needs_arm, parse_arch
from imgbuild.reference.tables import number
from imgbuild.render.user_files import Chooser
from imgbuild.spec import starter, yaml_text
from imgbuild.spec.expand import load
from imgbuild.spec.schema import render_json_schema
from imgbuild.spec.shipping import find, rows
from imgbuild.spec.starter import Fleet, Starter
from imgbuild.spec.values import CPU
from imgbuild.support import files
from imgbuild.support.text import agree, listing, some_of
from imgbuild.workflow import generated_files
from imgbuild.workflow.init.public_paths import choose_public_paths
from imgbuild.workflow.schedule import Outcome
from imgbuild.workflow.workspace import Workspace

_SCHEMA_FILES = ("matrix.schema.json", "imgbuild.schema.json")
_OWN_ARCHS = "this host's GPUs; add all that the image must support"
_NOT_INSTALLED = ("tests", "test", "scripts", "tools", "examples", "configs", "benchmarks")


@dataclass(frozen=True)
class WrittenMatrix:
    source: str  # what the matrix was made from, in words
    outcome: Outcome  # of its check
    notes: Sequence[str] = ()  # what was taken, and what was left


def write_matrix(
    file: Path,
    fleet: Fleet,
    repository: str,
    chosen: Sequence[Path],
    check: Callable[[Path], Outcome],
) -> WrittenMatrix:
    """Write a row for each Dockerfile that ships, or else one from the dependency files."""
    folder = file.resolve().parent
    generated = Workspace(folder).generated()
    builds, left = find.find_builds(folder, chosen, lambda p: bool(generated & {p, *p.parents}))
    notes = [f"left out {line}" for line in left]
    on_ours = [build for build in builds if find.starts_from_ours(build.file)]
    if on_ours or not builds:
        dockerfile = os.path.relpath(on_ours[0].file, folder) if on_ours else None
        others = (os.path.relpath(b.file, folder) for b in builds if b not in on_ours[:1])
        notes += (f"left out {name}; --dockerfile takes it" for name in others)
        written = _write_locked_row(file, fleet, repository, dockerfile, check)
        return replace(written, notes=[*notes, *written.notes])
    if not fleet.archs and (own := _list_host_gpus()):
        fleet = replace(fleet, archs=own, why=_OWN_ARCHS)
    lines = [
        *yaml_text.format_head(write_schema(file), repository),
        *rows.write_rows(builds, folder, fleet, repository, notes),
    ]
    files.write(file, "\n".join(lines) + "\n")
    names = list(dict.fromkeys(os.path.relpath(build.file, folder) for build in builds))
    return WrittenMatrix(f" from {listing(names)}", check(file), notes)


def write_schema(file: Path) -> str | None:
    """Write the JSON Schema beside a matrix, and return its name. A user's own file is kept."""
    schemas = (file.with_name(name) for name in _SCHEMA_FILES)
    schema = next(
        (path for path in schemas if not path.exists() or generated_files.is_generated(path)), None
    )
    if schema:
        files.write(schema, render_json_schema())
    return schema.name if schema else None


def _write_locked_row(
    file: Path,
    fleet: Fleet,
    repository: str,
    dockerfile: str | None,
    check: Callable[[Path], Outcome],
) -> WrittenMatrix:
    row = starter.make_starter(file.absolute().parent, lambda each: _list_installed(each, file))
    has_copy = (row.file or row.is_package) and not dockerfile
    copy, private = _choose_copies(row) if has_copy else (row.copy, [])
    notes = [f"left out of `copy`, as ignored by git or secret: {some_of(private, 20)}"] * bool(
        private
    )
    row = replace(row, repository=repository, dockerfile=dockerfile, copy=copy)
    for_cpu = row.for_cpu and replace(row.for_cpu, dockerfile=dockerfile, copy=copy)
    row = replace(row, for_cpu=for_cpu)
    if for_cpu and fleet.archs == (CPU,):
        row = replace(for_cpu, repository=repository)
    schema, is_stated = write_schema(file), fleet.is_stated
    if not is_stated:
        archs, is_stated = _choose_archs(row)
        fleet = replace(fleet, archs=tuple(archs), why=_OWN_ARCHS if is_stated else fleet.why)
    added: dict[str, list[str]] = {}
    written, outcome = "", Outcome([])
    checks = row.file or row.is_package or fleet.is_stated
    while (text := row.text(schema, fleet, added)) != written:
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
                fleet, rows=fleet.rows or tuple(_split_cards(split, row.framework, fleet.archs))
            )
    return WrittenMatrix(
        f" for {row.framework}, from {row.file}" if row.file else "", outcome, notes
    )


def _split_cards(
    split: Split, name: str, cards: Sequence[str]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each row's name and cards, as they were typed.

    The first row also takes those of another platform.
    """
    first, *others = split.named(name)

    def cards_of(row: dict[str, str]) -> tuple[str, ...]:
        gpus = (card for card in cards if card != CPU and not needs_arm(card))
        return tuple(card for card in gpus if parse_arch(card) in re.findall(r"\w+", row["archs"]))

    yield first["name"], tuple(c for c in cards if all(c not in cards_of(row) for row in others))
    yield from ((row["name"], cards_of(row)) for row in others)


def _list_installed(row: Starter, file: Path) -> set[str]:
    """Return all that a row would install. An outage is raised, so that no framework is missed."""
    files.write(file, row.text(None, Fleet(archs=("sm_75",)), {}))
    try:
        (cell,) = load(file).cells
    finally:
        file.unlink()
    return project_alone.list_needed_names(cell.requirements, cell.targets)


def _choose_copies(row: Starter) -> tuple[tuple[str, ...], list[str]]:
    """Return what `copy` should take, and the private files that it must leave out.

    A package's sources are left out too, since they would hide the installed package.
    """
    folder = row.folder.resolve()
    sources = {path.parent.name for path in folder.glob("*/__init__.py")} - {*_NOT_INSTALLED}
    chooser = Chooser(folder, Workspace(folder).generated())
    entries = (chooser.package if row.is_package else chooser.tree)("files/0", folder)
    if not (row.is_package and sources):
        return choose_public_paths(folder, entries, ["."])
    top = (entry for name, entry in entries.items() if name.count("/") == 2 and not entry.is_link)
    names = (entry.path.name for entry in top if not entry.path.name.startswith("."))
    return choose_public_paths(folder, entries, [name for name in names if name not in sources])


def _list_host_gpus() -> tuple[str, ...]:
    return tuple(sorted({gpu.arch for gpu in local_gpus().gpus if gpu.arch}, key=number))


def _choose_archs(row: Starter) -> tuple[list[str], bool]:
    """Return this host's GPUs, or else two common ones that the project's framework can support."""
    if of_host := _list_host_gpus():
        return list(of_host), True
    bounds = row.stated().bounds
    wanted = SpecifierSet(",".join(b.specifier for b in bounds if b.key == "framework"))
    known = list_releases(row.framework)
    series = re.findall(r"==([0-9]+\.[0-9]+)", str(wanted))
    near = [each for each in known if each in wanted or any(agree(each, s) for s in series)]
    for archs in (("sm_75", "sm_86"), ("sm_75",), ("sm_70",), ("sm_61",)):
        tried = (
            BareRow(row.framework, version, Targets(archs=archs)) for version in reversed(near)
        )
        if not near or any(map(passes, tried)):
            break
    return list(archs), False
