"""The nearest row that passes. Every proposal has itself been checked."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from packaging.version import Version

from imgbuild import frameworks
from imgbuild.choose.build import make_plan
from imgbuild.choose.finder import Finder
from imgbuild.errors import ImgbuildError
from imgbuild.model import Assessment, Cell
from imgbuild.support.text import listing, numbers

_PINS = ("cuda", "cudnn", "python")


def row(cell: Cell) -> str:
    """The cell as one line of a matrix."""
    keys = {key: getattr(cell, key) for key in ("framework", "version", *_PINS, "driver")}
    keys |= {"archs": f"[{', '.join(cell.archs)}]", "allow_jit": "true" * cell.allow_jit}
    return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items() if value) + "}"


def releases(framework: str) -> list[str]:
    return frameworks.ALL[framework].releases() if frameworks.ALL[framework].wheel_names else []


@cache
def passes(cell: Cell) -> Assessment | None:
    try:
        assessment = make_plan(cell, Finder(online=False), {}).assessment
    except ImgbuildError:
        return None
    known = all(assessment.archs[arch].verdict != "unknown" for arch in cell.archs)
    return assessment if assessment.ok and known else None


def _candidates(cell: Cell) -> Iterator[Cell]:
    """Nearest version first, the newer on a tie; within a version, fewest keys dropped first."""
    versions = sorted({*releases(cell.framework), cell.version}, key=Version)
    here = versions.index(cell.version)
    stated = [key for key in _PINS if getattr(cell, key)]
    for index in sorted(range(len(versions)), key=lambda i: (abs(i - here), -i)):
        for count in range(len(stated) + 1):
            for dropped in itertools.combinations(stated, count):
                changes: dict[str, Any] = dict.fromkeys(dropped)
                yield replace(cell, version=versions[index], **changes)


def nearest(cell: Cell) -> Cell | None:
    return next(filter(passes, _candidates(cell)), None)


def _describe(cell: Cell, found: Cell) -> str:
    archs = [(passes(found) or Assessment()).archs[arch] for arch in found.archs]
    drivers = [support.min_driver for support in archs if support.min_driver]
    dropped = [f"`{key}`" for key in _PINS if getattr(cell, key) != getattr(found, key)]
    return (
        f"Version {found.version}"
        + (f" with {listing(dropped)} left out" if dropped else "")
        + f" serves {listing(found.archs)}"
        + (" natively" if all(support.verdict == "native" for support in archs) else "")
        + (f", with driver {max(drivers, key=numbers)} or newer" if drivers else "")
        + f": {row(found)}"
    )


@cache
def proposal(cell: Cell) -> str | None:
    with_jit = replace(cell, allow_jit=True)
    or_wait = (
        f" Or accept the wait: {row(with_jit)}" if not passes(cell) and passes(with_jit) else ""
    )
    if found := nearest(cell):
        return _describe(cell, found) + or_wait
    if not releases(cell.framework):
        return or_wait.replace(" Or accept", "Accept") or None
    rows, left = _split(cell)
    parts = []
    if rows and not left:
        parts.append(f"No one release serves {listing(cell.archs)}. Split the row:")
    elif rows:
        parts.append("These pass:")
    parts += [row(each) for each in rows]
    if left:
        rest = replace(cell, archs=left)
        limit = f" with driver {cell.driver}" if cell.driver else ""
        parts.append(f"No catalogued release serves {listing(left)}{limit}.")
        for looser in (replace(rest, driver=None), replace(rest, driver=None, allow_jit=True)):
            if found := nearest(looser):
                parts.append(_describe(cell, found))
                break
    return " ".join(parts) + or_wait


def _split(cell: Cell) -> tuple[list[Cell], tuple[str, ...]]:
    """Few rows that cover the targets between them, and the targets that none covers."""
    rows: list[Cell] = []
    left = cell.archs
    while left:
        options = (
            replace(each, archs=tuple(a for a in left if passes(replace(each, archs=(a,)))))
            for each in _candidates(cell)
        )
        best = max(
            (o for o in options if o.archs and passes(o)), key=lambda o: len(o.archs), default=None
        )
        if not best:
            break
        rows.append(best)
        left = tuple(arch for arch in left if arch not in best.archs)
    return rows, left
