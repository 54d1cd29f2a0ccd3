"""The packages of a CPU image. None has a verdict, and each must load without CUDA."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from imgbuild import frameworks
from imgbuild.model import Artifact, Assessment, Basis, Finding, LeaveOut, Severity
from imgbuild.reference import facts, sonames
from imgbuild.support.text import listing
from imgbuild.verdict import floors, needs, parts, problems, required, together
from imgbuild.verdict.needs import Surroundings
from imgbuild.verdict.parts import Parts
from imgbuild.verdict.per_gpu import Demands, mark_unsupported
from imgbuild.verdict.per_package import JudgedPackage, add_versions


def is_for_cuda(soname: str) -> bool:
    """Say whether a library is one of CUDA's, or one that only a framework's CUDA build has."""
    is_frameworks = any(re.match(each.linked_as, soname) for each in frameworks.ALL.values())
    return bool(sonames.family(soname)) or (is_frameworks and "cuda" in soname)


def judge(
    ours: Sequence[Artifact],
    others: Sequence[Artifact],
    around: Surroundings,
    demands: Demands,
    basis: Basis,
) -> tuple[Assessment, list[JudgedPackage]]:
    bundled = required.list_dependencies(ours, others) - demands.required
    relied_on = required.list_dependencies(
        (e for e in others if e.name in demands.required), others
    )
    every = []
    for entry in (
        entry for entry in others if entry.source == "pypi" and entry.name not in bundled
    ):
        each = JudgedPackage(entry=entry, code=None, required=entry.name in demands.required)
        if entry.name not in demands.optional:
            severity: Severity = "error" if each.required or entry.name in relied_on else "warning"
            numpy = around.versions(entry).get("numpy")
            each.findings = [
                *_check_loading(each, around),
                *together.check_old_numpy(entry, numpy, severity),
            ]
            each.findings += floors.check_floors(entry, around.versions(entry), severity)
        every.append(each)
    findings = [replace(f, package=each.entry.name) for each in every for f in each.findings]
    findings += together.check_overwrites([*ours, *others], demands)
    return Assessment(archs=mark_unsupported(basis), findings=add_versions(findings, others)), every


def _check_loading(each: JudgedPackage, around: Surroundings) -> Iterator[Finding]:
    """Report a package that cannot load without CUDA.

    Device code in a library that the package opens by choice does not stop it from loading.
    """
    entry, known = each.entry, facts.of(each.entry.name, each.entry.version)
    if known.libraries_are_optional:
        return
    mains = parts.split(entry, None).mains
    loaded = Parts(
        mains=[lib for lib in mains if lib.kind == "module" or needs.find_extended_framework([lib])]
    )
    found = needs.read(entry, loaded, around, None, named=each.required, compiles=False)
    each.needs = found = replace(found, opened={})
    cuda = sorted(filter(is_for_cuda, found.having("absent")))
    # A package that has a CPU counterpart is of no use here, even if its import succeeds.
    if cuda or known.on_cpu:
        yield _needs_cuda(entry, cuda, "error" if each.required or found.by_module else "warning")
    else:
        named = each.required
        yield from problems.report_unmet_needs(
            entry, found, around, required=named, named=named, optional=False
        )


def _needs_cuda(package: Artifact, names: Sequence[str], severity: Severity) -> Finding:
    counterpart = facts.of(package.name, package.version).on_cpu
    use = f"Use {counterpart} in its place, with" if counterpart else "Use its CPU build, or add"
    return Finding(
        cause="cuda-library-mismatch",
        severity=severity,
        message=f"{problems.name_package(package)} needs CUDA, which a CPU image does not have",
        evidence=(f"it links {listing(names[:3])}",) if names else (),
        fix=f"{use} `without: [{package.name}]` in the CPU image's row.",
        dockerfile_fix=f"In {{dockerfile}}, install {counterpart or 'its CPU build'} in its place.",
        remedy=LeaveOut((package.name,)),
    )
