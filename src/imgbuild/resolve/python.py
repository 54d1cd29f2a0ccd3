"""Resolving Python packages, and sorting them into layers."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.check import clashes
from imgbuild.check.finder import Finder
from imgbuild.check.plan import Plan
from imgbuild.compat import sonames
from imgbuild.compat.pythons import PREFERRED_PYTHON, closest_first
from imgbuild.errors import CellFailed
from imgbuild.model import Cell
from imgbuild.resolve import sources
from imgbuild.resolve.lock import Layer, Pin, SourcePin
from imgbuild.resolve.uv import Resolved, resolving
from imgbuild.sources import pypi, torch_index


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


def name_of(text: str) -> str:
    return canonicalize_name(Requirement(text).name)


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
    hashes = found.hashes or [finder.digest(name, found.version, python)]
    return Pin(name=name, version=found.version, layer=layer, sha256=tuple(hashes))


def newest_beside(cell: Cell, name: str, specifier: str) -> str | None:
    """The release of a framework that the row's packages ask for, when they are chosen first."""
    allowed = clashes.pythons(cell, [f"3.{minor}" for minor in range(6, 16)])
    with resolving(cell, cell.python or closest_first(allowed, PREFERRED_PYTHON)[0]) as tool:
        limits = tool.file("caps.in", [*cell.constraints, f"{name}{specifier}"])
        options = [f"--constraints={limits}", f"--excludes={tool.file('no.in', cell.without)}"]
        wanted = [*cell.packages, *(sources.line(source, ()) for source in cell.sources)]
        try:
            found = tool.pins(wanted, (), *options, *_preferences(cell))
        except CellFailed:
            return None
    return found[name].version if name in found else None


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
    index = (
        framework.has_own_index
        and not (own or cell.index)
        and torch_index.of_build(plan.build[0].version)
    )
    cuda = plan.assessment.stacks[0].built_for.cuda

    with resolving(cell, python, cuda, pypi.torch_pages(index) if index else ()) as tool:
        caps = [*framework.caps(cell.version), *constraints, *steering.limits]
        lines = [sources.line(source, prefer.sources) for source in cell.sources]
        kept = [f"{pin.name}=={pin.version}" for pin in prefer.pins]
        kept += (f"{pin.name}=={pin.version}" for pin in prefer.sources if pin.kind == "index")
        resolved = tool.pins(
            [*roots, *wanted, *steering.added, *lines],
            kept,
            f"--excludes={tool.file('without.in', cell.without)}",
            *(f"--only-binary={name_of(text)}" for text in steering.limits),
            f"--constraints={tool.file('caps.in', caps)}",
            f"--overrides={tool.file('overrides.in', [*plan.cuda.overrides, *cell.overrides])}",
            *_preferences(cell),
        )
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
        elif each.version and (place := layer(name)):
            pin = _pin(name, each, place, python, finder)
            may_compile = name in cell.from_source or (place == "packages" and not wheels(name))
            if may_compile and (source := sources.to_compile(cell, pin, python, finder)):
                located.append(source)
            else:
                pins.append(pin)
    # What changes least comes first.
    located.sort(key=lambda pin: (pin.kind == "path", pin.name))
    return Resolution(
        pins,
        [sources.read(cell, pin, finder) for pin in located],
        any(pin.layer == "packages" and not wheels(pin.name) for pin in pins),
    )
