"""Packages that each work alone, and break each other."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from imgbuild.model import AddPackage, Artifact, Finding, LeaveOut, SetCudnn, Severity
from imgbuild.reference import facts, sonames, tables
from imgbuild.support import sets
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.per_gpu import Demands, cudnn_fits
from imgbuild.verdict.problems import name_package
from imgbuild.verdict.required import requirement

OLD_CUSOLVER = "nvidia-cusolver-cu12<11.7.4"
NUMPY_1 = "numpy<2"


def _find_overwriting(packages: Sequence[Artifact]) -> Iterator[tuple[Artifact, Artifact, str]]:
    """Yield the pairs that install different files at one path, with the folder where they do."""
    by_folder: dict[tuple[str, str], list[tuple[Artifact, str]]] = defaultdict(list)
    for package in packages:
        site = package.file.rpartition("/")[0]
        for top, packed in package.claims:
            by_folder[site, top].append((package, packed))

    def is_main_folder(package: Artifact, packed: str) -> bool:
        """Whether this is its largest folder. Stray files elsewhere may clash and do no harm."""
        return len(packed) == max(len(each) for _, each in package.claims)

    for (_, top), claims in by_folder.items():
        for (one, ours), (other, theirs) in itertools.combinations(claims, 2):
            a, b = (
                dict(zip(k[::2], k[1::2], strict=True)) for k in map(sets.unpack, (ours, theirs))
            )
            matters = one.name != other.name and (
                is_main_folder(one, ours) or is_main_folder(other, theirs)
            )
            if matters and any(a[path] != b[path] for path in a.keys() & b.keys()):
                yield one, other, top


def _keep_out(name: str) -> str:
    return f"In {{dockerfile}}, keep {name} from being installed, as with `--no-deps`."


def report_overwrite(keep: Artifact, drop: Artifact, folder: str) -> Finding:
    return Finding(
        cause="cpu-only-build" if keep.framework else "python-dependency",
        severity="error",
        message=f"{keep.name} and {drop.name} overwrite each other's files",
        evidence=(f"both install {folder}, and which is left depends on their order",),
        fix=f"Keep one: add `without: [{drop.name}]`.",
        dockerfile_fix=_keep_out(drop.name),
        package=drop.name,
        remedy=LeaveOut((drop.name,)),
    )


def check_overwrites(entries: Sequence[Artifact], demands: Demands) -> Iterator[Finding]:
    def worth(entry: Artifact) -> tuple[bool, bool, bool]:
        has_code = any(library.main for library in entry.libraries)
        needs_less = not facts.of(entry.name, entry.version).instead
        return has_code, entry.name in demands.required, needs_less

    pairs = {(a.name, b.name): (a, b, folder) for a, b, folder in _find_overwriting(entries)}
    for one, other, folder in pairs.values():
        drop, keep = sorted((other, one), key=worth)
        finding = report_overwrite(keep, drop, folder)
        spared = {one.name, other.name} & demands.optional
        yield replace(finding, severity="warning") if spared else finding


def check_nvidia_overwrites(versions: Mapping[str, str], cuda: str | None) -> Iterator[Finding]:
    """Report NVIDIA wheels that overwrite each other.

    NVIDIA's wheels of one library for two CUDAs share a folder, and so a file if their majors
    are the same. Only those from CUDA 13 on that have no suffix lie elsewhere.
    """
    by_file = defaultdict(list)
    for name in filter(sonames.is_toolkit_wheel, sorted(versions)):
        if match := re.fullmatch("(.+)-cu[0-9]+", name):
            is_one_file = match[1] in ("nvidia-nvtx", "nvidia-cuda-nvcc")
            by_file[match[1], () if is_one_file else numbers(versions[name])[:1]].append(name)
    ours = f"-cu{numbers(cuda or '0')[0]}"
    for names in by_file.values():
        keep = next((name for name in names if name.endswith(ours)), names[-1])
        for drop in (name for name in names if name != keep):
            yield Finding(
                cause="cudnn-mismatch" if "cudnn" in keep else "cuda-library-mismatch",
                severity="error",
                message=f"{keep} and {drop} overwrite each other's library",
                evidence=(f"whether {versions[keep]} or {versions[drop]} is left is chance",),
                fix=f"Keep one: add `without: [{drop}]`.",
                dockerfile_fix=_keep_out(drop),
                package=drop,
                remedy=LeaveOut((drop,)),
            )


def check_cusolver(versions: Mapping[str, str]) -> Iterator[Finding]:
    """Report a cuSOLVER that is too new for cuBLAS.

    Its wheel accepts any cuBLAS: https://github.com/jax-ml/jax/issues/29042
    """
    cublas, cusolver = (versions.get(f"nvidia-{name}-cu12") for name in ("cublas", "cusolver"))
    if cublas and cusolver and numbers(cublas) < (12, 9) and numbers(cusolver) >= (11, 7, 4):
        yield Finding(
            cause="cuda-library-mismatch",
            severity="error",
            message=f"cuSOLVER {cusolver} does not load beside cuBLAS {cublas}",
            evidence=("it needs cublasSetEnvironmentMode, which came with cuBLAS 12.9",),
            fix=f"Install `{OLD_CUSOLVER}`.",
        )


def check_cards(versions: Mapping[str, str], cards: Sequence[str]) -> Iterator[Finding]:
    """Report releases that crash on one card, though they support others of its architecture."""
    for name, version in versions.items() if cards else ():
        known = facts.of(name, version)
        if hit := [card for card in cards if card in known.crashes_on]:
            yield Finding(
                cause="cuda-library-mismatch",
                severity="error",
                message=f"{name} {version} crashes on the {listing(hit)}",
                evidence=(f"releases {known.versions} do", known.source),
                fix="Use a `version` that comes with a later release of it.",
                dockerfile_fix=f"In {{dockerfile}}, install a later release of {name}.",
                package=name,
            )


def check_torch_release(
    package: Artifact, torch: str | None, severity: Severity
) -> Iterator[Finding]:
    """Report a package for another torch, where neither its metadata nor its symbols show that."""
    known, minor = facts.of(package.name, package.version), ".".join((torch or "").split(".")[:2])
    for own, needed in known.torch_for.items() if torch else ():
        is_meant = SpecifierSet(own).contains(package.version, prereleases=False)
        if is_meant and not SpecifierSet(needed).contains(minor):
            yield Finding(
                cause="python-dependency",
                severity=severity,
                message=f"{package.name} {package.version} is for torch{needed}, and not {torch}",
                evidence=(known.source,),
                fix=f"Use the release of {package.name} that was made for this torch.",
                package=package.name,
            )


def check_old_numpy(package: Artifact, numpy: str | None, severity: Severity) -> Iterator[Finding]:
    old = [library.name for library in package.libraries if library.needs_numpy_1]
    # Triton has such code too, for a debugging aid, and does not require NumPy.
    requires_numpy = any(requirement(text).name == "numpy" for text in package.depends)
    if old and requires_numpy and numbers(numpy or "") >= (2,):
        yield Finding(
            cause="python-dependency",
            severity=severity,
            message=f"{name_package(package)} was built before NumPy 2, and the image has {numpy}",
            evidence=(f"{old[0]} misreads its arrays, or does not load",),
            fix=f"Ask for `{NUMPY_1}`, or for a later release of {package.name}.",
            remedy=AddPackage((NUMPY_1,)),
        )


def check_cudnn_age(
    package: Artifact, installed: str | None, severity: Severity
) -> Iterator[Finding]:
    """Report a cuDNN that is too old for a second framework. The first framework pins cuDNN."""
    built = package.built_for.cudnn
    is_its_major = built and installed and numbers(built)[0] == numbers(installed)[0]
    if is_its_major and not cudnn_fits(str(built), str(installed)):
        yield Finding(
            cause="cudnn-mismatch",
            severity=severity,
            message=f"{name_package(package)} would reject cuDNN {installed}",
            evidence=(f"it was built with cuDNN {built}",),
            fix=f'Write `cudnn: "{built}"` in the row: frameworks accept a later minor. If it '
            f"needs only the CPU, add `optional: [{package.name}]`.",
            remedy=SetCudnn((str(built),)),
        )


def check_llvm_clash(first: Artifact, then: Artifact, severity: Severity) -> Iterator[Finding]:
    exposed = [
        library.name
        for library in then.libraries
        if library.exposes_llvm and library.kind == "module"
    ]
    known = facts.of(first.name, first.version)
    if exposed and known.shares_llvm and not then.framework:
        yield Finding(
            cause="symbol-clash",
            severity=severity,
            message=f"importing {name_package(then)} after {name_package(first)} crashes Python",
            evidence=(f"{exposed[0]} would call the LLVM in {first.name}", known.source),
            fix=f"Use a {first.name} outside {known.versions}. Or always import {then.name} first, "
            f"and add `optional: [{then.name}]`.",
        )


def check_ptxas_age(
    subject: str, versions: Mapping[str, str], archs: Iterable[str]
) -> list[Finding]:
    """Report a ptxas that is too old.

    XLA compiles its kernels with the ptxas in NVIDIA's wheel, which must know each GPU.
    """
    found = []
    for name, version in versions.items():
        is_ptxas = re.fullmatch("nvidia-cuda-nvcc(-cu[0-9]+)?", name)
        for arch in (a for a in archs if is_ptxas and not tables.gpu(a).compiled_by(version)):
            gpu = tables.gpu(arch)
            found.append(
                Finding(
                    cause="ptxas-missing",
                    severity="error",
                    message=f"the ptxas of {subject} does not know {arch}",
                    evidence=(f"it is from {name} {version}",),
                    fix=f"Allow a {name} of CUDA {gpu.last or gpu.first}, or take that GPU out.",
                    arch=arch,
                )
            )
    return found
