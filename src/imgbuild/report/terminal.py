"""Results as styled text. Nothing here is read as markup, and nothing is printed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rich.text import Text

from imgbuild.model import Assessment, Finding, Package, RunRecord, Size
from imgbuild.reference import tables
from imgbuild.reference.cards import label
from imgbuild.report import summary
from imgbuild.report.gpus import describe_gpus
from imgbuild.support.text import clean, some_of

_STYLES = {
    **dict.fromkeys(("passed", "native"), "green"),
    **dict.fromkeys(("failed", "error", "unsupported"), "red"),
    **dict.fromkeys(("warning", "jit", "unknown", "skipped"), "yellow"),
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Text:
    """Make a table that is never wrapped or cut, so that a CI log can be searched.

    Empty columns are left out.
    """
    body = [[clean(value) for value in row] for row in rows]
    used = [n for n in range(len(header)) if any(row[n] for row in body)]
    widths = {n: max(len(row[n]) for row in (header, *body)) for n in used}
    text = Text()
    for row in (header, *body):
        for n in used:
            value = row[n] if n == used[-1] else row[n].ljust(widths[n] + 2)
            text.append(value, "bold" if row is header else _STYLES.get(row[n]))
        text.append("\n")
    return text


def findings(found: Iterable[Finding], names: Sequence[str] = ()) -> Text:
    text = Text()
    for finding in found:
        if finding.cause == "harmless" and not finding.evidence:
            text.append(f"note: {clean(finding.message)}\n", "dim")
            continue
        text.append(f"\n{finding.severity}", _STYLES.get(finding.severity, "dim"))
        text.append(f": {clean(finding.message)}", "bold")
        text.append(f" [{finding.cause}]\n", "dim")
        lines = [("in", some_of(names, 5))] if names else []
        lines += [*(("why", each) for each in finding.evidence), ("fix", finding.fix)]
        for key, value in lines:
            text.append(f"  {key:<5} {' '.join(clean(value).split())}\n")
    return text


def _packages(packages: Sequence[Package], archs: Sequence[str]) -> Text:
    header, *rows = summary.package_rows(packages, archs)
    return table(header, rows) if rows else Text()


def _without_verdicts(result: RunRecord) -> RunRecord:
    errors = tuple(finding for finding in result.findings if finding.severity == "error")
    return replace(
        result, archs={}, packages=(), tests=(), features={}, findings=errors, resolved=None
    )


def cells(results: Sequence[RunRecord], *, brief: bool = False) -> Text:
    """Describe each cell's result.

    `brief` is for a command that comes after the one that has shown the verdicts.
    """
    if brief:
        results = [_without_verdicts(r) if r.status != "failed" else r for r in results]
    tested = any(result.tests for result in results)
    header = ["cell", "status", "targets", "oldest driver", "CPU tests", "GPU tests", "tag", "note"]
    text = table(
        header,
        (
            [
                result.title,
                result.status,
                summary.targets(result) if result.archs else "",
                summary.oldest_driver(result) if result.archs else "",
                *(
                    [summary.tests(result, "cpu"), summary.tests(result, "gpu")]
                    if tested
                    else ["", ""]
                ),
                summary.usual_tag(result),
                result.note,
            ]
            for result in results
        ),
    )
    shared: dict[Finding, list[str]] = {}
    for result in results:
        shown = summary.shown_packages(result.packages)
        title = result.title
        if result.resolved not in (None, result.version):
            title += f": {result.framework} {result.resolved}"
        lines = [
            *describe_gpus(result),
            *summary.describe_features(result.features),
            *result.changes,
            *(summary.changes(result.release_state.diff) if result.release_state.diff else ()),
        ]
        title += ", since the previous image" if result.release_state.diff else ""
        if lines or shown or title != result.title:
            text.append(f"\n{title}\n", "bold")
            text.append(_packages(shown, result.targets))
            text.append("".join(f"  {clean(change)}\n" for change in lines))
        for finding in result.findings:
            shared.setdefault(finding, []).append(result.title)
    for finding, names in sorted(shared.items(), key=lambda item: item[0].severity == "error"):
        text.append(findings([finding], names if len(results) > 1 else ()))
    return text


def audit(assessment: Assessment, targets: Sequence[str], sizes: Sequence[Size]) -> Text:
    text = table(
        ["stack", "built for CUDA", "cuDNN", "installed CUDA", "cuDNN"],
        (
            [
                f"{stack.name} {stack.version or ''}",
                *(
                    v or "-"
                    for each in (stack.built_for, stack.installed)
                    for v in (each.cuda, each.cudnn)
                ),
            ]
            for stack in assessment.stacks
        ),
    )
    text = text + "\n" if assessment.stacks else Text()
    if shown := summary.shown_packages(assessment.packages):
        text.append(_packages(shown, targets or tables.COMMON_ARCHS) + "\n")
    rows = (
        [
            label(arch),
            support.verdict,
            support.basis,
            support.min_driver or "-",
            "requested" if arch in targets else "",
        ]
        for arch, support in assessment.archs.items()
        if arch in targets or arch in tables.DESKTOP_ARCHS
    )
    text.append(table(["GPU", "verdict", "basis", "oldest driver", ""], rows))
    if lines := summary.describe_features(assessment.features):
        text.append("".join(f"\n{clean(line)}" for line in lines) + "\n")
    if sizes[1:]:
        total = summary.amount(sum(each.bytes for each in sizes))
        text.append(clean(f"\n{total} unpacked. Largest: {summary.largest(sizes)}\n"))
    return text.append(findings(assessment.findings))
