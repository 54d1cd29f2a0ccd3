"""`matrix check` for one cell: its plan, or its refusal with a way out."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from imgbuild import frameworks
from imgbuild.choose.build import Plan, make_plan
from imgbuild.choose.finder import Finder
from imgbuild.choose.propose import nearest, passes, proposal
from imgbuild.errors import CellFailed
from imgbuild.model import Assessment, Cell, Finding
from imgbuild.reference import tables
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.judge import unknown


def question(cell: Cell) -> Cell:
    """The cell less everything that has no bearing on which GPUs a published build serves."""
    return Cell(
        id="",
        framework=cell.framework,
        version=cell.version,
        archs=cell.archs,
        cuda=cell.cuda,
        cudnn=cell.cudnn,
        python=cell.python,
        driver=cell.driver,
        allow_jit=cell.allow_jit,
    )


def predict(cell: Cell, pins: Mapping[str, str], finder: Finder) -> tuple[Plan | None, Assessment]:
    """Raises `Unavailable` if the cell needs a measurement that cannot be made."""
    try:
        plan = make_plan(cell, finder, pins)
    except CellFailed as refusal:
        assessment = Assessment(archs=unknown(cell.archs, "predicted"), findings=(refusal.finding,))
        # The fault is in a key that a proposal does not have, or in a file and not in the row.
        if passes(question(cell)) or (
            refusal.finding.cause == "cuda-library-mismatch" and cell.demanded("cuda")
        ):
            return None, assessment
        return None, _with_proposal(cell, assessment, keep_fix=True)
    return plan, _with_proposal(cell, plan.assessment, keep_fix=False)


def _has_dropped_them(cell: Cell) -> bool:
    is_old = (50 <= tables.number(arch) < 75 for arch in cell.archs)
    return any(is_old) and numbers(cell.version) >= (2, 8) and not (cell.cuda or cell.wheel)


def _against(cell: Cell, proposed: Cell | None) -> list[str]:
    """The lines of the row's files that a proposal would clash with."""
    if not proposed:
        return []
    bounds = [
        b for b in cell.demanded("framework") if proposed.version not in SpecifierSet(b.specifier)
    ]
    return [b.origin for b in (*bounds, *(() if proposed.cuda else cell.demanded("cuda")))]


def _with_proposal(cell: Cell, assessment: Assessment, *, keep_fix: bool) -> Assessment:
    if assessment.ok or cell.arm_targets or not (way_out := proposal(question(cell))):
        return assessment
    if frameworks.ALL[cell.framework].has_own_index and _has_dropped_them(cell):
        way_out += " Or try `cuda: 12.6`, a build on PyTorch's own index that keeps older GPUs."
    if origins := _against(cell, nearest(question(cell))):
        way_out += f" For another version, change {listing(origins)} too."
    if cell.wheel or cell.index:
        way_out = f"Of the builds on the default index: {way_out}"

    def improve(finding: Finding) -> Finding:
        keep = keep_fix or finding.cause == "driver-too-old"
        return replace(finding, fix=f"{finding.fix} {way_out}" if keep else way_out)

    findings = (improve(f) if f.severity == "error" else f for f in assessment.findings)
    return replace(assessment, findings=tuple(findings))
