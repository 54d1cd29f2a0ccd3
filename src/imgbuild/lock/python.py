"""Resolving Python packages, and sorting them into layers."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from imgbuild.choose import clashes
from imgbuild.choose.build import Plan
from imgbuild.choose.finder import Finder
from imgbuild.choose.measure import measure
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.fetch import torch_index
from imgbuild.lock import dependency_files, sources
from imgbuild.lock.lockfile import Layer, Pin, SourcePin
from imgbuild.lock.uv import Resolved, Uv, resolving
from imgbuild.model import Cell, Index
from imgbuild.reference import sonames
from imgbuild.reference.pythons import PREFERRED_PYTHON, closest_first
from imgbuild.spec.project.stated import name_of


@dataclass(frozen=True, kw_only=True)
class Steering:
    """How a resolution is to differ from what the row says."""

    added: tuple[str, ...] = ()  # CUDA libraries that packages need and do not name
    limits: tuple[str, ...] = ()  # each also has to be met by a wheel
    freed: str | None = None  # the user's version of this package is set aside


@dataclass(frozen=True)
class Resolution:
    pins: Sequence[Pin] = ()
    sources: Sequence[SourcePin] = ()
    builds_others: bool = False  # whether one of the pins has no wheel
    files_read: Mapping[str, str] = field(default_factory=dict)  # as a lock has them


def _closure(resolved: dict[str, Resolved], roots: set[str]) -> set[str]:
    reached = roots & resolved.keys()
    while more := {n for n, r in resolved.items() if reached.intersection(r.parents)} - reached:
        reached |= more
    return reached


def _preferences(cell: Cell) -> list[str]:
    options = [f"--no-binary={name}" for name in cell.from_source]
    options += (f"--only-binary={name}" for name in cell.only_wheels)
    return options + ["--prerelease=allow"] * cell.prereleases


def _pin(name: str, found: Resolved, layer: Layer, python: str, finder: Finder) -> Pin:
    """uv gives no hashes for a page of links, and an index need not state any."""
    if found.hashes and not found.index.startswith("file:"):
        return Pin(name=name, version=found.version, layer=layer, sha256=tuple(found.hashes))
    remote = finder.file(name, found.version, (), python)
    digest = remote.sha256 or measure(remote).sha256
    file = remote.file if remote.path else None
    return Pin(name=name, version=found.version, layer=layer, file=file, sha256=(digest,))


def _is_from(found: Resolved, index: Index) -> bool:
    ours, theirs = urlsplit(found.index), urlsplit(index.url)
    return ours.hostname == theirs.hostname and ours.path.startswith(theirs.path.rstrip("/"))


def _allow_rows_own(tool: Uv, roots: Sequence[str], *options: str) -> None:
    """Where a project replaces the default index, what the row itself adds may still come from it.

    That is the framework, its dependencies, CUDA and pip, where the project's indexes lack them.
    """
    if tool.cell.indexes.default and roots:
        own = tool.search.order()
        tool.use_indexes(with_host_default=True)
        rest = [index for index in tool.search.order(with_host_default=True) if index not in own]
        lacking = {
            name: index
            for name, found in tool.pins(roots, (), *options).items()
            for index in rest
            if _is_from(found, index) and not any(_is_from(found, each) for each in own)
        }
        tool.use_indexes(also_bound=lacking)


def _check_bindings(tool: Uv, resolved: Mapping[str, Resolved]) -> None:
    for name, index in tool.search.bound().items():
        if name in resolved and resolved[name].version and not _is_from(resolved[name], index):
            raise CellFailed(
                "python-dependency",
                f"{name} is bound to {index.public}, and a page of links offers another {name}",
                "Take it off that page, or stop using the page.",
            )


def _indirect(cell: Cell, kept: Sequence[SourcePin]) -> list[str]:
    """As constraints, these say where a package is without asking for it."""
    return [sources.line(source, kept) for source in cell.indirect_sources]


def _resolve_alone(
    cell: Cell, framework: Sequence[str], limits: Sequence[str]
) -> dict[str, Resolved]:
    """The row's packages, with no say for the row's framework build."""
    allowed = clashes.pythons(cell, [f"3.{minor}" for minor in range(6, 16)])
    with resolving(cell, cell.python or closest_first(allowed, PREFERRED_PYTHON)[0]) as tool:
        caps = tool.file("caps.in", [*cell.constraints, *_indirect(cell, ()), *limits])
        options = [f"--constraints={caps}", f"--excludes={tool.file('no.in', cell.without)}"]
        options += [f"--overrides={tool.file('overrides.in', cell.overrides)}", *_preferences(cell)]
        wanted = [*cell.packages, *(sources.line(source, ()) for source in cell.sources)]
        _allow_rows_own(tool, framework, *options)
        return tool.pins(wanted, (), *options)


def newest_beside(cell: Cell, name: str, specifier: str) -> str | None:
    """The release of a framework that the row's packages ask for, when they are chosen first."""
    try:
        found = _resolve_alone(cell, [name], [name + specifier])
    except CellFailed:
        return None
    return found[name].version if name in found else None


def changes_by_row(cell: Cell, python: str, pins: Sequence[Pin]) -> Iterator[str]:
    """Where the row's framework and its `without` have changed what the project asks for."""
    try:
        alone = _resolve_alone(replace(cell, python=python, without=()), (), ())
    except (CellFailed, Unavailable):
        return  # the project needs something of the row, such as its build of the framework
    for name in sorted(alone.keys() & {*cell.without}):
        yield f"left out {name}, as `without` asks"
    for pin in pins:
        theirs = alone[pin.name].version if pin.name in alone else None
        if theirs and theirs != pin.version and pin.layer != "cuda":
            yield f"chose {pin.name} {pin.version} for this row; the project alone takes {theirs}"


def names_needed(cell: Cell) -> set[str]:
    """All that the row's packages need. A setup.py that cannot do without torch counts as that."""
    with suppress(CellFailed):
        return set(_resolve_alone(cell, (), ()))
    with_stub = replace(cell, framework="torch", version="latest")
    with suppress(CellFailed):
        return {"torch", *_resolve_alone(with_stub, (), ())}
    return set()


def build_pins(
    cell: Cell,
    plan: Plan,
    python: str,
    wanted: Sequence[str],
    prefer: Sequence[Pin],
    finder: Finder,
) -> list[Pin]:
    """For a build, which takes the framework from the image."""
    with resolving(cell, python) as tool:
        tool.use_indexes(with_host_default=True)  # the usual build tools are added to any build
        provided = [*plan.framework.wheel_names, *plan.framework.modules]
        options = [f"--excludes={tool.file('no.in', provided)}"]
        found = tool.pins(wanted, [f"{pin.name}=={pin.version}" for pin in prefer], *options)
    return [
        _pin(name, each, "compiler", python, finder) for name, each in found.items() if each.version
    ]


def resolve(
    cell: Cell, plan: Plan, python: str, prefer: Resolution, steering: Steering, finder: Finder
) -> Resolution:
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
    is_from_index = framework.has_own_index and not (own or cell.index)
    pages = torch_index.pages_beside(plan.build[0].version) if is_from_index else ()
    cuda = plan.assessment.stacks[0].built_for.cuda

    with resolving(cell, python, cuda, pages) as tool:
        caps = [*framework.caps(cell.version), *constraints, *steering.limits]
        caps += _indirect(cell, prefer.sources)
        lines = [sources.line(source, prefer.sources) for source in cell.sources]
        kept = [f"{pin.name}=={pin.version}" for pin in prefer.pins]
        kept += (f"{pin.name}=={pin.version}" for pin in prefer.sources if pin.kind == "index")
        options = [
            f"--excludes={tool.file('without.in', cell.without)}",
            *(f"--only-binary={name_of(text)}" for text in steering.limits),
            f"--constraints={tool.file('caps.in', caps)}",
            f"--overrides={tool.file('overrides.in', [*plan.cuda.overrides, *cell.overrides])}",
            *_preferences(cell),
        ]
        _allow_rows_own(tool, [*roots, *steering.added], *options)
        resolved = tool.pins([*roots, *wanted, *steering.added, *lines], kept, *options)
        _check_bindings(tool, resolved)
        # Only this format lists files, and only the other tells what needs what.
        exact = [
            f"{name}=={each.version}" if each.version else f"{name} @ {each.address}"
            for name, each in resolved.items()
            if not (own and name == own.name)
        ]
        listed = tool.compile("pylock.toml", tool.file("exact.in", exact), "--no-deps")
        entries = {entry["name"]: entry for entry in tomllib.loads(listed).get("packages", [])}
        located = [
            sources.pinned(cell, e, tool.folder)
            for n, e in entries.items()
            if not resolved[n].version
        ]

    def names(requirements: Sequence[str]) -> set[str]:
        return set(map(name_of, requirements))

    def wheels(name: str) -> list[str]:
        listed = entries[name].get("wheels", [])
        return [(wheel.get("name") or wheel["url"]).rpartition("/")[2] for wheel in listed]

    of_framework = _closure(resolved, names(roots))
    of_user = _closure(resolved, names([*wanted, *steering.added]) | {p.name for p in located})

    def layer(name: str) -> Layer | None:
        if name in names(builds):
            return "framework"
        is_cuda = sonames.is_cuda_package if name in of_framework else sonames.is_toolkit_wheel
        if is_cuda(name):
            return "cuda"
        if name in of_framework and is_python:
            # So that a new certifi does not cost a new NumPy. Not by size: a mirror may tell none.
            return "large" if any("x86_64" in file for file in wheels(name)) else "small"
        return "packages" if is_python or name in of_user else None  # C needs no NumPy

    layers = {name: layer(name) for name, each in resolved.items() if each.version}

    def pin(name: str) -> Pin | None:
        if own and name == own.name:
            digests = (own.sha256,)
            return Pin(
                name=name, version=own.version, layer="framework", file=own.file, sha256=digests
            )
        place = layers.get(name)
        return _pin(name, resolved[name], place, python, finder) if place else None

    pins = []
    with ThreadPoolExecutor(8) as pool:
        for each in filter(None, pool.map(pin, resolved)):
            has_no_wheel = each.layer == "packages" and not wheels(each.name)
            may_compile = each.name in cell.from_source or has_no_wheel
            if may_compile and (source := sources.to_compile(cell, each, python, finder)):
                located.append(source)
            else:
                pins.append(each)
    _check_git_sources(cell, located, pins, finder)
    # What changes least comes first.
    located.sort(key=lambda pin: (pin.kind == "path", pin.name))
    return Resolution(
        pins,
        [sources.read(cell, pin, finder) for pin in located],
        any(pin.layer == "packages" and not wheels(pin.name) for pin in pins),
        dependency_files.hashes(list(_dependency_files(tool, located, resolved)), cell.folder),
    )


def _check_git_sources(
    cell: Cell, located: Sequence[SourcePin], pins: Sequence[Pin], finder: Finder
) -> None:
    """Only for a uv project with no lock: pip reads no package's settings, and a lock has."""
    vouched = {*map(name_of, cell.packages), *dict(cell.indexes.bound)}
    names = {pin.name for pin in pins if pin.layer == "packages"} - vouched
    is_uvs = any(Path(file).name == "pyproject.toml" for file in cell.files)
    indirect = {source.name for source in cell.indirect_sources}
    for pin in located:
        if pin.kind == "git" and (is_uvs or pin.name in indirect):
            sources.check_git_settings(cell, pin, finder, names)


def _dependency_files(
    tool: Uv, located: Sequence[SourcePin], resolved: Mapping[str, Resolved]
) -> Iterator[Path]:
    for pin in located:
        if pin.kind == "path" and not pin.file:
            folder = (tool.cell.folder / str(pin.place)).resolve()
            needed = [name for name, each in resolved.items() if pin.name in each.parents]
            yield from dependency_files.among(tool.files_read, folder, needed)
