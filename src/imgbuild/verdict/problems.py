"""What stops a package from loading, as findings."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from imgbuild import frameworks
from imgbuild.model import AddApt, Artifact, Finding, Severity
from imgbuild.reference import facts, sonames
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.needs import Needs, Presence, Surroundings, find_extended_framework

# The causes that another release of a package may mend.
MENDABLE = (
    *("no-kernel-for-gpu", "slow-ptx-jit", "driver-too-old"),
    *("cuda-library-mismatch", "cudnn-mismatch", "python-dependency"),
    *("glibc-too-old", "symbol-clash"),
)
NOTHING_TO_JUDGE = Finding(
    cause="unknown-build",
    severity="warning",
    message="which GPUs the image supports is unknown: no package has GPU code that can be read",
    fix="Name its GPU packages under `packages`.",
)


def name_package(package: Artifact) -> str:
    return f"{package.name} {package.version}".strip()


def report_unmet_needs(
    package: Artifact,
    needs: Needs,
    around: Surroundings,
    *,
    required: bool,
    named: bool,
    optional: bool,
) -> Iterator[Finding]:
    """Report what a package lacks.

    A missing library that is loaded with dlopen stops GPU work, but not the import.
    """
    who = name_package(package)
    fatal: Severity = "warning" if optional else "error"
    absent = needs.having("absent")
    cuda = [name for name in absent if sonames.family(name)]
    framework = find_extended_framework(package.libraries)
    pattern = frameworks.ALL[framework].linked_as if framework else "(?!)"
    ours = [name for name in absent if re.match(pattern, name)]
    severity = {name: fatal if required or name in needs.linked else "warning" for name in cuda}
    yield from report_no_cuda_libraries(package, severity, sonames.infer_cuda(needs.cuda), around)
    if ours:
        yield Finding(
            cause="python-dependency",
            severity=fatal,
            message=f"{who} needs {listing(ours)}, which no {framework} in the image has",
            fix=f"Install the CUDA build of {framework} that it was made for.",
        )
    if system := [name for name in absent if name not in (*cuda, *ours)]:
        # Unless a Python module links it, a dependency may work without it. The tests will tell.
        is_certain = named or needs.by_module.intersection(system)
        yield _report_system_libraries(
            package, system, fatal if is_certain else "warning", "which the image lacks"
        )
    if doubtful := [name for name in needs.having("unknown") if facts.choose_apt_packages([name])]:
        yield _report_system_libraries(
            package, doubtful, "info", "which only a build can find or miss"
        )
    if off_path := needs.having("off-path"):
        yield Finding(
            cause="cudnn-mismatch" if all(map(_is_cudnn, off_path)) else "cuda-library-mismatch",
            severity="warning",
            message=f"{who} needs {listing(off_path[:3])}, found off the loader's path",
            fix="Unless the package loads it itself, add its folder to LD_LIBRARY_PATH.",
        )
    yield from around.glibc.findings(who, needs.essential, fatal)
    if lacking := needs.symbols or needs.side_symbols:
        part = who if needs.symbols else f"a part of {who}"
        yield Finding(
            cause="python-dependency",
            severity=fatal if needs.symbols else "warning",
            message=f"{part} was built for another {framework}",
            evidence=tuple(
                f"{name} needs {count} of its symbols that this one lacks"
                for name, count in list(lacking.items())[:3]
            ),
            fix=f"Use the release of {package.name} that was built for this {framework}.",
        )


def report_no_cuda_libraries(
    package: Artifact, absent: Mapping[str, Severity], cuda: str | None, around: Surroundings
) -> Iterator[Finding]:
    for is_cudnn, group in itertools.groupby(sorted(absent, key=_is_cudnn), _is_cudnn):
        names = list(group)
        other = next(filter(None, map(around.instead_of, filter(sonames.version, names))), None)
        major = numbers(cuda or "12")[0]
        wheels = {sonames.wheel_name(sonames.WHEELS[str(sonames.family(n))], major) for n in names}
        yield Finding(
            cause="cudnn-mismatch" if is_cudnn else "cuda-library-mismatch",
            severity="error" if "error" in map(absent.get, names) else "warning",
            message=f"{name_package(package)} needs {listing(names[:3])}, which the image lacks",
            evidence=(f"the image has {other} instead",) if other else (),
            fix=_use_other_build(package, other)
            if other
            else f"Install {listing(sorted(wheels))}. `imgbuild matrix lock --upgrade` adds such "
            "libraries, unless a pin or a constraint rules them out.",
            dockerfile_fix=None
            if other
            else f"In {{dockerfile}}, install {listing(sorted(wheels))}.",
            package=package.name,
        )


def _use_other_build(package: Artifact, library: str) -> str:
    """Return the fix for a package that was built for another major release of this library."""
    cuda = sonames.infer_cuda([library])
    renamed = re.sub(r"(?<=cu)(da)?1[0-9](?![0-9])", rf"\g<1>{cuda}", package.name)
    if cuda and renamed != package.name:  # each CUDA has a package of its own
        return f"Use {renamed} in its place, which is its build for CUDA {cuda}."
    return f"Use a release of {package.name} that was built for {library}."


def _is_cudnn(name: str) -> bool:
    return sonames.family(name) == "cudnn"


def _report_system_libraries(
    package: Artifact, names: list[str], severity: Severity, ending: str
) -> Finding:
    apt, instead = facts.choose_apt_packages(names), facts.of(package.name, package.version).instead
    fix = f"Add `apt: [{', '.join(apt)}]`" if apt else "Add the Debian package that has it to `apt`"
    step = f"add `RUN apt-get install -y {' '.join(apt)}`" if apt else "install what has it"
    if instead:
        fix += f", or use {instead}, with `without: [{package.name}]`"
        step += f", or install {instead} in place of {package.name}"
    return Finding(
        cause="system-library-missing",
        severity=severity,
        message=f"{name_package(package)} needs {listing(sorted(names))}, {ending}",
        fix=f"{fix}. If nothing imports it, name it under `optional`.",
        dockerfile_fix=f"In {{dockerfile}}, {step}. If nothing imports it, name it under "
        "`optional`.",
        remedy=AddApt(tuple(apt)) if apt else None,
    )


def report_no_build(
    package: Artifact, cudas: Sequence[str], cuda: str, severity: Severity
) -> Finding:
    return Finding(
        cause="cuda-library-mismatch",
        severity=severity,
        message=f"{name_package(package)} has no library for CUDA {cuda}, which the framework uses",
        evidence=(f"it has one for each of CUDA {listing(cudas)}",),
        fix=f"Use a release of {package.name} that has one.",
    )


def report_no_nvcc(package: Artifact, presence: Presence, severity: Severity) -> Iterator[Finding]:
    if presence == "absent":
        yield Finding(
            cause="nvcc-missing",
            severity=severity,
            message=f"{name_package(package)} runs nvcc to make its kernels, and the image has "
            "none",
            evidence=(facts.of(package.name, package.version).source,),
            fix="From CUDA 12 on, `imgbuild matrix lock --upgrade` adds one, unless the row has "
            f"`compiler: false`. Or use a `base` with nvcc, or add `optional: [{package.name}]`.",
            dockerfile_fix="Start {dockerfile}'s last stage FROM an image with nvcc, such as "
            f"nvidia/cuda's devel, or add `optional: [{package.name}]`.",
        )


def report_cpu_build(package: Artifact, severity: Severity) -> Finding:
    return Finding(
        cause="cpu-only-build",
        severity=severity,
        message=f"{name_package(package)} is installed in its CPU build, and cannot use a GPU",
        fix=f"{facts.of(package.name, package.version).gpu_build} If the CPU is what you want, add "
        f"`optional: [{package.name}]`.",
        dockerfile_fix=f"In {{dockerfile}}, install the CUDA build of {package.name} and no "
        f"other. If the CPU is what you want, add `optional: [{package.name}]`.",
        package=package.name,
    )


def report_driver_too_new(
    package: Artifact, driver: str | None, severity: Severity
) -> Iterator[Finding]:
    """Report a driver that is too new for a package.

    `driver` is the oldest that the image will meet, where that is known.
    """
    known = facts.of(package.name, package.version)
    if known.last_driver:
        is_certain = numbers(driver or "0")[0] > known.last_driver
        yield Finding(
            cause="driver-too-new",
            severity=severity if is_certain else "warning",
            message=f"{name_package(package)} fails on drivers after {known.last_driver}"
            + (f", and its hosts have {driver} or newer" if is_certain else ""),
            evidence=(f"releases {known.versions} do", known.source),
            fix=f"Use a later release of {package.name}.",
        )
