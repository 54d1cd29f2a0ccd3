"""For a row that is refused, the nearest row that passes. Each proposal is checked first."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from packaging.version import Version

from imgbuild import frameworks
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import choose
from imgbuild.errors import ImgbuildError
from imgbuild.model import AMD64, Assessment, Platform, Requirements, Split, Targets
from imgbuild.support.text import agree, listing, numbers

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

    def keys(self) -> dict[str, str]:
        keys = {key: getattr(self, key) for key in ("framework", "version", *_PINS)}
        archs = ", ".join([*self.targets.archs, *self.targets.cards])
        keys |= {"driver": self.targets.driver, "archs": f"[{archs}]"}
        keys["platforms"] = self.targets.platform != AMD64 and f"[{self.targets.platform}]"
        keys["allow_jit"] = self.targets.allow_jit and "true"
        return {key: value for key, value in keys.items() if value}

    def __str__(self) -> str:
        return format_as_yaml(self.keys())


def format_as_yaml(keys: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items()) + "}"


def list_releases(framework: str, platform: Platform = AMD64) -> list[str]:
    known = frameworks.ALL[framework]
    return known.releases(platform) if known.wheel_names else []


@cache
def passes(row: BareRow) -> Assessment | None:
    """Return the row's verdicts, if the catalogue alone shows that it supports its targets."""
    pins = {key: getattr(row, key) for key in _PINS}
    wanted = Requirements(framework=row.framework, version=row.version, **pins)
    try:
        finder = Finder(online=False, platform=row.targets.platform)
        assessment = choose(wanted, row.targets, finder, {}).assessment
    except ImgbuildError:
        return None
    known = all(assessment.archs[arch].verdict != "unknown" for arch in row.targets.archs)
    return assessment if assessment.ok and known else None


def _list_candidates(row: BareRow) -> Iterator[BareRow]:
    """Yield the rows to propose.

    The nearest version comes first, or the newer of two. Then the fewest keys are dropped.
    """
    versions = sorted(
        {*list_releases(row.framework, row.targets.platform), row.version}, key=Version
    )
    here = versions.index(row.version)
    stated = [key for key in _PINS if getattr(row, key)]
    for index in sorted(range(len(versions)), key=lambda i: (abs(i - here), -i)):
        for count in range(len(stated) + 1):
            for dropped in itertools.combinations(stated, count):
                changes: dict[str, Any] = dict.fromkeys(dropped)
                yield replace(row, version=versions[index], **changes)


def find_nearest_row(row: BareRow) -> BareRow | None:
    return next(filter(passes, _list_candidates(row)), None)


def _describe(row: BareRow, found: BareRow) -> str:
    archs = [(passes(found) or Assessment()).archs[arch] for arch in found.targets.archs]
    drivers = [support.min_driver for support in archs if support.min_driver]
    dropped = [f"`{key}`" for key in _PINS if getattr(row, key) != getattr(found, key)]
    return (
        f"Version {found.version}"
        + (f" with {listing(dropped)} left out" if dropped else "")
        + f" supports {listing(found.targets.archs)}"
        + (" natively" if all(support.verdict == "native" for support in archs) else "")
        + (f", with driver {max(drivers, key=numbers)} or newer" if drivers else "")
        + f": {found}"
    )


@cache
def write_proposal(row: BareRow) -> str | None:
    with_jit = row.aimed(allow_jit=True)
    jit_helps = not passes(row) and passes(with_jit)
    or_wait = f" Or accept the wait: {with_jit}" if jit_helps else ""
    if found := find_nearest_row(row):
        return _describe(row, found) + or_wait
    if not list_releases(row.framework, row.targets.platform):
        return f"Accept the wait: {with_jit}" if jit_helps else None
    rows, left = _split(row)
    if rows and not left:
        return f"No one release supports {listing(row.targets.archs)}.{or_wait}"
    parts = ["These pass:", *map(str, rows)] if rows else []
    if left:
        limit = f" with driver {row.targets.driver}" if row.targets.driver else ""
        parts.append(f"No catalogued release supports {listing(left)}{limit}.")
        any_driver = row.aimed(archs=left, driver=None)
        if found := find_nearest_row(any_driver) or find_nearest_row(
            any_driver.aimed(allow_jit=True)
        ):
            parts.append(_describe(row, found))
    return " ".join(parts) + or_wait


def split(row: BareRow, stated: str) -> Split | None:
    """Return rows that together support GPUs which no single release supports.

    They keep a `stated` version that floats.
    """
    rows, left = ([], ()) if find_nearest_row(row) else _split(row)
    if left or len(rows) < 2:
        return None

    def keys(each: BareRow) -> dict[str, str]:
        floats = stated == "latest" or (stated.endswith("*") and agree(stated, each.version))
        return each.keys() | ({"version": stated} if floats else {})

    return Split(tuple(tuple(keys(each).items()) for each in rows))


@cache
def _split(row: BareRow) -> tuple[list[BareRow], tuple[str, ...]]:
    """Return the fewest rows that support the targets between them, and the targets that no row
    supports.

    A release supports a range of GPUs, so the widest that has the newest GPU is always a best
    start.
    """
    rows: list[BareRow] = []
    left, unserved = row.targets.archs, list[str]()
    while left:
        narrowed = (
            each.aimed(archs=tuple(arch for arch in left if passes(each.aimed(archs=(arch,)))))
            for each in _list_candidates(row)
            if passes(each.aimed(archs=left[-1:]))
        )
        best = max(filter(passes, narrowed), key=lambda each: len(each.targets.archs), default=None)
        if best:
            rows.append(best)
        else:
            unserved.insert(0, left[-1])
        left = tuple(a for a in left[:-1] if not best or a not in best.targets.archs)
    return rows, tuple(unserved)
