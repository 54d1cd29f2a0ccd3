"""A list of packages to an image's verdicts.

`check` gives it a lockfile's, and `audit` a tree's.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from imgbuild.model import Artifact, Assessment, Basis, Finding, Package, Severity, Targets
from imgbuild.reference import facts, tables
from imgbuild.reference.cards import label
from imgbuild.support.text import listing, numbers
from imgbuild.verdict import code as codes
from imgbuild.verdict import floors, glibc, needs, parts, problems, required, together, wants
from imgbuild.verdict.needs import Needs, Surroundings
from imgbuild.verdict.per_gpu import Code, Demands, combine_worst, mark_unknown


@dataclass(kw_only=True)
class JudgedPackage:
    entry: Artifact
    code: Code | None  # None for a package that uses no GPU
    needs: Needs = field(default_factory=Needs)
    cudas: Sequence[str] = ()  # set if it has builds for some CUDAs, and not for the framework's
    required: bool = False
    implied: bool = False  # it is required only because a named package needs it
    bundled: bool = False
    findings: list[Finding] = field(default_factory=list)


def judge_framework(entry: Artifact, code: Code, subject: str, targets: Targets) -> JudgedPackage:
    """Judge the image's own framework. The caller checks that its CUDA libraries are there."""
    wanted = Needs(opened=dict.fromkeys(entry.needs, "found"))
    findings = code.findings(subject, targets)
    return JudgedPackage(
        entry=entry, code=code, needs=wanted, required=True, bundled=True, findings=findings
    )


def judge(
    frameworks: Sequence[JudgedPackage],
    others: Sequence[Artifact],
    around: Surroundings,
    demands: Demands,
    basis: Basis,
    cuda: str | None,
) -> tuple[Assessment, list[JudgedPackage]]:
    """Return the verdicts on the whole, and each package as it was judged.

    `cuda` is the framework's. If there is no framework and no GPU package is required, all are.
    """
    bundled = required.list_dependencies((each.entry for each in frameworks), others)
    bundled -= demands.required
    implied = required.list_implied_names(
        [e for e in others if e.name not in bundled], demands, cuda
    )
    rest = [
        _read(entry, around, demands, cuda, implied=entry.name in implied)
        for entry in others
        if entry.libraries or any(floors.check_floors(entry, around.versions(entry), "error"))
        if not (entry.name in bundled and codes.is_bindings(entry))
    ]
    gpu = [each for each in rest if each.code]
    if not frameworks and not any(each.required for each in gpu):
        standing = [each for each in gpu if each.entry.name not in demands.optional]
        for each in [e for e in standing if e.entry.source != "files"] or standing:
            each.required = True
    for each in rest:
        each.bundled = each.entry.name in bundled
    alone = all(each.bundled for each in gpu)  # then the framework's own packages get no findings
    every = [*frameworks, *rest]
    needed = {*demands.required, *(each.entry.name for each in rest if each.required)}
    relied_on = required.list_dependencies((e for e in others if e.name in needed), others)
    for each in rest:
        if not (each.bundled and (alone or not each.code)):
            each.findings = [*_list_findings(each, around, demands, cuda)]
        if implied and not each.required and each.entry.name in relied_on:
            each.findings = [*_judge_as_accelerator(each, cuda)]
        each.findings += _check_beside_others(
            each, every, around, demands, each.entry.name in relied_on
        )

    archs = tables.list_archs_with(demands.archs)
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
    findings += together.check_overwrites([*(each.entry for each in frameworks), *others], demands)
    findings += _judge_without_gpu_code(others, every, around, demands)
    findings += _check_late_libraries(others, rest, around, demands, cuda)
    overall = combine_worst(
        [package.archs for package in listed if package.required] or [mark_unknown(archs, basis)]
    )
    drivers = (overall[arch].min_driver or "0" for arch in demands.archs)
    driver = max(demands.driver or "0", min(drivers, key=numbers, default="0"), key=numbers)
    for each in rest:
        too_new = problems.report_driver_too_new(
            each.entry, driver, _choose_severity(each.required)
        )
        findings += (replace(finding, package=each.entry.name) for finding in too_new)
    return Assessment(
        archs=overall, findings=add_versions(findings, others), packages=listed
    ), every


def add_versions(findings: Iterable[Finding], packages: Sequence[Artifact]) -> tuple[Finding, ...]:
    """Add to each finding the version of its package, which an upgrade may step back from."""
    versions = {each.name: each.version for each in packages}
    return tuple(replace(each, version=versions.get(each.package or "")) for each in findings)


def _choose_severity(is_fatal: bool) -> Severity:
    return "error" if is_fatal else "warning"


def _read(
    entry: Artifact, around: Surroundings, demands: Demands, cuda: str | None, *, implied: bool
) -> JudgedPackage:
    names = {entry.name, entry.framework}
    named = bool(names & demands.required) and not names & demands.optional
    if facts.of(entry.name, entry.version).libraries_are_optional:
        return JudgedPackage(entry=entry, code=None, required=named)
    split = parts.split(entry, cuda)
    compiles = codes.compiles(entry)
    if entry.source != "pypi" and not (split.mains or split.cudas):
        return JudgedPackage(entry=entry, code=None)  # the system's own files
    wanted = needs.read(entry, split, around, cuda, named=named, compiles=compiles)
    return JudgedPackage(
        entry=entry,
        code=codes.collect_package_code(
            entry, split, wanted, around, named=named or not around.installed
        ),
        needs=wanted,
        cudas=() if split.mains else split.cudas,
        required=named or implied,
        implied=implied,
    )


def _list_findings(
    each: JudgedPackage, around: Surroundings, demands: Demands, cuda: str | None
) -> Iterator[Finding]:
    entry, who = each.entry, problems.name_package(each.entry)
    optional = entry.name in demands.optional or (entry.source == "files" and not each.required)
    if around.installed:
        named = each.required and not each.implied
        yield from problems.report_unmet_needs(
            entry, each.needs, around, required=each.required, named=named, optional=optional
        )
    else:
        yield from glibc.warn_of_executable_stacks(who, each.needs.essential)
    if each.cudas:
        yield problems.report_no_build(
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
                severity="info" if refusals[0].cause == "slow-ptx-jit" else "warning",
                fix=f"That only affects work that uses {entry.name}. To require it, name it.",
                dockerfile_fix=f"That only affects work that uses {entry.name}. To require it, "
                "name it under `require`.",
            )


def _judge_as_accelerator(each: JudgedPackage, cuda: str | None) -> Iterator[Finding]:
    """Judge a dependency that is for only a GPU generation or two.

    Beside a wider dependency, other GPUs do not use it.
    """
    mains = parts.split(each.entry, cuda).mains
    for finding in each.findings:
        is_expected = finding.cause == "no-kernel-for-gpu" and mains and parts.are_narrow(mains)
        yield replace(finding, severity="info") if is_expected else finding


def _check_beside_others(
    each: JudgedPackage,
    every: Sequence[JudgedPackage],
    around: Surroundings,
    demands: Demands,
    is_relied_on: bool,
) -> Iterator[Finding]:
    """Yield the problems that other packages cause in this package."""
    entry = each.entry
    if not around.installed or entry.name in demands.optional:
        return
    for first in every:
        yield from together.check_llvm_clash(
            first.entry, entry, _choose_severity(first.required and each.required)
        )
    if not each.bundled:
        numpy = around.versions(entry).get("numpy")
        yield from together.check_old_numpy(
            entry, numpy, _choose_severity(each.required or is_relied_on)
        )
        yield from floors.check_floors(
            entry, around.versions(entry), _choose_severity(each.required or is_relied_on)
        )
    if not each.needs.symbols:
        torch = around.versions(entry).get("torch")
        yield from together.check_torch_release(entry, torch, _choose_severity(each.required))
    if entry.framework and each.code:
        yield from together.check_cudnn_age(
            entry, around.cudnn(entry), _choose_severity(each.required)
        )


def _check_late_libraries(
    entries: Sequence[Artifact],
    judged: Sequence[JudgedPackage],
    around: Surroundings,
    demands: Demands,
    cuda: str | None,
) -> Iterator[Finding]:
    by_name = {each.entry.name: each for each in judged}
    for entry in entries:
        if facts.of(entry.name, entry.version).wants and entry.name not in demands.optional:
            each = by_name.get(entry.name) or JudgedPackage(entry=entry, code=None)
            is_required = each.required or entry.name in demands.required
            severity = _choose_severity(is_required and around.is_whole)
            absent = dict.fromkeys(wants.list_absent(entry, each.needs, around, demands), severity)
            built_for = wants.infer_cuda(entry, each.needs) or cuda
            yield from problems.report_no_cuda_libraries(entry, absent, built_for, around)


def _judge_without_gpu_code(
    entries: Sequence[Artifact],
    every: Sequence[JudgedPackage],
    around: Surroundings,
    demands: Demands,
) -> Iterator[Finding]:
    """Judge the packages that make their kernels with nvcc, and those that are CPU builds."""
    coded = {
        name for each in every if each.code for name in (each.entry.name, each.entry.framework)
    }
    has_gpu_work = any(each.code and each.required for each in every)
    for entry in entries:
        known = facts.of(entry.name, entry.version)
        if entry.name in demands.optional or not around.installed:
            continue
        if known.nvcc and known.nvcc_unless not in around.versions(entry):
            is_needed = known.nvcc == "always" and entry.name not in coded
            missing = problems.report_no_nvcc(entry, around.nvcc, _choose_severity(is_needed))
            yield from (replace(finding, package=entry.name) for finding in missing)
        is_cpu_build = known.gpu_build and entry.name not in coded and not entry.has_cuda_source
        if is_cpu_build and entry.name in demands.required:
            # An extension is given the framework's GPU tensors. Others may be meant for the CPU.
            if not has_gpu_work or (
                needs.find_extended_framework(entry.libraries) and not entry.framework
            ):
                yield problems.report_cpu_build(entry, "error")
            elif not entry.framework and not entry.name.endswith("-cpu"):
                yield problems.report_cpu_build(entry, "warning")
