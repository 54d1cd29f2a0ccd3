"""What can be wrong with a stack, besides its kernels."""

import re
from collections.abc import Iterator

from imgbuild.model import Finding, Library, Severity
from imgbuild.reference import sonames, tables
from imgbuild.reference.features import list_features_needing
from imgbuild.scan.tree import NULL_DRIVER
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.installed.stack import FoundStack
from imgbuild.verdict.per_gpu import cudnn_fits

INSTALL_A_CUDA_BUILD = (
    "In {dockerfile}, install a CUDA build and no other. If the image is for the CPU, write "
    "`archs: [cpu]`; if it is for another maker's GPUs, `archs: [none]`."
)


def check_stack(found: FoundStack, archs: tuple[str, ...], *, essential: bool) -> Iterator[Finding]:
    """Yield the problems of a framework's stack.

    A stack that is not `essential` may be a CPU build on purpose, as another's dependency.
    """
    severity: Severity = "error" if essential else "warning"
    if not any(library.main for library in found.install.libraries):
        if not found.code.gaps:
            yield Finding(
                cause="cpu-only-build",
                severity=severity,
                message=f"{found.subject} holds no GPU code",
                evidence=(f"none of its {len(found.install.libraries)} libraries has any",),
                fix="Install its CUDA build in place of this one.",
                dockerfile_fix=INSTALL_A_CUDA_BUILD,
            )
        return
    if any(d.name == found.framework.cpu_wheel for d in found.install.distributions):
        yield Finding(
            cause="cpu-only-build",
            severity=severity,
            message=f"{found.subject} shares its files with a CPU build",
            evidence=("the build that was installed last has overwritten the other",),
            fix="Uninstall both and install it alone; in a matrix, add "
            f"`without: [{found.framework.cpu_wheel}]`.",
            dockerfile_fix="In {dockerfile}, uninstall both, and install the CUDA build alone.",
        )
    yield from _check_linked_driver(found)
    if found.is_installed:
        yield from _check_libraries(found)
        yield from _check_cudnn(found)
        if found.framework.xla:
            yield from _check_compiler(found, archs)


def _check_linked_driver(found: FoundStack) -> Iterator[Finding]:
    if found.linking_driver:
        covered = NULL_DRIVER in found.tree.files
        yield Finding(
            cause="driver-not-mounted",
            severity="info" if covered else "warning",
            message=f"{found.subject} links libcuda.so.1, so "
            + (
                "an empty stand-in for the driver lets it import on the CPU"
                if covered
                else "its import needs a driver"
            ),
            evidence=tuple(library.path for library in found.linking_driver),
            fix="Nothing." if covered else "Run it with --gpus, or build it with imgbuild.",
        )


def _check_libraries(found: FoundStack) -> Iterator[Finding]:
    if found.preloaded:
        yield Finding(
            cause="harmless",
            severity="info",
            message=f"{found.subject} takes CUDA from NVIDIA's wheels, which must be loaded first",
            evidence=tuple(library.path for library in found.preloaded[:3]),
            fix="Nothing in an image that imgbuild has sealed, whose launcher loads them. "
            f"In any other, {found.framework.preloading}.",
        )
    for name in found.needs:
        if name in found.loaded:
            continue
        family = str(sonames.family(name))
        severity: Severity = "error"
        in_dockerfile = None
        if library := found.present(name):
            problem, evidence = "is off the loader's path", [f"it is at {library.path}"]
            fix = (
                f"Add {library.path.rpartition('/')[0]} to LD_LIBRARY_PATH, or run ldconfig on it."
            )
            # A folder does not say what LD_LIBRARY_PATH it will be used with.
            severity = "error" if found.tree.kind == "image" else "warning"
        else:
            problem = "is absent"
            evidence = [f"found {p}" for p in found.loader.anywhere(f"lib{family}.so")[:3]]
            fix, in_dockerfile = say_how_to_install(found, family)
        cause = "cudnn-mismatch" if family == "cudnn" else "cuda-library-mismatch"
        message = f"{found.subject} needs {name}, which {problem}"
        yield Finding(
            cause,
            severity,
            message,
            fix,
            tuple(evidence),
            features=list_features_needing(name),
            dockerfile_fix=in_dockerfile,
        )


def say_how_to_install(found: FoundStack, family: str) -> tuple[str, str | None]:
    """Return the fix for a missing CUDA library, and the fix in a Dockerfile if that differs."""
    cuda = found.built.cuda
    if not cuda:
        return "Install the CUDA libraries that it was built with.", None
    base = f"FROM an image that has it, such as nvidia/cuda's cudnn-runtime for CUDA {cuda}."
    if numbers(cuda) < (9, 2):
        fix = f"Set `cuda_from` to an image with CUDA {cuda}: no index or channel has one so old."
        return fix, f"Start {{dockerfile}} {base}"
    if numbers(cuda) < (12,):
        fix = f"Install conda-forge's cudatoolkit={cuda} and cudnn, and put them on the path."
        return fix, f"Start {{dockerfile}} {base}"
    fix = f"pip install {sonames.wheel_name(sonames.WHEELS[family], numbers(cuda)[0])}"
    return f"Run `{fix}`.", f"In {{dockerfile}}, add `RUN {fix}`. Or start {base}"


def _check_cudnn(found: FoundStack) -> Iterator[Finding]:
    built, installed = found.built.cudnn, found.installed("cudnn")
    if built and installed and not cudnn_fits(built, installed):
        yield Finding(
            cause="cudnn-mismatch",
            severity="error",
            message=f"{found.subject} would reject cuDNN {installed}",
            evidence=(f"it was built with cuDNN {built}",),
            fix=f"Install cuDNN {built} or a later {numbers(built)[0]}.x.",
            features=list_features_needing("libcudnn.so"),
        )


def list_cuda_roots(found: FoundStack) -> list[str]:
    """Return the folders in which XLA looks for bin/ptxas and nvvm/libdevice, in its order."""
    env, root = found.tree.env, found.install.root
    roots = re.findall(r"--xla_gpu_cuda_data_dir=(\S+)", env.get("XLA_FLAGS", ""))
    roots += [f"/usr/local/cuda-{found.built.cuda}", "/usr/local/cuda"]
    is_jax = found.framework.name == "jax"
    if is_jax or numbers(found.version or "") >= (2, 14):
        for site in found.tree.sites_with(root) if is_jax else [root]:  # JAX imports `nvidia`
            roots += [f"{site}/nvidia/cuda_nvcc", f"{site}/nvidia/cu13"]
        roots.append(f"{root}/jaxlib/cuda")
        roots += [env[name] for name in ("CUDA_HOME", "CUDA_ROOT") if name in env]
    if found.tree.kind == "folder":  # an activated environment
        roots.append(root.partition("/lib/python")[0])
    return roots


def find_ptxas(found: FoundStack) -> Library | None:
    folders = [f"{root}/bin" for root in list_cuda_roots(found)]
    folders += found.tree.env.get("PATH", "").split(":")
    return next(filter(None, (found.loader.library(f"{f}/ptxas") for f in folders)), None)


def _check_compiler(found: FoundStack, archs: tuple[str, ...]) -> Iterator[Finding]:
    major = numbers(found.built.cuda or "12")[0]
    # Before CUDA 11, TensorFlow uses XLA only when asked, and can compile with the driver.
    certain = major >= 11 and found.tree.kind == "image"
    severity: Severity = "error" if certain else "warning"
    fix = (
        f"pip install {sonames.wheel_name('nvidia-cuda-nvcc', major)}, and link /usr/local/cuda "
        "to the folder that holds its bin and nvvm."
        if major >= 11
        else "Only XLA needs it. To use XLA, build on a base that has this CUDA's whole toolkit."
    )
    roots = list_cuda_roots(found)
    devices = [found.tree.get(f"{root}/nvvm/libdevice/libdevice.10.bc") for root in roots]
    if major >= 9 and all(device is None for device in devices):
        elsewhere = [f"there is one at {p}" for p, _ in found.tree.texts(r"/libdevice[^/]*\.bc$")]
        message = f"{found.subject} will not find libdevice"
        evidence = (f"it looks under {listing(roots)}", *elsewhere[:2])
        yield Finding("libdevice-missing", severity, message, fix, evidence)
    ptxas = find_ptxas(found)
    if not ptxas:
        message, why = (
            f"{found.subject} will not find ptxas",
            f"it looks on PATH and under {listing(roots)}",
        )
        yield Finding("ptxas-missing", severity if major >= 11 else "info", message, fix, (why,))
        return
    for arch in archs:
        served = found.code.judge(arch).verdict in ("native", "jit")
        gpu = tables.gpu(arch)
        if served and ptxas.version and not gpu.compiled_by(ptxas.version):
            yield Finding(
                cause="ptxas-missing",
                severity=severity,
                message=f"the ptxas of {found.subject} does not know {arch}",
                evidence=(f"{ptxas.path} is from CUDA {ptxas.version}",),
                fix=f"Install the ptxas of CUDA {gpu.last or gpu.first}.",
                arch=arch,
            )
