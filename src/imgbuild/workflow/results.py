"""Putting the steps' results together as what a command prints and a run record stores."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import fields, replace

from imgbuild.choose.propose import as_yaml
from imgbuild.manifest import Manifest
from imgbuild.model import (
    AMD64,
    NO_RELEASE,
    RELEASE,
    Assessment,
    Built,
    Cell,
    CellResult,
    Finding,
    Held,
    ImageRef,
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


class Refused(Exception):
    """Ends a cell early, with all that is known of it."""

    def __init__(self, found: CellResult) -> None:
        self.result = replace(found, status="failed")


def row_key(cell: Cell) -> str:
    """A hash of the row without its paths. It tells whether a run record is of today's row."""
    packages, config = cell.requirements.packages, cell.config
    values = {**vars(cell.targets), **vars(cell.requirements), **vars(packages), **vars(config)}
    values |= {"id": cell.id, "packages": packages.named, "brought": packages.transitive}
    changed = (each.name for each in fields(config) if values[each.name] != each.default)
    stated = [(key, values[key]) for key in _HASHED_KEYS if values[key]]
    stated += ((key, values[key]) for key in changed if key not in (*_HASHED_KEYS, "copy"))
    if cell.targets.cpu or cell.platform != AMD64:
        stated.append(("platform", cell.platform))
    text = repr([*stated, *(copy.destination for copy in config.copy)])
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def remarks(cell: Cell, own: OwnDockerfile | None = None) -> list[Finding]:
    """Notes on the row's files, and on what its Dockerfile fetches that no hash follows."""
    found = [Finding("harmless", "info", n, "Nothing.") for n in cell.requirements.project.notes]
    for secret in map(Secret.parse, cell.config.secrets if cell.config.dockerfile else ()):
        if not secrets.read(secret, cell.requirements.project.folder):
            message = f"the secret {secret.origin} is not set, so the Dockerfile goes without it"
            found.append(Finding("harmless", "info", message, "Nothing, if it is optional."))
    if cell.is_as_written:
        message = (
            f"{cell.config.dockerfile} is not locked: only --upgrade fetches its downloads anew"
        )
        fix = "Run `matrix build --upgrade` on a schedule, or lock it with `init --from IMAGE`."
        found.append(Finding("harmless", "info", message, fix, own.downloads if own else ()))
    elif own and own.downloads:
        message = f"a change in what {own.name} downloads with ADD causes no rebuild"
        fix = "Give each a `--checksum`, or an address that names one version."
        found.append(Finding("harmless", "info", message, fix, own.downloads))
    return found


def _named(cell: Cell, finding: Finding) -> Finding:
    """Add the rows that a finding proposes to its fix. Only here is the cell's name known."""
    if not isinstance(finding.remedy, Split) or finding.remedy.is_in_fix:
        return finding
    rows = " ".join(map(as_yaml, finding.remedy.named(cell.name)))
    remedy = replace(finding.remedy, is_in_fix=True)
    return replace(finding, fix=f"{finding.fix} Split the row: {rows}", remedy=remedy)


def result(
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
    every = (*findings, *assessment.findings, *(each.warning for each in held))
    found = tuple(dict.fromkeys(_named(cell, finding) for finding in every))
    release = cell.release or NO_RELEASE
    return CellResult(
        id=cell.id,
        framework=wanted.framework,
        version=wanted.version,
        resolved=resolved or (None if wanted.floats else wanted.version) or None,
        packages=assessment.packages,
        status=status or ("passed" if Assessment(findings=found).ok else "failed"),
        note=note,
        targets=cell.targets.archs,
        labels={name: text.replace(RELEASE, release) for name, text in cell.config.labels},
        stacks=assessment.stacks,
        archs=assessment.archs,
        findings=found,
        held=tuple(held),
        changes=tuple(changes),
        row=row_key(cell),
        platform=cell.platform,
        is_part=cell.is_part,
        is_cpu=cell.targets.cpu,
        release=cell.release,
    )


def of_image(
    cell: Cell, sealed: Manifest, image: ImageRef, base: str | None, tested: TestRun
) -> CellResult:
    """The result for a sealed image. `base` is what --base named."""
    archs = {
        arch: replace(support, basis="tested") if arch in tested.on_gpus else support
        for arch, support in sealed.archs.items()
    }
    findings = (*sealed.findings, *tested.findings)
    assessment = replace(sealed.assessment, archs=archs, findings=findings)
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
    found = result(cell, assessment=assessment, resolved=sealed.version)
    found = replace(found, framework=sealed.framework, held=sealed.held)
    return replace(found, image=image, tests=tested.tests, built=built)


def stale(record: CellResult, why: str) -> CellResult:
    return replace(record, status="skipped", note=f"stale: {why}", is_stale=True)


def evidence_of(failure: CellResult) -> str:
    """Return the one line that best shows a failure."""
    errors = [finding for finding in failure.findings if finding.severity == "error"]
    lines = [line for finding in errors for line in finding.evidence] or [errors[0].message]
    raised = (re.search(r"\w+(Error|Exception): .*", line) for line in lines)
    return clean(next((match[0] for match in raised if match), lines[0]))[:300]
