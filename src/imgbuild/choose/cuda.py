"""Choosing the CUDA libraries that go with a framework build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from imgbuild import frameworks
from imgbuild.choose.finder import Finder
from imgbuild.errors import CellFailed
from imgbuild.model import DEFAULT_BASE, Artifact, Requirements, Versions
from imgbuild.reference import sonames, tables
from imgbuild.support.text import agree, numbers
from imgbuild.verdict.per_gpu import cudnn_fits

OLDEST_PACKAGED_CUDA = (9, 2)
# From this release on, cuDNN has no code for GPUs before Turing.
CUDNN_DROPS_OLD_GPUS = "9.11"
_CONDA_CUDNN_FOR_KEPLER = "8.4"  # the last one there with code for Kepler
_requirement = cache(Requirement)


@dataclass(kw_only=True)
class CudaChoice:
    requirements: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)  # replace what the framework asks for
    conda: list[Artifact] = field(default_factory=list)
    measured: list[Artifact] = field(default_factory=list)  # cuBLAS and cuDNN, for the verdict
    installed: Versions = field(default_factory=Versions)
    from_base: bool = False


def choose(
    wanted: Requirements,
    archs: Sequence[str],
    build: Sequence[Artifact],
    built: Versions,
    finder: Finder,
    pins: Mapping[str, str],
) -> CudaChoice:
    framework = frameworks.ALL[wanted.framework]
    unstated, xla = framework.cuda_libraries(wanted.version), framework.xla
    oldest_gpu = min(map(tables.number, archs))
    named = [text for artifact in build for text in artifact.requires]
    needs = [soname for artifact in build for soname in artifact.needs]
    if wanted.cudnn and (not built.cudnn or not cudnn_fits(built.cudnn, wanted.cudnn)):
        reason = "it has its own cuDNN linked in"
        if built.cudnn:
            reason = f"it accepts cuDNN {built.cudnn} or a later {numbers(built.cudnn)[0]}.x"
        raise _refuse_cudnn(wanted, f"would reject cuDNN {wanted.cudnn}", reason)
    if wanted.cuda_from:
        if needs and built.cuda and numbers(built.cuda) < (12,) and not (named and not xla):
            return CudaChoice(from_base=True)
        message = f"{wanted.framework}-{wanted.version} brings its own CUDA libraries"
        raise CellFailed("cuda-library-mismatch", message, "Leave `cuda_from` out.")
    if not built.cuda or not (named or needs):
        return CudaChoice(installed=Versions(cuda=built.cuda))
    major = numbers(built.cuda)[0]
    if named:
        has_cudnn = any(sonames.is_wheel_of(_requirement(text).name, "cudnn") for text in named)
        named += () if has_cudnn else unstated
        return _choose_from_wheels(wanted, oldest_gpu, named, built, finder, pins)
    compiler = [sonames.wheel_name("nvidia-cuda-nvcc", major)] if xla and major >= 11 else []
    if major >= 12:
        stems = {sonames.WHEELS[str(sonames.family(soname))] for soname in needs}
        wheels = sorted(sonames.wheel_name(stem, major) for stem in stems)
        return _choose_from_wheels(
            wanted, oldest_gpu, [*wheels, *unstated, *compiler], built, finder, pins
        )
    if numbers(built.cuda) >= OLDEST_PACKAGED_CUDA:
        return _choose_from_conda(wanted, oldest_gpu, built, compiler, finder, pins.get("cudnn"))
    if wanted.base == DEFAULT_BASE:
        raise CellFailed(
            "cuda-library-mismatch",
            f"{wanted.framework}-{wanted.version} needs CUDA {built.cuda}, which no index has",
            f"Set `cuda_from` to an image with CUDA {built.cuda} and cuDNN {built.cudnn or ''}.",
            ("the oldest that is packaged is 9.2", f"it loads {', '.join(needs)}"),
        )
    return CudaChoice(from_base=True)


def _refuse_cudnn(wanted: Requirements, problem: str, *evidence: str) -> CellFailed:
    message = f"{wanted.framework}-{wanted.version} {problem}"
    return CellFailed(
        "cudnn-mismatch", message, "Leave `cudnn` out to get a cuDNN that fits.", evidence
    )


def _choose_from_wheels(
    wanted: Requirements,
    oldest_gpu: int,
    named: list[str],
    built: Versions,
    finder: Finder,
    pins: Mapping[str, str],
) -> CudaChoice:
    specs = {r.name: r.specifier for r in map(_requirement, named)}
    major = numbers(str(built.cuda))[0]
    choice = CudaChoice()

    def name_of(family: str) -> str | None:
        return next((name for name in specs if sonames.is_wheel_of(name, family)), None)

    def find(name: str) -> Artifact | None:
        if name in pins and specs[name].contains(pins[name], prereleases=True):
            return finder.release(name, pins[name])
        return finder.wheel(name, specs[name])

    cudnn = None
    if name := name_of("cudnn"):
        stated = specs[name]
        pinned = next((spec.version for spec in stated if spec.operator == "=="), None)
        if built.cudnn and not stated:
            specs[name] = SpecifierSet(f"~={built.cudnn}" + ("" if "." in built.cudnn else ".0"))
        if wanted.cudnn and not (pinned and agree(pinned, wanted.cudnn)):
            specs[name] = SpecifierSet(f"=={wanted.cudnn}.*,>={built.cudnn}")
        needed = max(numbers(built.cudnn or ""), numbers(wanted.cudnn or ""))
        if oldest_gpu < 75 and major < 13 and needed < numbers(CUDNN_DROPS_OLD_GPUS):
            specs[name] &= f"<{CUDNN_DROPS_OLD_GPUS}"
        if wanted.cudnn:
            choice.overrides.append(f"{name}{specs[name]}")
        if not (cudnn := find(name)):
            raise _refuse_cudnn(
                wanted, f"cannot have {name}{specs[name]}", "no such wheel is published"
            )
        choice.measured.append(cudnn)
        if not name_of("cublas") and cudnn.requires:  # cuDNN brings it along, in any version
            specs[sonames.wheel_name("nvidia-cublas", major)] = SpecifierSet(f"=={major}.*")
    if (name := name_of("cublas")) and (cublas := find(name)):
        choice.measured.append(cublas)

    runtime = name_of("cudart") or ""
    exact = (s.version.removesuffix(".*") for s in specs.get(runtime, ()) if s.operator == "==")
    choice.installed = Versions(
        cuda=pins.get(runtime) or next(exact, None), cudnn=cudnn.version if cudnn else None
    )
    choice.requirements = [f"{name}{spec}" for name, spec in sorted(specs.items())]
    return choice


def _choose_from_conda(
    wanted: Requirements,
    oldest_gpu: int,
    built: Versions,
    compiler: list[str],
    finder: Finder,
    locked: str | None,
) -> CudaChoice:
    cuda = str(built.cuda)
    # Within CUDA 11, a later toolkit has the same library names and runs on the same drivers.
    toolkit = finder.conda("cudatoolkit", cuda) or (
        finder.conda("cudatoolkit", "11") if agree(cuda, "11") else None
    )
    if not toolkit:
        message = f"conda-forge has no cudatoolkit {cuda} for {wanted.framework}-{wanted.version}"
        raise CellFailed("cuda-library-mismatch", message, "Choose another version.")
    packages = [toolkit]
    if built.cudnn:
        prefix = wanted.cudnn or str(numbers(built.cudnn)[0])
        is_for_kepler = oldest_gpu < 50 and not wanted.cudnn
        if is_for_kepler and cudnn_fits(built.cudnn, _CONDA_CUDNN_FOR_KEPLER):
            prefix = _CONDA_CUDNN_FOR_KEPLER
        if locked and agree(locked, prefix) and cudnn_fits(built.cudnn, locked):
            prefix = locked
        cudnn = finder.conda("cudnn", prefix, toolkit.version)
        if not cudnn or not cudnn_fits(built.cudnn, cudnn.version):
            reason = f"conda-forge has no such build for CUDA {cuda}"
            raise _refuse_cudnn(wanted, f"cannot have cuDNN {prefix}", reason)
        packages.append(cudnn)
    installed = Versions(cuda=toolkit.version, cudnn=packages[-1].version if built.cudnn else None)
    return CudaChoice(requirements=compiler, conda=packages, measured=packages, installed=installed)
