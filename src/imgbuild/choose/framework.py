"""Choosing the published build of a framework that a row will install."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name

from imgbuild import frameworks
from imgbuild.choose import clashes, cpu, cuda, platforms
from imgbuild.choose.cuda import CudaChoice
from imgbuild.choose.finder import Finder
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.frameworks.base import Framework
from imgbuild.model import Artifact, Assessment, Finding, Requirements, Stack, Targets, Versions
from imgbuild.reference import facts, tables
from imgbuild.reference.pythons import OLDEST_PYTHON, PREFERRED_PYTHON, closest_first
from imgbuild.support.text import agree, listing, numbers
from imgbuild.verdict import per_package, together
from imgbuild.verdict.code import collect_framework_code
from imgbuild.verdict.glibc import Glibc
from imgbuild.verdict.kernels import BuiltIn
from imgbuild.verdict.per_gpu import mark_unknown, mark_unsupported

_codes: dict[tuple[str, ...], BuiltIn] = {}  # so that cells with one build share its verdicts


@dataclass(frozen=True)
class FrameworkChoice:
    """A framework's build with its CUDA libraries, and the row that they were chosen for."""

    wanted: Requirements  # with an exact version
    targets: Targets
    pythons: Sequence[str]  # in the order in which to try them
    assessment: Assessment  # of the framework alone
    build: Sequence[Artifact] = ()
    cuda: CudaChoice = field(default_factory=CudaChoice)
    judged: per_package.JudgedPackage | None = None

    @property
    def framework(self) -> Framework:
        return frameworks.ALL[self.wanted.framework]

    @property
    def glibc(self) -> Glibc:
        return _describe_glibc(self.wanted)

    @property
    def built_for_cuda(self) -> str | None:
        return self.assessment.stacks[0].built_for.cuda


def _describe_glibc(wanted: Requirements) -> Glibc:
    """Describe the base's glibc.

    A `run` line may clear a library's executable stack flag, so in such a row only a build can
    judge that flag.
    """
    allows = wanted.allows_executable_stack or wanted.has_run_lines
    return Glibc(version=facts.glibc_of(wanted.base), allows_executable_stack=allows)


def choose(
    wanted: Requirements, targets: Targets, finder: Finder, pins: Mapping[str, str]
) -> FrameworkChoice:
    """Return the first build that supports the targets. If none does, return the first there is.

    `pins` are the versions in an earlier lock, which are kept where they still fit.
    """
    framework = frameworks.ALL[wanted.framework]
    platforms.check(wanted, targets)
    clashes.check(wanted)
    if not framework.wheel_names:
        return _choose_without_framework(wanted, targets, pins.get("python"))
    if targets.cpu:
        return _choose_for_cpu(wanted, targets, cpu.build_of(wanted, finder, pins), pins)
    choices: list[FrameworkChoice] = []
    other_cudas: list[str] = []
    is_bound = framework.has_own_index and wanted.packages.needs_torch_index
    for build in () if is_bound else _list_builds(wanted, finder, pins):
        made_for = _read_built_for(build).cuda
        if wanted.cuda and made_for and not agree(wanted.cuda, made_for):
            other_cudas.append(made_for)
            continue
        choices.append(_choose_with_build(wanted, targets, build, finder, pins))
        if choices[-1].assessment.ok:
            return choices[-1]
    if choices:
        return choices[0]
    return _choose_with_build(
        wanted, targets, _find_for_other_cuda(wanted, other_cudas, finder), finder, pins
    )


def _list_builds(
    wanted: Requirements, finder: Finder, pins: Mapping[str, str]
) -> Iterator[list[Artifact]]:
    own = []
    if wanted.wheel:
        from imgbuild.choose.measure import measure_wheel  # slow to import, and rarely needed

        own = [measure_wheel(wanted.wheel, finder.platform)]
    variants = frameworks.ALL[wanted.framework].variants(wanted.version)
    if own and len(variants[0]) == 1:
        yield own
        return
    if not (own or wanted.index or platforms.has_cuda_build(wanted, finder.platform)):
        return
    locked_first = sorted(variants, key=lambda v: any(pins.get(n) != version for n, version in v))
    for variant in locked_first:
        mine = {artifact.name: artifact for artifact in own}
        parts = [mine.get(name) or finder.release(name, version) for name, version in variant]
        if all(parts) and all(artifact in parts for artifact in own):
            yield [part for part in parts if part]


def _read_built_for(build: Sequence[Artifact]) -> Versions:
    return Versions(
        cuda=next(filter(None, (each.built_for.cuda for each in build)), None),
        cudnn=next(filter(None, (each.built_for.cudnn for each in build)), None),
    )


def _find_for_other_cuda(
    wanted: Requirements, published: list[str], finder: Finder
) -> list[Artifact]:
    """Look on PyTorch's own index, or refuse. The default index has builds for `published`."""
    framework, subject = frameworks.ALL[wanted.framework], f"{wanted.framework}-{wanted.version}"
    why = ["a build loads the libraries that it was made with, by their versioned names"]
    change = f"Write `cuda: {published[0]}`" if published else "Leave `cuda` out"
    if wanted.packages.needs_torch_index:
        change = f"Take the build's name and its hashes out of {listing(wanted.project.files)}"
    if published and (origins := [bound.origin for bound in wanted.bounds_on("cuda")]):
        change = f"Ask for CUDA {published[0]} in {listing(origins)}"
    if wanted.cuda and framework.has_own_index and not (wanted.index or wanted.wheel):
        try:
            for toolkit in [each for each in tables.TOOLKITS if agree(each, wanted.cuda)][::-1]:
                if found := finder.from_torch_index(framework.name, wanted.version, toolkit):
                    return [found]
        except Unavailable as error:
            raise Unavailable(
                f"{subject} for CUDA {wanted.cuda} can only be on PyTorch's own index, which "
                f"cannot be reached: {error.message[:200]}",
                f"{change}, or run again, or name a mirror of it in IMGBUILD_TORCH_INDEX.",
            ) from error
        why.append(f"PyTorch's own index has no build of it for CUDA {wanted.cuda} either")
    if published:
        raise CellFailed(
            "cuda-library-mismatch",
            f"{subject} was built for CUDA {listing(published, 'or')}, not {wanted.cuda}",
            f"{change}, or name another build with `index` or `wheel`.",
            tuple(why),
        )
    message = f"{subject} has no GPU build for {finder.platform} on the index"
    raise CellFailed("unknown-build", message, "Check the version, or name an `index` that has it.")


def _list_pythons(wanted: Requirements, build: Sequence[Artifact], locked: str | None) -> list[str]:
    offered = [p for p in build[0].pythons if all(p in artifact.pythons for artifact in build)]
    offered = clashes.list_allowed_pythons(wanted, offered)
    if wanted.python and any(agree(wanted.python, python) for python in offered):
        return [wanted.python]
    if offered and not wanted.python:
        return closest_first(offered, locked or PREFERRED_PYTHON)[:3]
    if wanted.wheel and not build[0].pythons:
        fix = "Give each platform a row with its own `wheel`, or put both wheels in an `index`."
        raise CellFailed("platform-mismatch", f"{wanted.wheel.name} is for another platform", fix)
    too_old = wanted.python and numbers(wanted.python) < OLDEST_PYTHON
    raise CellFailed(
        "python-dependency",
        f"{wanted.framework}-{wanted.version} has no wheel for Python {wanted.python or '3'}"
        + (" that imgbuild can use" if too_old else ""),
        "Choose one of those versions, or leave `python` out.",
        (f"it has wheels for {listing(offered)}",),
    )


def _merge_wheels(framework: Framework, build: Sequence[Artifact]) -> Artifact:
    return replace(
        build[0],
        name=build[0].name if len(build) == 1 else framework.runtime,
        framework=framework.runtime,
        built_for=_read_built_for(build),
        needs=tuple(sorted({name for each in build for name in each.needs})),
        libraries=tuple(library for each in build for library in each.libraries),
    )


def _choose_without_framework(
    wanted: Requirements, targets: Targets, locked: str | None
) -> FrameworkChoice:
    releases = frameworks.ALL[wanted.framework].releases()
    release = ".".join(map(str, (*numbers(wanted.version), 0)[:2]))
    if release not in releases and not targets.cpu:
        message = f"NVIDIA has no wheels of CUDA {release} that imgbuild knows"
        raise CellFailed("unknown-build", message, f"Use one of {listing(releases, 'or')}.")
    offered = clashes.list_allowed_pythons(wanted, [f"3.{minor}" for minor in range(8, 15)])
    pythons = closest_first(offered, locked or PREFERRED_PYTHON)[:3]
    pythons = [wanted.python] if wanted.python else pythons
    stack = Stack(
        name=wanted.framework, version=release, python=pythons[0], built_for=Versions(cuda=release)
    )
    assessment = Assessment(stacks=(stack,), archs=mark_unknown(targets.archs, "predicted"))
    if targets.cpu:
        stack = replace(stack, built_for=Versions())
        assessment = Assessment(stacks=(stack,), archs=mark_unsupported("predicted"))
    return FrameworkChoice(wanted, targets, pythons, assessment)


def _choose_for_cpu(
    wanted: Requirements, targets: Targets, build: Sequence[Artifact], pins: Mapping[str, str]
) -> FrameworkChoice:
    pythons = _list_pythons(wanted, build, pins.get("python"))
    stack = Stack(name=wanted.framework, version=build[0].version, python=pythons[0])
    assessment = Assessment(stacks=(stack,), archs=mark_unsupported("predicted"))
    return FrameworkChoice(wanted, targets, pythons, assessment, build)


def _find_exact_pins(requirements: Sequence[str]) -> dict[str, str]:
    """Return the packages that these requirements pin to one version."""
    pins = (re.fullmatch(r"([\w.-]+)==([0-9]+\.[0-9][0-9.]*[0-9])", text) for text in requirements)
    return {canonicalize_name(pin[1]): pin[2] for pin in pins if pin}


def _choose_with_build(
    wanted: Requirements,
    targets: Targets,
    build: Sequence[Artifact],
    finder: Finder,
    pins: Mapping[str, str],
) -> FrameworkChoice:
    framework, subject = frameworks.ALL[wanted.framework], f"{wanted.framework}-{wanted.version}"
    pythons = _list_pythons(wanted, build, pins.get("python"))
    entry = _merge_wheels(framework, build)
    cpus = {library.platform for library in entry.libraries if library.kind != "cubin"}
    if cpus and targets.platform not in cpus:
        message = f"{build[0].file} holds libraries for {listing(cpus)}, not {targets.platform}"
        raise CellFailed("platform-mismatch", message, "Use its build for that platform.")
    libraries = cuda.choose(wanted, targets.archs, build, entry.built_for, finder, pins)
    key = tuple(artifact.sha256 for artifact in (*build, *libraries.measured))
    if not (code := _codes.get(key)):
        vendor = [library for each in libraries.measured for library in each.libraries]
        code = _codes[key] = collect_framework_code(entry, vendor)
    if not code.gaps and not code.deciders:
        message = f"{build[0].file} holds no GPU code"
        raise CellFailed("cpu-only-build", message, "Use a build that was made with CUDA.")
    if reason := framework.unusable(entry.libraries):
        message = f"{subject} cannot be made"
        raise CellFailed("unknown-build", message, "Use a later one.", (reason,))
    judged = per_package.judge_framework(entry, code, subject, targets)
    at_import = [lib for lib in entry.libraries if re.match(framework.at_import, lib.name)]
    findings = [*judged.findings, *_describe_glibc(wanted).findings(subject, at_import, "error")]
    findings = [replace(finding, package=entry.name) for finding in findings]
    findings += together.check_cards({a.name: a.version for a in libraries.measured}, targets.cards)
    archs = code.supports("predicted", tables.list_archs_with(targets.archs))
    served = [arch for arch in targets.archs if archs[arch].verdict in ("native", "jit")]
    if framework.xla:
        stated = _find_exact_pins([*wanted.packages.named, *wanted.packages.constraints])
        if too_old := together.check_ptxas_age(
            subject, stated, served
        ):  # no other release would help
            raise CellFailed(
                too_old[0].cause, too_old[0].message, too_old[0].fix, too_old[0].evidence
            )
        findings += together.check_ptxas_age(
            subject, _find_exact_pins(libraries.requirements), served
        )
    if libraries.from_base:
        doubt, source = mark_unknown(archs, "predicted"), wanted.cuda_from or wanted.base
        archs = {a: s if s.verdict == "unsupported" else doubt[a] for a, s in archs.items()}
        message = (
            f"CUDA {entry.built_for.cuda} must come from {source}, which only a build can read"
        )
        fix = "Nothing, if that image has this CUDA: the build audits the image."
        findings += [Finding("unknown-build", "warning", message, fix)]
    stack = Stack(
        name=framework.name,
        version=build[0].version,
        python=pins["python"] if agree(pins.get("python", "0"), pythons[0]) else pythons[0],
        built_for=entry.built_for,
        installed=libraries.installed,
    )
    assessment = Assessment(stacks=(stack,), archs=archs, findings=tuple(findings))
    return FrameworkChoice(wanted, targets, pythons, assessment, build, libraries, judged)
