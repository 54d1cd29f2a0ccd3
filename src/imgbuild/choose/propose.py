"""For a row that is refused, the nearest row that passes. Each proposal is checked first."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from packaging.version import Version

from imgbuild import frameworks
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import choose
from imgbuild.errors import ImgbuildError
from imgbuild.model import Assessment, Requirements, Targets
from imgbuild.support.text import listing, numbers

_PINS = ("cuda", "cudnn", "python")


@dataclass(frozen=True)
class BareRow:
    """A row with only a framework's published release and its targets. It prints as YAML."""

    framework: str
    version: str
    targets: Targets
    cuda: str | None = None
    cudnn: str | None = None
    python: str | None = None

    @classmethod
    def of(cls, wanted: Requirements, targets: Targets) -> "BareRow":
        pins = (getattr(wanted, key) for key in _PINS)
        return cls(wanted.framework, wanted.version, replace(targets, arm_targets=()), *pins)

    def aimed(self, **changes: Any) -> "BareRow":
        return replace(self, targets=replace(self.targets, **changes))

    def __str__(self) -> str:
        keys = {key: getattr(self, key) for key in ("framework", "version", *_PINS)}
        archs = ", ".join([*self.targets.archs, *self.targets.cards])
        keys |= {"driver": self.targets.driver, "archs": f"[{archs}]"}
        keys["allow_jit"] = "true" if self.targets.allow_jit else None
        return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items() if value) + "}"


def releases(framework: str) -> list[str]:
    return frameworks.ALL[framework].releases() if frameworks.ALL[framework].wheel_names else []


@cache
def passes(row: BareRow) -> Assessment | None:
    """The row's verdicts, if the catalogue alone shows that it serves its targets."""
    pins = {key: getattr(row, key) for key in _PINS}
    wanted = Requirements(framework=row.framework, version=row.version, **pins)
    try:
        assessment = choose(wanted, row.targets, Finder(online=False), {}).assessment
    except ImgbuildError:
        return None
    known = all(assessment.archs[arch].verdict != "unknown" for arch in row.targets.archs)
    return assessment if assessment.ok and known else None


def _candidates(row: BareRow) -> Iterator[BareRow]:
    """The nearest version comes first, or the newer of two. Then the fewest keys are dropped."""
    versions = sorted({*releases(row.framework), row.version}, key=Version)
    here = versions.index(row.version)
    stated = [key for key in _PINS if getattr(row, key)]
    for index in sorted(range(len(versions)), key=lambda i: (abs(i - here), -i)):
        for count in range(len(stated) + 1):
            for dropped in itertools.combinations(stated, count):
                changes: dict[str, Any] = dict.fromkeys(dropped)
                yield replace(row, version=versions[index], **changes)


def nearest(row: BareRow) -> BareRow | None:
    return next(filter(passes, _candidates(row)), None)


def _describe(row: BareRow, found: BareRow) -> str:
    archs = [(passes(found) or Assessment()).archs[arch] for arch in found.targets.archs]
    drivers = [support.min_driver for support in archs if support.min_driver]
    dropped = [f"`{key}`" for key in _PINS if getattr(row, key) != getattr(found, key)]
    return (
        f"Version {found.version}"
        + (f" with {listing(dropped)} left out" if dropped else "")
        + f" serves {listing(found.targets.archs)}"
        + (" natively" if all(support.verdict == "native" for support in archs) else "")
        + (f", with driver {max(drivers, key=numbers)} or newer" if drivers else "")
        + f": {found}"
    )


@cache
def proposal(row: BareRow) -> str | None:
    with_jit = row.aimed(allow_jit=True)
    jit_helps = not passes(row) and passes(with_jit)
    or_wait = f" Or accept the wait: {with_jit}" if jit_helps else ""
    if found := nearest(row):
        return _describe(row, found) + or_wait
    if not releases(row.framework):
        return f"Accept the wait: {with_jit}" if jit_helps else None
    rows, left = _split(row)
    parts = []
    if rows and not left:
        parts.append(f"No one release serves {listing(row.targets.archs)}. Split the row:")
    elif rows:
        parts.append("These pass:")
    parts += map(str, rows)
    if left:
        limit = f" with driver {row.targets.driver}" if row.targets.driver else ""
        parts.append(f"No catalogued release serves {listing(left)}{limit}.")
        any_driver = row.aimed(archs=left, driver=None)
        if found := nearest(any_driver) or nearest(any_driver.aimed(allow_jit=True)):
            parts.append(_describe(row, found))
    return " ".join(parts) + or_wait


def _split(row: BareRow) -> tuple[list[BareRow], tuple[str, ...]]:
    """A few rows that serve the targets between them, and the targets that no row serves."""
    rows: list[BareRow] = []
    left = row.targets.archs
    while left:
        narrowed = (
            each.aimed(archs=tuple(arch for arch in left if passes(each.aimed(archs=(arch,)))))
            for each in _candidates(row)
        )
        usable = (each for each in narrowed if each.targets.archs and passes(each))
        if not (best := max(usable, key=lambda each: len(each.targets.archs), default=None)):
            break
        rows.append(best)
        left = tuple(arch for arch in left if arch not in best.targets.archs)
    return rows, left
