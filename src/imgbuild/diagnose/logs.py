"""A log to findings, likeliest first. The rules are in rules.yaml."""

import bisect
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO

import yaml

from imgbuild import frameworks
from imgbuild.check import propose
from imgbuild.compat import catalogue
from imgbuild.diagnose import smi
from imgbuild.diagnose.clues import Clues
from imgbuild.model import Cell, Finding, Severity
from imgbuild.support.text import clean, listing

MAX_LINE = 64 << 10  # a longer line is read as several
MAX_FINDINGS = 50
_CHUNK = 1 << 20
_OVERLAP = 40  # lines read again with the next chunk, for a message that wraps across the two
_QUOTED = 300
# White space, quotes and their escapes, terminals' frames, and bytes that were not UTF-8.
_IGNORED = str.maketrans("", "", "\\ \t\r\n\xa0'\"`\u2018\u2019\u201c\u201d\u2502\ufffd")


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    cause: str
    match: list[str]
    message: str
    fix: str = "Nothing: it is harmless."
    severity: Severity = "error"
    weight: int = 0
    detail: str = ""
    unless: list[str] = field(default_factory=list)
    row: bool = False
    silent: bool = False


@dataclass
class _Hit:
    rule: Rule
    evidence: dict[str, None] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)


@cache
def rules() -> list[tuple[Rule, list[re.Pattern[str]]]]:
    rows = yaml.load(Path(__file__).with_name("rules.yaml").read_bytes(), yaml.CSafeLoader)
    # An optional space has nothing to apply to once spaces are gone.
    return [
        (Rule(**row), [re.compile(p.replace(" ?", "").replace(" ", "")) for p in row["match"]])
        for row in rows
    ]


def _chunks(stream: IO[bytes]) -> Iterator[list[str]]:
    """`clean` drops NULs, so the ASCII in a UTF-16 log reads as it does in UTF-8."""
    text = io.TextIOWrapper(stream, encoding="utf-8", errors="replace")
    lines: list[str] = []
    size = 0
    while line := text.readline(MAX_LINE):
        lines.append(line)
        if (size := size + len(line)) > _CHUNK:
            yield clean("".join(lines)).replace("\ufffd", "").split("\n")
            lines, size = ["".join(lines[-_OVERLAP:])[-4096:]], 0
    yield clean("".join(lines)).replace("\ufffd", "").split("\n")


def _quote(lines: list[str], skip: int) -> str:
    """The lines of a match; if long, the part where it starts, `skip` squeezed characters in."""
    text = " ".join(" ".join(lines).split())
    if len(text) <= _QUOTED:
        return text
    kept = (n for n, character in enumerate(text) if character.translate(_IGNORED))
    start = max(0, next(itertools.islice(kept, skip, None), 0) - 80)
    return (
        "..." * bool(start) + text[start : start + _QUOTED] + "..." * (start + _QUOTED < len(text))
    )


def _scan(lines: list[str], hits: dict[str, _Hit]) -> None:
    squeezed = [line.lstrip("> ").lower().translate(_IGNORED) for line in lines]
    starts = list(itertools.accumulate(map(len, squeezed), initial=0))
    text = "".join(squeezed)
    for rule, patterns in rules():
        for match in filter(None, (pattern.search(text) for pattern in patterns)):
            hit = hits.setdefault(rule.id, _Hit(rule))
            first, last = (bisect.bisect(starts, at) - 1 for at in (match.start(), match.end() - 1))
            if len(hit.evidence) < 3:
                hit.evidence[_quote(lines[first : last + 1], match.start() - starts[first])] = None
            hit.groups = hit.groups or {k: v.rstrip(".") for k, v in match.groupdict().items() if v}


def explain(stream: IO[bytes], gpus: list[smi.Gpu] | None = None) -> list[Finding]:
    hits: dict[str, _Hit] = {}
    clues = Clues(gpus=gpus or [])
    for lines in _chunks(stream):
        _scan(lines, hits)
        clues.read("\n".join(lines))
    standing = [h for h in hits.values() if not h.rule.silent and not hits.keys() & h.rule.unless]
    findings: dict[str, Finding] = {}
    for hit in sorted(standing, key=lambda hit: -hit.rule.weight):
        # One finding a cause, so that its second wording does not crowd out another cause.
        key = hit.rule.id if hit.rule.cause == "harmless" else hit.rule.cause
        findings.setdefault(key, _finding(hit, clues))
    notes = [] if clues.arch else [gpu.question() for gpu in clues.gpus]
    if "smi-works" in hits and clues.archs:
        notes.append(_machine(clues))
    return [*findings.values(), *filter(None, notes)][:MAX_FINDINGS]


def explain_text(text: str) -> list[Finding]:
    return explain(io.BytesIO(text.encode(errors="replace")))


def _finding(hit: _Hit, clues: Clues) -> Finding:
    rule = hit.rule
    values = {
        "gpu": clues.gpu(),
        "driver": f" ({clues.driver})" if clues.driver else "",
        **hit.groups,
    }
    if "library" in values:  # as the log spelt it
        spelt = re.search(re.escape(values["library"]), " ".join(hit.evidence), re.I)
        values["library"] = spelt[0] if spelt else values["library"]
    wanted = set(re.findall(r"\{(\w+)\}", rule.detail))
    message = rule.detail if rule.detail and wanted <= values.keys() else rule.message
    return Finding(
        cause=rule.cause,
        severity="info" if rule.cause == "harmless" else rule.severity,
        message=message.format(**values),
        evidence=tuple(hit.evidence),
        fix=" ".join([rule.fix, *(_way_out(clues) if rule.row else ())]),
        arch=clues.archs[0] if len(clues.archs) == 1 and rule.cause != "harmless" else None,
    )


def _row(framework: str, version: str | None, clues: Clues) -> str | None:
    version = version or next(reversed(propose.releases(framework)), None)
    if not version or not clues.archs:
        return None
    cell = Cell(id="", framework=framework, version=version, archs=clues.archs, driver=clues.driver)
    found = propose.nearest(cell)
    return propose.row(found) if found else None


def _way_out(clues: Clues) -> Iterator[str]:
    if not (framework := clues.framework):
        return
    version = clues.versions.get(framework)
    if version:
        names = (name for name, _ in frameworks.ALL[framework].variants(version)[0])
        for built in (
            a.built_for for n in names for a in catalogue.builds(n) if a.version == version
        ):
            if built.cuda and built.cudnn:
                yield f"Version {version} was built for CUDA {built.cuda} and cuDNN {built.cudnn}."
    if row := _row(framework, version, clues):
        yield f"This matrix row passes `imgbuild matrix check`: {row}"


def _machine(clues: Clues) -> Finding:
    rows = [row for name in ("torch", "tensorflow") if (row := _row(name, None, clues))]
    return Finding(
        cause="host",
        severity="info",
        message=f"the machine has {clues.gpu()} and driver {clues.driver}",
        fix=f"The newest rows that serve it: {listing(rows)}" if rows else "Update its driver.",
        arch=clues.archs[0] if len(clues.archs) == 1 else None,
    )
