"""Putting the steps' results together as what a command prints and a run record stores."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from imgbuild.choose.propose import format_as_yaml
from imgbuild.errors import ImgbuildError
from imgbuild.manifest import Manifest
from imgbuild.model import (
    AMD64,
    Assessment,
    Built,
    Cell,
    CellResult,
    Finding,
    Held,
    ImageRef,
    RowKind,
    RunRecord,
    Secret,
    Split,
    Status,
    TestRun,
)
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.support import secrets
from imgbuild.support.text import clean

# Run records store a hash of these in this order, so the list never changes.
_HASHED_KEYS = """
    id framework version archs arm_targets cuda cudnn python driver allow_jit base packages
    constraints hashes apt env labels user workdir command tests devel optional without compiler
    sources from_source only_wheels overrides prereleases brought conda cuda_from build_env secrets
    run entrypoint expose volumes healthcheck
""".split()  # noqa: SIM905


_NOT_HASHED = ("copy", "cache_from", "cache_to", "tested_on")


class Refused(Exception):
    """Ends a cell early, with all that is known of it."""

    def __init__(self, result: CellResult) -> None:
        self.result = replace(RunRecord.of(result), status="failed")


class Unfinished(Exception):
    """Ends a cell with an error that is not the cell's fault, and with the results so far."""

    def __init__(self, result: CellResult, error: ImgbuildError) -> None:
        self.result, self.error = result, error


def hash_row(cell: Cell) -> str:
    """Hash the row without its paths. The hash tells whether a run record is of today's row."""
    packages, config = cell.requirements.packages, cell.config
    values = {**vars(cell.targets), **vars(cell.requirements), **vars(packages), **vars(config)}
    values |= {"id": cell.id, "packages": packages.named, "brought": packages.transitive}
    changed = (each.name for each in fields(config) if values[each.name] != each.default)
    stated = [(key, values[key]) for key in _HASHED_KEYS if values[key]]
    stated += ((key, values[key]) for key in changed if key not in (*_HASHED_KEYS, *_NOT_HASHED))
    if cell.targets.cpu or cell.platform != AMD64:
        stated.append(("platform", cell.platform))
    text = repr([*stated, *(copy.destination for copy in config.copy)])
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def list_notes(cell: Cell, dockerfile: OwnDockerfile | None = None) -> list[Finding]:
    """Return notes on the row's files, and on downloads that no hash follows."""
    notes = [Finding("harmless", "info", n, "Nothing.") for n in cell.requirements.project.notes]
    for secret in map(Secret.parse, cell.config.secrets if cell.config.dockerfile else ()):
        if not secrets.read(secret, cell.requirements.project.folder):
            message = (
                f"the secret {secret.origin} is not set, so the Dockerfile is built without it"
            )
            notes.append(Finding("harmless", "info", message, "Nothing, if it is optional."))
    if cell.kind is RowKind.DOCKERFILE:
        message = f"{cell.config.dockerfile} is not locked: only --upgrade repeats its downloads"
        fix = "Run `matrix build --upgrade` on a schedule, or lock it with `init --from IMAGE`."
        notes.append(
            Finding("harmless", "info", message, fix, dockerfile.downloads if dockerfile else ())
        )
    elif dockerfile and dockerfile.downloads:
        message = f"a change in what {dockerfile.name} downloads with ADD causes no rebuild"
        fix = "Give each a `--checksum`, or a URL that names one version."
        notes.append(Finding("harmless", "info", message, fix, dockerfile.downloads))
    return notes


def _complete_fix(cell: Cell, finding: Finding) -> Finding:
    """Choose the fix for the cell's kind of row, and add any rows that the finding proposes."""
    if not cell.has_lockfile:
        return finding.for_dockerfile(cell.dockerfile_name)
    finding = replace(finding, dockerfile_fix=None)
    if not isinstance(finding.remedy, Split) or finding.remedy.is_in_fix:
        return finding
    rows = " ".join(map(format_as_yaml, finding.remedy.named(cell.name)))
    remedy = replace(finding.remedy, is_in_fix=True)
    return replace(finding, fix=f"{finding.fix} Split the row: {rows}", remedy=remedy)


def make_result(
    cell: Cell,
    status: Status | None = None,
    note: str = "",
    *,
    assessment: Assessment | None = None,
    resolved: str | None = None,
    changes: Sequence[str] = (),
    findings: Sequence[Finding] = (),
    held: Sequence[Held] = (),
) -> CellResult:
    """Make a cell's result. Without a `status`, it has passed unless a finding is an error."""
    wanted, assessment = cell.requirements, assessment or Assessment()
    all_findings = (*findings, *assessment.findings, *(each.warning for each in held))
    unique_findings = tuple(dict.fromkeys(_complete_fix(cell, finding) for finding in all_findings))
    return CellResult(
        id=cell.id,
        framework=wanted.framework,
        version=wanted.version,
        resolved=resolved or (None if wanted.floats else wanted.version) or None,
        packages=assessment.packages,
        status=status or ("passed" if Assessment(findings=unique_findings).ok else "failed"),
        note=note,
        targets=cell.targets.archs,
        labels={name: cell.fill(text) for name, text in cell.config.labels},
        stacks=assessment.stacks,
        archs=assessment.archs,
        findings=unique_findings,
        features=assessment.features,
        held=tuple(held),
        changes=tuple(changes),
        row=hash_row(cell),
        platform=cell.platform,
        is_part=cell.is_part,
        is_cpu=cell.targets.cpu,
        release=cell.release,
        values=dict(cell.values),
    )


def make_record(cell: Cell, status: Status, note: str = "", **known: Any) -> RunRecord:
    """Make the run record of a cell that has no image here. `known` is as for `make_result`."""
    return RunRecord.of(make_result(cell, status, note, **known))


def make_image_record(
    cell: Cell, sealed: Manifest, image: ImageRef, base: str | None, tested: TestRun
) -> RunRecord:
    """Make the run record of a sealed image. `base` is what --base named."""
    archs = {
        arch: replace(support, basis="tested") if arch in tested.on_gpus else support
        for arch, support in sealed.archs.items()
    }
    # A test's error takes the place of the audit's warning about the same cause.
    confirmed = {(each.cause, name) for each in tested.findings for name in each.features}
    open_findings = (
        f for f in sealed.findings if not confirmed & {(f.cause, n) for n in f.features}
    )
    assessment = replace(
        sealed.assessment,
        archs=archs,
        findings=(*open_findings, *tested.findings),
        features=tested.features or sealed.features,
    )
    built = Built(
        base=base,
        source=sealed.source,
        recipe=sealed.recipe,
        inputs=sealed.inputs,
        fingerprint=sealed.fingerprint,
        identity=sealed.identity or None,
        sealed_identity=sealed.sealed_identity or None,
        components=sealed.components,
        sizes=sealed.sizes,
    )
    result = make_result(cell, assessment=assessment, resolved=sealed.version)
    result = replace(
        result, framework=sealed.framework, held=sealed.held, values=sealed.values | result.values
    )
    return replace(RunRecord.of(result), image=image, tests=tested.tests, built=built)


def mark_stale(record: RunRecord, why: str) -> RunRecord:
    return replace(record, status="skipped", note=f"stale: {why}", is_stale=True)


def pick_evidence(failure: CellResult) -> str:
    """Return the one line that best shows a failure."""
    errors = [finding for finding in failure.findings if finding.severity == "error"]
    lines = [line for finding in errors for line in finding.evidence] or [errors[0].message]
    raised = (re.search(r"\w+(Error|Exception): .*", line) for line in lines)
    return clean(next((match[0] for match in raised if match), lines[0]))[:300]
