"""Making the settings that the launcher and the smoke tests read inside an image."""

import re
from collections.abc import Sequence

from imgbuild import frameworks
from imgbuild.model import Cell, Support
from imgbuild.model.runtime import GpuPackage, Launcher, NamedPackage
from imgbuild.reference import sonames, tables
from imgbuild.scan.elf import DRIVER
from imgbuild.seal.decision_table import make_decision_table
from imgbuild.verdict.code import list_assemblers
from imgbuild.verdict.installed.assess import Audit
from imgbuild.verdict.installed.stack import FoundStack
from imgbuild.verdict.installed.stack_checks import find_ptxas
from imgbuild.verdict.needs import find_extended_framework
from imgbuild.verdict.per_gpu import combine_worst
from imgbuild.verdict.per_package import JudgedPackage

_EVERY_ARCH = (*tables.ARCHS, *tables.LATER_ARCHS)
# Other names with an underscore are plug-ins, such as libcufile_rdma for hosts with InfiniBand.
_ON_THE_PATH = re.compile(r"/opt/cuda/(.*/)?lib/(.*/)?lib(cudnn\w*|[A-Za-z]+)\.so[.0-9]*$")


def judge_required_packages(audit: Audit) -> dict[str, Support]:
    """Return the worst verdict of the required packages on every architecture."""
    codes = [each.code for each in audit.packages if each.required and each.code]
    return (
        combine_worst([code.supports("measured", _EVERY_ARCH) for code in codes]) if codes else {}
    )


def make_launcher(
    cell: Cell, audit: Audit, stack: FoundStack | None, named: Sequence[NamedPackage]
) -> Launcher:
    """Return the launcher's settings. `named` has the packages that the import test tries.

    The launcher uses any GPU that the `stack` supports, or else that all required packages support.
    """
    libraries = {lib.soname or lib.name for lib in (stack.vendor_libraries if stack else ())}
    libraries |= {
        lib.soname or lib.name
        for lib in audit.tree.libraries()
        if _ON_THE_PATH.match(lib.path)
        and (family := sonames.family(lib.name))
        and (not stack or family in ("cupti", "curand", "nccl"))
    }
    packages = [
        _describe_package(each, cell.requirements.packages.optional)
        for each in audit.packages
        if each.entry.source == "pypi"
        and not (stack and each.entry.framework == stack.framework.name)
        if each.code or (not each.bundled and _uses_cuda(each))
    ]
    extended = {package.name: package.after for package in packages}
    folders = [each.entry.file for each in audit.packages if each.required and each.code]
    folders = [each.folder for each in stack.install.distributions] if stack else folders
    launcher = Launcher(
        id=cell.id,
        measured=tuple(filter(None, folders)),
        links_driver=bool(stack and stack.linking_driver),
        libraries=tuple(sorted(libraries)),
        named=tuple(
            each.model_copy(update={"after": extended.get(each.name, ())}) for each in named
        ),
        packages=tuple(packages),
    )
    archs = (
        stack.code.supports("measured", _EVERY_ARCH) if stack else judge_required_packages(audit)
    )
    if cell.targets.cpu:
        launcher.is_cpu = True
    elif archs:
        launcher.table = make_decision_table(archs, cell.targets.allow_jit)
    for each in (each for each in audit.stacks if each.preloaded):
        paths = [library.path for library in reversed(each.preloaded)]  # dependencies come first
        launcher.preloads = launcher.preloads | {each.framework.modules[0]: paths}
    if features := _list_features(audit, stack):
        launcher.features, launcher.cudnn = features, stack.built.cudnn if stack else None
        launcher.excused = audit.excused_features
    if stack and stack.framework.xla and not cell.targets.cpu:
        ptxas = find_ptxas(stack)
        launcher.ptxas = ptxas.path if ptxas else None
    return launcher


def _list_features(audit: Audit, stack: FoundStack | None) -> dict[str, dict[str, str]]:
    """Return the features that the smoke tests try, each with the paths of its libraries."""
    framework, states = stack.framework.name if stack else "cupy", audit.assessment.features
    return {
        name: {
            library.soname or library.name: library.path
            for library in user.list_libraries(name)
            # NVRTC must find its builtins by itself, and so must CuPy and Triton their libraries.
            if stack and user.name == framework and not re.search(r"builtins|\.alt", library.name)
        }
        for user in audit.feature_users
        if user.name in (framework, "triton")
        for name in user.features
        if states[name].status in ("ok", "unknown")
    }


def _uses_cuda(package: JudgedPackage) -> bool:
    """Say whether a package with no device code extends a framework, or calls the driver."""
    needs = package.needs
    return bool(needs.cuda or any(DRIVER in lib.needed for lib in needs.loadable)) or any(
        find_extended_framework([lib])
        for lib in needs.loadable
        if lib.kind == "module" or package.required
    )


def _describe_package(package: JudgedPackage, optional: tuple[str, ...]) -> GpuPackage:
    entry, code = package.entry, package.code
    verdicts = {arch: code.judge(arch).verdict for arch in _EVERY_ARCH} if code else {}
    loadable = package.needs.loadable
    framework, tested = (
        find_extended_framework(loadable),
        [lib for lib in loadable if lib.main or find_extended_framework([lib])],
    )
    names = {name for library in tested for name in (library.name, library.soname)}
    is_tested_elsewhere = entry.framework or package.bundled
    return GpuPackage(
        name=entry.name,
        modules=entry.modules,
        required=package.required and not package.implied,
        optional=entry.name in optional,
        after=frameworks.ALL[framework].modules[:1] if framework else (),
        libraries=() if is_tested_elsewhere else tuple(library.path for library in tested),
        linked_by=tuple(lib.path for lib in loadable if names.intersection(lib.needed)),
        links_driver=any(DRIVER in library.needed for library in entry.libraries),
        unserved=" ".join(arch for arch, verdict in verdicts.items() if verdict == "unsupported"),
        assembles=bool(list_assemblers(entry)),
    )
