"""Choosing a framework's build, and adding a row that would pass to each refusal."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from imgbuild import frameworks
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import FrameworkChoice, choose
from imgbuild.choose.propose import BareRow, find_nearest_row, passes, split, write_proposal
from imgbuild.errors import CellFailed
from imgbuild.model import Assessment, Finding, Requirements, Targets
from imgbuild.reference import tables
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.per_gpu import mark_unknown

# A proposal is checked on the default base, and its fix would hide the one for these.
_NOT_THE_RELEASE = {"executable-stack", "driver-too-new", "platform-mismatch"}


def predict(
    wanted: Requirements,
    targets: Targets,
    pins: Mapping[str, str],
    finder: Finder,
    stated: str = "",
) -> FrameworkChoice | Assessment:
    """Return a choice that supports the targets, or else an assessment that says why none does.

    `stated` is the row's own `version`, where `wanted` has one release that it may stand for.
    """
    try:
        choice = choose(wanted, targets, finder, pins)
    except CellFailed as failure:
        refusal = Assessment(
            archs=mark_unknown(targets.archs, "predicted"), findings=(failure.finding,)
        )
        is_from_a_file = failure.finding.cause == "cuda-library-mismatch" and wanted.bounds_on(
            "cuda"
        )
        if is_from_a_file or targets.cpu or passes(BareRow.of(wanted, targets)):
            return refusal  # another version of the framework would not help
        return _add_proposal(wanted, targets, refusal, stated, keep_fix=True)
    if choice.assessment.ok:
        return choice
    return _add_proposal(wanted, targets, choice.assessment, stated, keep_fix=False)


def _find_clashing_lines(wanted: Requirements, proposed: BareRow) -> list[str]:
    """Return the lines of the row's dependency files that do not allow a proposal."""
    of_framework = wanted.bounds_on("framework")
    bounds = [b for b in of_framework if proposed.version not in SpecifierSet(b.specifier)]
    return [b.origin for b in (*bounds, *(() if proposed.cuda else wanted.bounds_on("cuda")))]


def _add_proposal(
    wanted: Requirements, targets: Targets, refusal: Assessment, stated: str, *, keep_fix: bool
) -> Assessment:
    row = BareRow.of(wanted, targets)
    causes = {finding.cause for finding in refusal.findings}
    if causes & _NOT_THE_RELEASE or not (advice := write_proposal(row)):
        return refusal
    gpus = list(map(tables.number, targets.archs))
    has_old_gpu = any(50 <= gpu < 75 for gpu in gpus) and max(gpus) < 100
    drops_old_gpus = numbers(wanted.version) >= (2, 8) and not (wanted.cuda or wanted.wheel)
    if frameworks.ALL[wanted.framework].has_own_index and has_old_gpu and drops_old_gpus:
        advice += " Or try `cuda: 12.6`, a build on PyTorch's own index that keeps older GPUs."
    if (proposed := find_nearest_row(row)) and (origins := _find_clashing_lines(wanted, proposed)):
        advice += f" For another version, change {listing(origins)} too."
    if wanted.wheel or wanted.index:
        advice = f"Of the builds on the default index: {advice}"

    rows = split(row, stated or wanted.version)

    def improve(finding: Finding) -> Finding:
        keep = keep_fix or finding.cause == "driver-too-old"
        fix = f"{finding.fix} {advice}" if keep else advice
        return replace(finding, fix=fix, remedy=rows or finding.remedy)

    findings = (improve(f) if f.severity == "error" else f for f in refusal.findings)
    return replace(refusal, findings=tuple(findings))
