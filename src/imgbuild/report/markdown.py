"""A job summary, and the table of releases against GPUs."""

import re
from collections.abc import Iterable, Sequence

from imgbuild.model import Assessment, RunRecord
from imgbuild.reference import tables
from imgbuild.report import summary
from imgbuild.report.gpus import describe_gpus
from imgbuild.support.text import clean


def escape(text: str) -> str:
    """Escape text, so that it makes no tag, link, emphasis, mention or table cell."""
    text = " ".join(clean(text).split())
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def markdown(results: Sequence[RunRecord]) -> str:
    ids = {result.id for result in results}
    passed = ids - {result.id for result in results if result.status != "passed"}
    lines = [
        f"## imgbuild: {len(passed)} of {len(ids)} cells passed",
        "",
        "| Cell | Status | Targets | Oldest driver | Size | CPU tests | GPU tests | Note |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for result in results:
        values = (
            result.title,
            result.status,
            summary.targets(result),
            summary.oldest_driver(result),
            summary.size(result),
            summary.tests(result, "cpu"),
            summary.tests(result, "gpu"),
            result.note,
        )
        lines.append(f"| {' | '.join(map(escape, values))} |")
    for result in results:
        items = [
            f"- Pull: {escape(command)}" for command in [summary.pull_command(result)] if command
        ]
        items += [
            f"- Label {escape(name)}: {escape(value)}" for name, value in result.labels.items()
        ]
        if shown := summary.shown_packages(result.packages):
            header, *rows = (
                f"| {' | '.join(map(escape, row))} |"
                for row in summary.package_rows(shown, result.targets)
            )
            items[:0] = [header, "|---" * (header.count(" | ") + 1) + "|", *rows, ""]
        items += [f"- GPU {escape(line)}" for line in describe_gpus(result)]
        items += [
            f"- Feature {escape(line)}" for line in summary.describe_features(result.features)
        ]
        items += [f"- Moved: {escape(change)}" for change in result.changes]
        items += (
            [f"- Largest: {escape(summary.largest(result.built.sizes))}"]
            if result.built.sizes
            else []
        )
        if result.release_state.diff:
            items.append("- Since the previous image:")
            items += (f"  - {escape(line)}" for line in summary.changes(result.release_state.diff))
        for finding in result.findings:
            items.append(
                f"- **{finding.severity}** ({escape(finding.cause)}): {escape(finding.message)}"
            )
            items += [f"  - Why: {escape(line)}" for line in finding.evidence]
            items.append(f"  - Fix: {escape(finding.fix)}")
        lines += ["", f"### {escape(result.title)}", "", *items] if items else []
    return "\n".join(lines) + "\n"


def releases_table(releases: Iterable[Assessment]) -> str:
    marks = {"native": "N", "jit": "J", "unsupported": "-", "unknown": "?"}
    header = ["Release", "CUDA", "cuDNN", *(arch[3:] for arch in tables.DESKTOP_ARCHS)]
    rows = [header, ["---"] * len(header)]
    for release in releases:
        stack = release.stacks[0]
        built = [stack.built_for.cuda or "", stack.built_for.cudnn or ""]
        verdicts = (marks[support.verdict] for support in release.archs.values())
        rows.append([f"{stack.name} {stack.version}", *built, *verdicts])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
