"""A list of packages to an image's verdicts. `check` gives it a lock's, and `audit` a tree's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.frameworks import ALL as FRAMEWORKS
from imgbuild.model import Artifact, Assessment, Basis, Finding, Package, Requirements, Targets
from imgbuild.reference import facts, tables
from imgbuild.reference.cards import label
from imgbuild.support.text import listing
from imgbuild.verdict import code as codes
from imgbuild.verdict import needs, parts, problems
from imgbuild.verdict.judge import Code, Demands, unknown, worst
from imgbuild.verdict.needs import Needs, Surroundings

requirement = cache(Requirement)


@dataclass(kw_only=True)
class Judged:
    entry: Artifact
    code: Code | None  # None for a package that uses no GPU
    needs: Needs = field(default_factory=Needs)
    cudas: Sequence[str] = ()  # set if it has builds for some CUDAs, and not for the framework's
    required: bool = False
    bundled: bool = False
    findings: list[Finding] = field(default_factory=list)


def required_names(wanted: Requirements) -> frozenset[str]:
    """The Python packages that a row names itself, and so requires to serve its targets."""
    packages, is_npm = wanted.packages, FRAMEWORKS[wanted.framework].language == "node"
    named = {requirement(text).name for text in packages.named if not is_npm}
    named |= {source.name for source in packages.sources if source.name}
    excused = {*packages.optional, *packages.without, *packages.transitive}
    return frozenset(map(canonicalize_name, named)) - excused


def demands(wanted: Requirements, targets: Targets) -> Demands:
    optional = frozenset(wanted.packages.optional)
    return Demands(**vars(targets), required=required_names(wanted), optional=optional)


def framework(entry: Artifact, code: Code, subject: str, targets: Targets) -> Judged:
    """Judge the image's own framework. The caller checks that its CUDA libraries are there."""
    wanted = Needs(opened=dict.fromkeys(entry.needs, "found"))
    findings = code.findings(subject, targets)
    return Judged(
        entry=entry, code=code, needs=wanted, required=True, bundled=True, findings=findings
    )


def _dependencies_of(roots: Iterable[Artifact], entries: Sequence[Artifact]) -> set[str]:
    by_name = {entry.name: entry for entry in entries}
    queue, reached = list(roots), set[str]()
    for entry in queue:
        fresh = {requirement(text).name for text in entry.depends} - reached
        reached |= fresh
        queue += (by_name[name] for name in fresh if name in by_name)
    return reached


def judge(
    frameworks: Sequence[Judged],
    others: Sequence[Artifact],
    around: Surroundings,
    demands: Demands,
    basis: Basis,
    cuda: str | None,
) -> tuple[Assessment, list[Judged]]:
    """Return the verdicts on the whole, and each package as it was judged.

    `cuda` is the framework's. If there is no framework and no GPU package is required, all are.
    """
    bundled = _dependencies_of((each.entry for each in frameworks), others) - demands.required
    rest = [_read(entry, around, demands, cuda) for entry in others if entry.libraries]
    gpu = [each for each in rest if each.code]
    if not frameworks and not any(each.required for each in gpu):
        standing = [each for each in gpu if each.entry.name not in demands.optional]
        for each in [e for e in standing if e.entry.source != "files"] or standing:
            each.required = True
    for each in rest:
        each.bundled = each.entry.name in bundled
    alone = all(each.bundled for each in gpu)  # then the framework's own packages get no findings
    for each in rest:
        if not (each.bundled and (alone or not each.code)):
            each.findings = list(_findings(each, around, demands, cuda))

    every = [*frameworks, *rest]
    archs = tables.including(demands.archs)
    listed = tuple(
        Package(
            name=each.entry.name,
            version=each.entry.version or None,
            required=each.required,
            archs=each.code.supports(basis, archs),
            needs=tuple(each.needs.cuda),
            bundled=each.bundled,
        )
        for each in every
        if each.code
    )
    findings = [replace(f, package=each.entry.name) for each in every for f in each.findings]
    findings += _overwrites([*(each.entry for each in frameworks), *others], demands)
    overall = worst(
        [package.archs for package in listed if package.required] or [unknown(archs, basis)]
    )
    return Assessment(archs=overall, findings=tuple(findings), packages=listed), every


def _read(entry: Artifact, around: Surroundings, demands: Demands, cuda: str | None) -> Judged:
    names = {entry.name, entry.framework}
    required = bool(names & demands.required) and not names & demands.optional
    split = parts.split(entry, cuda)
    compiles = codes.compiles(entry)
    if entry.source != "pypi" and not (split.mains or split.cudas):
        return Judged(entry=entry, code=None)  # the system's own files
    wanted = needs.read(entry, split, around, named=required, compiles=compiles)
    return Judged(
        entry=entry,
        code=codes.of_package(entry, split, wanted, around, named=required or not around.installed),
        needs=wanted,
        cudas=() if split.mains else split.cudas,
        required=required,
    )


def _findings(
    each: Judged, around: Surroundings, demands: Demands, cuda: str | None
) -> Iterator[Finding]:
    entry, who = each.entry, problems.subject(each.entry)
    optional = entry.name in demands.optional or (entry.source == "files" and not each.required)
    if around.installed:
        yield from problems.of_needs(
            entry, each.needs, around, required=each.required, optional=optional
        )
    if each.cudas:
        yield problems.no_build(
            entry, each.cudas, str(cuda), "error" if each.required else "warning"
        )
    elif each.code:
        found = each.code.findings(who, demands)
        refusals = [finding for finding in found if finding.severity == "error"]
        if each.required:
            yield from found
        elif refusals:
            # One warning names every target that fails for the same cause.
            gpus = listing(label(str(f.arch)) for f in refusals if f.cause == refusals[0].cause)
            again = each.code.findings_on(str(refusals[0].arch), gpus, who, demands)
            yield replace(
                next(finding for finding in again if finding.severity == "error"),
                severity="warning",
                fix=f"That only affects work that uses {entry.name}. To require it, name it.",
            )


def _overwrites(entries: Sequence[Artifact], demands: Demands) -> Iterator[Finding]:
    def worth(entry: Artifact) -> tuple[bool, bool, bool]:
        has_code = any(library.main for library in entry.libraries)
        needs_less = not facts.of(entry.name, entry.version).instead
        return has_code, entry.name in demands.required, needs_less

    pairs = {(a.name, b.name): (a, b, folder) for a, b, folder in problems.overwriting(entries)}
    for one, other, folder in pairs.values():
        drop, keep = sorted((other, one), key=worth)
        finding = problems.overwrite(keep, drop, folder)
        spared = {one.name, other.name} & demands.optional
        yield replace(finding, severity="warning") if spared else finding
