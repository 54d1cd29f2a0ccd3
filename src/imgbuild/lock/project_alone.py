"""What a row's packages resolve to by themselves, with no framework build chosen for them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from imgbuild import frameworks
from imgbuild.choose import clashes, floating
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.lock import sources
from imgbuild.lock.lockfile import Pin
from imgbuild.lock.uv import Resolved, resolving
from imgbuild.model import Requirements, Targets
from imgbuild.reference.pythons import closest_first
from imgbuild.spec import cpu


def _resolve(wanted: Requirements, targets: Targets, framework: str = "") -> dict[str, Resolved]:
    """Resolve the row's packages.

    With `framework`, that package is limited to the versions that the row allows.
    """
    packages = wanted.packages
    allowed = clashes.list_allowed_pythons(wanted, [f"3.{minor}" for minor in range(6, 16)])
    limits = [
        *packages.constraints,
        *(sources.make_requirement(s, ()) for s in packages.indirect_sources),
    ]
    with resolving(wanted, targets, wanted.python or closest_first(allowed)[0]) as tool:
        if framework:
            limits.append(framework + floating.make_specifier(wanted))
        options = tool.row_options(limits, without=cpu.FOR_GPUS if targets.cpu else ())
        if framework:
            tool.allow_from_default_index([framework], options)
        lines = [
            *packages.named,
            *(sources.make_requirement(source, ()) for source in packages.sources),
        ]
        return tool.pins(lines, (), *options)


def find_framework_release(wanted: Requirements, targets: Targets) -> str | None:
    """Return the release of the framework that the newest of the row's packages ask for."""
    name = frameworks.ALL[wanted.framework].known_as
    with suppress(CellFailed):
        found = _resolve(wanted, targets, name)
        return found[name].version if name in found else None
    return None


def resolves(wanted: Requirements, targets: Targets) -> bool:
    """Say whether the packages resolve beside the row's release of its framework."""
    name = frameworks.ALL[wanted.framework].known_as
    packages = replace(wanted.packages, named=(*wanted.packages.named, name))
    with suppress(CellFailed):
        return bool(_resolve(replace(wanted, packages=packages), targets, name))
    return False


def list_changes(wanted: Requirements, targets: Targets, pins: Sequence[Pin]) -> Iterator[str]:
    """Say where the row's framework and its `without` have changed what the project asks for."""
    try:
        alone = _resolve(replace(wanted, packages=replace(wanted.packages, without=())), targets)
    except (CellFailed, Unavailable):
        return  # the project needs something of the row, such as its build of the framework
    for name in sorted(alone.keys() & {*wanted.packages.without}):
        yield f"left out {name}, as `without` asks"
    for pin in pins:
        theirs = alone[pin.name].version if pin.name in alone else None
        if theirs and theirs != pin.version and pin.layer != "cuda":
            yield f"chose {pin.name} {pin.version} for this row; the project alone takes {theirs}"


def list_needed_names(wanted: Requirements, targets: Targets) -> set[str]:
    """Return every package that the row's packages need.

    If a setup.py runs only beside torch, torch is among them.
    """
    with suppress(CellFailed):
        return set(_resolve(wanted, targets))
    with suppress(CellFailed):
        return {"torch", *_resolve(replace(wanted, framework="torch", version="latest"), targets)}
    return set()
