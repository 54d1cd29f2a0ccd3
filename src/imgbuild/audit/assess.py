"""A tree to verdicts and findings."""

from collections.abc import Iterator
from dataclasses import dataclass

from imgbuild import frameworks
from imgbuild.audit.loader import Loader
from imgbuild.audit.stack import FoundStack
from imgbuild.audit.stack_checks import check_stack
from imgbuild.audit.system_checks import check_system
from imgbuild.binaries.elf import DRIVER
from imgbuild.binaries.tree import Tree
from imgbuild.compat import sonames, tables
from imgbuild.compat.judge import Demands, StackCode, is_vendor_decider
from imgbuild.compat.verdict import WORST_FIRST
from imgbuild.model import Assessment, Finding, Library, Support
from imgbuild.support.text import numbers


@dataclass(frozen=True, kw_only=True)
class Audit:
    assessment: Assessment
    stacks: list[FoundStack]
    libraries: list[Library]  # those with device code


def assess(tree: Tree, subject: str, demands: Demands, made_for: str | None = None) -> Audit:
    """`made_for` is the framework that must have GPU code; without it, any one will do."""
    loader = Loader(tree)
    stacks = [FoundStack(loader, *found) for found in frameworks.find_installs(tree)]
    findings: list[Finding] = []
    codes = []
    for stack in stacks:
        others = any(other.code.deciders for other in stacks if other is not stack)
        essential = stack.framework.name == made_for if made_for else not others
        findings += check_stack(stack, demands.archs, essential=essential)
        codes.append((stack.subject, stack.code))
    if not stacks:
        codes.append((subject, _loose_code(tree)))
        findings += _nothing_found(subject, codes[0][1])
    # A CPU build beside a GPU build is a finding, and says nothing about any GPU.
    deciding = [(name, code) for name, code in codes if code.deciders or code.gaps]
    for name, code in deciding:
        findings += code.findings(name, demands)
        findings += _gaps(name, code) if not demands.archs else []
    if tree.kind != "package":
        drivers = [stack.loaded[DRIVER] for stack in stacks if DRIVER in stack.loaded]
        findings += check_system(loader, drivers, demands.driver)
    archs = tables.including(demands.archs)
    supports = [code.supports("measured", archs) for _, code in deciding or codes]
    assessment = Assessment(
        stacks=tuple(stack.stack() for stack in stacks),
        archs={arch: min((each[arch] for each in supports), key=_badness) for arch in archs},
        findings=tuple(dict.fromkeys(findings)),
    )
    with_code = [library for library in tree.libraries() if library.main or library.other]
    return Audit(assessment=assessment, stacks=stacks, libraries=with_code)


def _badness(support: Support) -> tuple[int, list[int]]:
    return WORST_FIRST.index(support.verdict), [-n for n in numbers(support.min_driver or "")]


def _loose_code(tree: Tree) -> StackCode:
    """With no framework, cuBLAS and cuDNN decide where they are present, or else the largest."""
    libraries = tree.libraries()
    coded = [library for library in libraries if library.main]
    gaps = [
        f"{library.path} is damaged: {library.damage}" for library in libraries if library.damage
    ]
    # cuFFT keeps its code in .data, and a stub in .nv_fatbin that must not decide.
    real = [lib for lib in coded if len(lib.main) > 1 or len(lib.other) < 100]
    real = [lib for lib in real if not lib.name.startswith("libcufftw")]
    if not real and (coded or any(library.other for library in libraries)):
        gaps.append("its device code is outside .nv_fatbin, where the verdict rule does not reach")
    own = [lib for lib in real if not sonames.family(lib.name)]
    if not own and not any(map(is_vendor_decider, real)):
        own = real
    names = (name for library in libraries for name in (*library.needed, library.soname or ""))
    telling = (name for name in names if sonames.family(name) in ("cudart", "cublas"))
    return StackCode(
        framework=None,
        version=None,
        cuda=next(map(sonames.version, telling), None),
        own=own,
        others=[library for library in real if library not in own],
        gaps=tuple(gaps),
    )


def _nothing_found(subject: str, code: StackCode) -> Iterator[Finding]:
    if not code.deciders and not code.gaps:
        yield Finding(
            cause="cpu-only-build",
            severity="error",
            message=f"{subject} holds no GPU code",
            fix="Install a CUDA build of a framework in it.",
        )


def _gaps(subject: str, code: StackCode) -> Iterator[Finding]:
    """With targets, each target's finding says this. With none it must still not pass."""
    if code.gaps:
        yield Finding(
            cause="unknown-build",
            severity="error",
            message=f"which GPUs {subject} serves is unknown",
            evidence=code.gaps,
            fix="Install a whole, unstripped copy of what could not be read.",
        )
