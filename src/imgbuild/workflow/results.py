"""Each step's own result, put together once as what a command prints and a run record stores."""

import hashlib
from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime

from imgbuild.manifest import Manifest
from imgbuild.model import Assessment, Cell, CellResult, Finding, Image, Origin, Status, Trial

_NOTHING, _UNMADE, _NO_IMAGE, _UNTRIED = Assessment(), Origin(), Image(), Trial()


class Refused(Exception):
    """Ends a cell early, with all that is known of it."""

    def __init__(self, found: CellResult) -> None:
        self.result = replace(found, status="failed")


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def row_key(cell: Cell) -> str:
    """A hash of the row, for a record whose cell failed before it had a lock. It has no paths."""
    placeless = replace(cell, line=0, copy=(), wheel=None)
    stated = [(f.name, getattr(placeless, f.name)) for f in fields(cell) if f.repr]
    text = repr([pair for pair in stated if pair[1]] + [copy.destination for copy in cell.copy])
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def origin_of(sealed: Manifest, source: str | None, base: str | None) -> Origin:
    return Origin(
        source=source,
        recipe=sealed.recipe,
        inputs=sealed.inputs,
        base=base,
        fingerprint=sealed.fingerprint,
        components=sealed.components,
    )


def result(
    cell: Cell,
    status: Status | None = None,
    note: str = "",
    *,
    assessment: Assessment = _NOTHING,
    resolved: str | None = None,
    origin: Origin = _UNMADE,
    image: Image = _NO_IMAGE,
    trial: Trial = _UNTRIED,
    changes: Sequence[str] = (),
    findings: Sequence[Finding] = (),
) -> CellResult:
    """Without a `status`, it has passed unless a finding is an error."""
    found = tuple(dict.fromkeys([*findings, *assessment.findings, *trial.findings]))
    return CellResult(
        id=cell.id,
        framework=cell.framework,
        version=cell.version,
        resolved=resolved or (None if cell.floats else cell.version),
        packages=assessment.packages,
        status=status or ("passed" if Assessment(findings=found).ok else "failed"),
        note=note,
        targets=cell.archs,
        labels=dict(cell.labels),
        stacks=assessment.stacks,
        archs={
            arch: replace(support, basis="tested") if arch in trial.on_gpus else support
            for arch, support in assessment.archs.items()
        },
        findings=found,
        image=image,
        tests=trial.tests,
        changes=tuple(changes),
        row=row_key(cell),
        **{field.name: getattr(origin, field.name) for field in fields(origin)},
    )


def stale(record: CellResult, why: str) -> CellResult:
    return replace(record, status="skipped", note=f"stale: {why}")
