"""A tree to verdicts and findings."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from imgbuild import frameworks
from imgbuild.errors import BadInput
from imgbuild.model import Artifact, Assessment, Component, Finding, Package
from imgbuild.reference import sonames, tables
from imgbuild.scan.elf import DRIVER
from imgbuild.scan.loader import Loader
from imgbuild.scan.tree import Tree
from imgbuild.support.text import did_you_mean
from imgbuild.verdict import code, cpu_image, glibc, per_package, together
from imgbuild.verdict.entries import LOOSE, list_packages, split_loose_files
from imgbuild.verdict.features import FeatureUser, judge_features
from imgbuild.verdict.installed.feature_checks import inspect_features
from imgbuild.verdict.installed.in_tree import InTree
from imgbuild.verdict.installed.stack import FoundStack
from imgbuild.verdict.installed.stack_checks import INSTALL_A_CUDA_BUILD, check_stack
from imgbuild.verdict.installed.system_checks import check_system
from imgbuild.verdict.installed.variables import apply_variables
from imgbuild.verdict.per_gpu import Demands, check_platform
from imgbuild.verdict.per_package import JudgedPackage

_ROCM = re.compile(r"lib(amdhip64|hsa-runtime64|torch_hip|onnxruntime_providers_rocm)\b")


@dataclass(frozen=True)
class Audit:
    """The verdicts on a tree, with what they were read from."""

    assessment: Assessment
    tree: Tree
    stacks: list[FoundStack]
    packages: list[JudgedPackage]
    components: tuple[Component, ...] = ()  # for the SBOM; only a build's audit lists them
    feature_users: Sequence[FeatureUser] = ()
    excused_features: tuple[str, ...] = ()  # those that may be broken in an image that passes

    def stack_of(self, framework: str) -> FoundStack | None:
        """Return a framework's stack.

        Of several copies, return the copy that imgbuild installed.
        """
        copies = [stack for stack in self.stacks if stack.framework.name == framework]
        return min(copies, key=lambda each: not each.install.root.startswith("/opt/"), default=None)


@dataclass(frozen=True)
class Intent:
    """What an image of our own was made to be."""

    framework: str
    cuda: str | None


def assess(tree: Tree, subject: str, demands: Demands, intent: Intent | None = None) -> Audit:
    """Audit a tree. With no `intent`, every framework in the tree is required."""
    loader = Loader(tree)
    stacks = [FoundStack(loader, *found) for found in frameworks.find_installs(tree)]
    every = split_loose_files(list_packages(tree), demands.own_files)
    if demands.cpu:
        return _assess_for_cpu(loader, stacks, every, subject, demands)
    findings: list[Finding] = []
    deciding: list[JudgedPackage] = []
    around = InTree(loader, stacks)
    others = [entry for entry in every[len(stacks) :] if not sonames.is_toolkit_wheel(entry.name)]
    for stack in stacks:
        has_code = bool(stack.code.deciders or stack.code.gaps)
        if intent and stack.framework.name != intent.framework:
            others.append(stack.entry)
            continue
        # A CPU build beside a GPU build is a finding, and says nothing about any GPU.
        essential = bool(intent) or not any(
            other.code.deciders for other in stacks if other is not stack
        )
        judged = per_package.judge_framework(stack.entry, stack.code, stack.subject, demands)
        checked = list(check_stack(stack, demands.archs, essential=essential))
        loaded = list(stack.loaded.values())
        checked += around.glibc.findings(stack.subject, loaded, "error")
        checked += glibc.warn_of_executable_stacks(
            stack.subject, () if around.installed else loaded
        )
        findings += (replace(finding, package=stack.entry.name) for finding in checked)
        if has_code:
            deciding.append(judged)
        others = [entry for entry in others if entry.name != stack.framework.cpu_wheel]
    if not intent:
        _refuse_absent(demands, every, subject)
    if tree.kind == "package":
        others = [replace(e, name=subject) if e.name == LOOSE else e for e in others]
    cudas = (each.entry.built_for.cuda for each in deciding)
    cuda = next(filter(None, cudas), intent.cuda if intent else None)
    assessment, packages = per_package.judge(deciding, others, around, demands, "measured", cuda)
    if not intent and not any(package.required for package in assessment.packages):
        rest = _assess_without_packages(tree, subject, demands, others, has_stack=bool(stacks))
        assessment = replace(
            assessment, archs=rest.archs, packages=assessment.packages + rest.packages
        )
        findings += rest.findings
    elif not intent and not deciding:  # its GPU work is a package's, beside a CPU framework
        findings = [
            replace(f, severity="warning") if f.cause == "cpu-only-build" else f for f in findings
        ]
    findings += assessment.findings
    for versions in around.environments.values() if around.installed else ():
        findings += together.check_nvidia_overwrites(versions, cuda)
        findings += together.check_cusolver(versions)
        findings += together.check_cards(versions, demands.cards)
    if not demands.archs:
        findings += _report_all_unknown(packages)
    findings += check_platform(subject, tree.platform, demands)
    if tree.kind != "package":
        drivers = [stack.loaded[DRIVER] for stack in stacks if DRIVER in stack.loaded]
        findings += check_system(loader, drivers)
    users, broken = (
        inspect_features(loader, stacks, packages, demands) if around.installed else ([], [])
    )
    wishes = dict(demands.features)
    features, findings = judge_features(users, [*findings, *broken], wishes)
    if not intent and (amd := _detect_rocm(tree, subject)):
        findings = [amd, *(f for f in findings if f.cause == "platform-mismatch")]
    shown = [
        s for s in stacks if not intent or s.framework.name == intent.framework or s.code.deciders
    ]
    listed, unique = tuple(stack.stack() for stack in shown), tuple(dict.fromkeys(findings))
    assessment = replace(assessment, stacks=listed, findings=unique, features=features)
    required = {each.entry.framework for each in packages if each.required}
    in_use = [stack for stack in stacks if stack.framework.name in required]
    assessment = apply_variables(assessment, tree.env, in_use, demands)
    needed = {name for user in users for name in set(user.features) - {*user.list_excused(wishes)}}
    excused = tuple(name for name in features if name not in needed)
    return Audit(assessment, tree, stacks, packages, feature_users=users, excused_features=excused)


def _assess_for_cpu(
    loader: Loader, stacks: list[FoundStack], every: list[Artifact], subject: str, demands: Demands
) -> Audit:
    around, ours, others = InTree(loader, stacks), every[: len(stacks)], every[len(stacks) :]
    assessment, packages = cpu_image.judge(ours, others, around, demands, "measured")
    findings = [*assessment.findings, *check_platform(subject, loader.tree.platform, demands)]
    for stack in stacks:
        findings += around.glibc.findings(stack.subject, list(stack.loaded.values()), "error")
        if any(library.main for library in stack.install.libraries):
            message = f"{subject} is meant for the CPU, and holds a CUDA build of {stack.subject}"
            fix = "Take out the step that installs it, or name GPUs under `archs`."
            findings.append(Finding("cuda-library-mismatch", "error", message, fix))
    findings += _find_driver_programs(loader)
    listed = tuple(stack.stack() for stack in stacks)
    assessment = replace(assessment, stacks=listed, findings=tuple(findings))
    return Audit(assessment, loader.tree, stacks, packages)


def _find_driver_programs(loader: Loader) -> Iterator[Finding]:
    """Yield the programs of a CPU image that cannot start without NVIDIA's driver."""
    for library in loader.tree.libraries():
        is_loose = library.kind == "program" and "-packages/" not in library.path
        if is_loose and DRIVER in library.needed and not loader.find_for(library, DRIVER):
            message = f"{library.path} links {DRIVER}, so it cannot start on a host with no GPU"
            fix = (
                "Build it without CUDA, leave it out of the CPU image, or name GPUs under `archs`."
            )
            yield Finding("driver-not-mounted", "warning", message, fix)


def _detect_rocm(tree: Tree, subject: str) -> Finding | None:
    """Return the finding for a tree that links ROCm, and holds no code for NVIDIA's GPUs."""
    libraries = tree.libraries()
    linking = [lib.path for lib in libraries if any(map(_ROCM.match, (lib.name, *lib.needed)))]
    if not linking or any(library.main for library in libraries):
        return None
    return Finding(
        cause="not-nvidia",
        severity="error",
        message=f"{subject} is built with ROCm, for AMD's GPUs, which imgbuild does not judge",
        evidence=tuple(linking[:3]),
        fix="To release it, give its Dockerfile a row with `archs: [none]`. For NVIDIA's GPUs, "
        "use a CUDA build.",
    )


def _refuse_absent(demands: Demands, every: list[Artifact], subject: str) -> None:
    names = {name for entry in every for name in (entry.name, entry.framework) if name}
    for name in sorted(demands.required - names):
        raise BadInput(f"{subject} holds no package {name}", did_you_mean(name, names))


def _assess_without_packages(
    tree: Tree, subject: str, demands: Demands, others: list[Artifact], *, has_stack: bool
) -> Assessment:
    """Assess a tree that has only NVIDIA's libraries, or no GPU code at all."""
    found = code.collect_toolkit_code([] if has_stack else tree.libraries())
    if not has_stack and not found.deciders and not found.gaps and _calls_cuda(tree):
        found.gaps = ("it holds no kernels, but opens CUDA, so it may make them at run time",)
    findings = found.findings(subject, demands) if found.deciders or found.gaps else []
    if found.gaps and not demands.archs:
        findings.append(_report_unknown(subject, found.gaps))
    archs = found.supports("measured", tables.list_archs_with(demands.archs))
    lone = [each for each in others if each.source == "pypi" and tree.kind == "package"]
    linked = {name for library in tree.libraries() for name in library.needed}
    needs = tuple(sorted(n for n in linked if sonames.family(n) or n.startswith("libnpp")))
    packages = [
        Package(name=e.name, version=e.version, required=True, archs=archs, needs=needs)
        for e in lone
    ]
    if not (found.deciders or found.gaps or has_stack):
        message, fix = f"{subject} holds no GPU code", "Install a CUDA build of a framework in it."
        if lone:
            message = f"{lone[0].name} {lone[0].version} has no GPU code of its own"
            fix = "Use its CUDA build. If it leaves GPU work to a framework, audit them together."
        name = lone[0].name if lone else None
        finding = Finding("cpu-only-build", "error", message, fix, package=name)
        findings.append(replace(finding, dockerfile_fix=INSTALL_A_CUDA_BUILD))
    return Assessment(archs=archs, findings=tuple(findings), packages=tuple(packages))


def _calls_cuda(tree: Tree) -> bool:
    named = (name for library in tree.libraries() for name in (*library.needed, *library.opens))
    return tree.kind == "package" and any(n == DRIVER or sonames.family(n) for n in named)


def _report_unknown(subject: str, why: tuple[str, ...]) -> Finding:
    fix = "If a file is damaged or stripped, install a whole copy. Otherwise try it on a GPU."
    return Finding("unknown-build", "error", f"which GPUs {subject} supports is unknown", fix, why)


def _report_all_unknown(packages: list[JudgedPackage]) -> Iterator[Finding]:
    """Report packages that could not be judged.

    An audit with no targets must still fail on a package whose verdicts are all unknown.
    """
    for each in packages:
        if each.required and each.code:
            judged = list(map(each.code.judge, tables.DESKTOP_ARCHS))
            doubts = [found.why for found in judged if found.verdict == "unknown"]
            if doubts and not any(found.verdict in ("native", "jit") for found in judged):
                yield replace(_report_unknown(each.entry.name, doubts[0]), package=each.entry.name)
