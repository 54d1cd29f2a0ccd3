"""A log to findings, likeliest first. The rules are in rules/."""

import bisect
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO

import yaml

from imgbuild import catalogue, frameworks
from imgbuild.choose import propose
from imgbuild.diagnose import smi
from imgbuild.diagnose.clues import Clues
from imgbuild.diagnose.patterns import Patterns, groups
from imgbuild.errors import BadInput
from imgbuild.model import AMD64, ARM64, Finding, Severity, Targets
from imgbuild.reference import facts
from imgbuild.reference.cards import needs_arm
from imgbuild.support.text import clean, listing

MAX_FINDINGS = 50
_CHUNK = 1 << 20
_LONG_LINE = 64 << 10  # a chunk ends with its line, unless that is longer
_OVERLAP = 4096  # read again with the next chunk, for a message that wraps across the two
_QUOTED = 300
_COLOURS = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")
_QUOTING = re.compile(rb"\n>+")
# Control codes, white space, quotes and their escapes, and terminals' frames.
_IGNORED = bytes(range(33)).replace(b"\n", b"") + b"\x7f\\'\"`"
_IGNORED_WIDE = "\xa0\ufeff\ufffd\u2018\u2019\u201c\u201d\u2502"


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The meaning of one family of log messages. Rules with more weight are reported first."""

    id: str
    cause: str
    match: list[str]
    message: str
    fix: str = "Nothing: it is harmless."
    dockerfile_fix: str | None = None  # for a project's Dockerfile, if `fix` is for a locked row
    severity: Severity = "error"
    weight: int = 0
    detail: str = ""  # replaces `message` when the pattern that matched has all of its {groups}
    unless: list[str] = field(default_factory=list)  # rules that explain this one away
    row: bool = False  # propose a matrix row, for the GPU and framework in the log
    apt: bool = False  # where the package of its {library} is known, that is the fix
    silent: bool = False


@dataclass
class _Hit:
    rule: Rule
    evidence: dict[str, None] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)


@cache
def rules() -> list[Rule]:
    paths = sorted(Path(__file__).with_name("rules").glob("*.yaml"))
    return [Rule(**row) for path in paths for row in yaml.load(path.read_bytes(), yaml.CSafeLoader)]


@cache
def _compile_patterns() -> tuple[list[Rule], Patterns]:
    """Return each pattern's rule, and the patterns.

    An optional space goes with the other spaces.
    """
    texts = [text.replace(" ?", "").replace(" ", "") for rule in rules() for text in rule.match]
    return [rule for rule in rules() for _ in rule.match], Patterns(texts)


def _read_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Read a log in chunks.

    NUL bytes are dropped, so that the ASCII in a UTF-16 log reads as it does in UTF-8.
    """
    tail = b"\n"
    while data := stream.read(_CHUNK) + stream.readline(_LONG_LINE):
        text = data.replace(b"\0", b"").decode(errors="ignore")
        for character in _IGNORED_WIDE:
            text = text.replace(character, " ")
        chunk = tail + _COLOURS.sub(b"", text.encode()).replace(b"\r", b"\n")
        yield chunk
        tail = chunk[-_OVERLAP:]
        tail = tail[max(0, tail.find(b"\n", 0, -1)) :]


def _quote(lines: list[bytes], skip: int) -> str:
    """Return the lines of a match.

    Of long lines, return the part that starts `skip` bytes in, not counting spaces.
    """
    text = " ".join(clean(b" ".join(lines).decode(errors="ignore")).split())
    if len(text) <= _QUOTED:
        return text
    kept = (n for n, each in enumerate(text) for byte in each.encode() if byte not in _IGNORED)
    start = max(0, next(itertools.islice(kept, skip, None), len(text) - _QUOTED) - 80)
    before, after = "..." if start else "", "..." if start + _QUOTED < len(text) else ""
    return before + text[start : start + _QUOTED] + after


def _scan(chunk: bytes, hits: dict[str, _Hit], done: set[int]) -> None:
    owners, patterns = _compile_patterns()
    squeezed = _QUOTING.sub(b"\n", chunk.lower().translate(None, _IGNORED))
    if not (found := list(patterns.first_matches(squeezed.replace(b"\n", b""), done))):
        return
    lines = chunk.split(b"\n")
    starts = list(itertools.accumulate(map(len, squeezed.split(b"\n")), initial=0))
    for number, match in found:
        done.add(number)
        hit = hits.setdefault(owners[number].id, _Hit(owners[number]))
        first, last = (bisect.bisect(starts, at) - 1 for at in (match.start(), match.end() - 1))
        if len(hit.evidence) < 3:
            hit.evidence[_quote(lines[first : last + 1], match.start() - starts[first])] = None
        hit.groups = hit.groups or {key: text.rstrip(".") for key, text in groups(match).items()}


def explain(stream: IO[bytes], gpus: list[smi.Gpu] | None = None) -> list[Finding]:
    hits: dict[str, _Hit] = {}
    done: set[int] = set()
    clues = Clues(gpus=gpus or [])
    for chunk in _read_chunks(stream):
        _scan(chunk, hits, done)
        clues.read(chunk)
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
    values = {"gpu": clues.gpu(), "driver": f" ({clues.driver})" if clues.driver else ""}
    values |= hit.groups
    if "library" in values:  # as the log spelt it
        spelt = re.search(re.escape(values["library"]), " ".join(hit.evidence), re.I)
        values["library"] = spelt[0] if spelt else values["library"]
    apt = facts.choose_apt_packages([values["library"]]) if rule.apt and "library" in values else []
    fix = f"Add `apt: [{', '.join(apt)}]` to the row." if apt else rule.fix
    step = f"In {{dockerfile}}, add `RUN apt-get install -y {' '.join(apt)}`."
    wanted = set(re.findall(r"\{(\w+)\}", rule.detail))
    message = rule.detail if rule.detail and wanted <= values.keys() else rule.message
    return Finding(
        cause=rule.cause,
        severity="info" if rule.cause == "harmless" else rule.severity,
        message=message.format(**values),
        evidence=tuple(hit.evidence),
        fix=" ".join([fix, *(_advice(clues) if rule.row else ())]),
        dockerfile_fix=step if apt else rule.dockerfile_fix or rule.fix,
        arch=clues.archs[0] if len(clues.archs) == 1 and rule.cause != "harmless" else None,
    )


def _row(framework: str, version: str | None, clues: Clues) -> str | None:
    platform = AMD64
    for name in (*clues.archs, *(gpu.name for gpu in clues.gpus)):
        with suppress(BadInput):  # a name that is cut off
            platform = ARM64 if needs_arm(name) else platform
    version = version or next(reversed(propose.list_releases(framework, platform)), None)
    if not version or not clues.archs:
        return None
    targets = Targets(platform=platform, archs=clues.archs, driver=clues.driver)
    found = propose.find_nearest_row(propose.BareRow(framework, version, targets))
    return str(found) if found else None


def _advice(clues: Clues) -> Iterator[str]:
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
        fix=f"The newest rows that support it: {listing(rows)}" if rows else "Update its driver.",
        arch=clues.archs[0] if len(clues.archs) == 1 else None,
    )
