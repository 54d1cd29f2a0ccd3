"""What the launcher and the smoke tests are told of the image that they are in."""

import re
from typing import Any

from imgbuild import frameworks
from imgbuild.model import Cell, Support
from imgbuild.reference import sonames, tables
from imgbuild.scan.elf import DRIVER
from imgbuild.seal.decision_table import decision_table
from imgbuild.verdict.code import assemblers
from imgbuild.verdict.installed.assess import Audit
from imgbuild.verdict.installed.stack import FoundStack
from imgbuild.verdict.installed.stack_checks import find_ptxas
from imgbuild.verdict.needs import extends
from imgbuild.verdict.per_gpu import worst
from imgbuild.verdict.per_package import JudgedPackage

_EVERY_ARCH = (*tables.ARCHS, *tables.LATER_ARCHS)
# Other names with an underscore are plug-ins, such as libcufile_rdma for hosts with InfiniBand.
_ON_THE_PATH = re.compile(r"/opt/cuda/(.*/)?lib/(.*/)?lib(cudnn\w*|[A-Za-z]+)\.so[.0-9]*$")


def required_archs(audit: Audit) -> dict[str, Support]:
    codes = [each.code for each in audit.packages if each.required and each.code]
    return worst([code.supports("measured", _EVERY_ARCH) for code in codes]) if codes else {}


def launcher(
    cell: Cell, audit: Audit, stack: FoundStack | None, named: list[dict[str, Any]]
) -> dict[str, Any]:
    """Return the launcher's settings. It uses any GPU that the `stack`, or else all, serve.

    `named` has the packages that the import test tries.
    """
    libraries = {lib.soname or lib.name for lib in (stack.vendor_libraries if stack else ())}
    libraries |= {
        lib.soname or lib.name
        for lib in audit.tree.libraries()
        if _ON_THE_PATH.match(lib.path)
        and (family := sonames.family(lib.name))
        and (not stack or family in ("cupti", "curand", "nccl"))
    }
    archs = stack.code.supports("measured", _EVERY_ARCH) if stack else required_archs(audit)
    table = decision_table(archs, cell.targets.allow_jit) if archs else None
    folders = [each.entry.file for each in audit.packages if each.required and each.code]
    found: dict[str, Any] = {
        "id": cell.id,
        **({"is_cpu": True} if cell.targets.cpu else {"table": table} if table else {}),
        "measured": [d.folder for d in stack.install.distributions]
        if stack
        else list(filter(None, folders)),
        "links_driver": bool(stack and stack.linking_driver),
        "libraries": sorted(libraries),
        "named": named,
        "packages": [
            _package(each, cell.requirements.packages.optional)
            for each in audit.packages
            if each.entry.source == "pypi"
            and not (stack and each.entry.framework == stack.framework.name)
            if each.code or (not each.bundled and _uses_cuda(each))
        ],
    }
    extended = {package["name"]: package["after"] for package in found["packages"]}
    for package in (each for each in found["named"] if extended.get(each["name"])):
        package["after"] = extended[package["name"]]
    # Each library comes before those that need it.
    preloads = {e.framework.modules[0]: e.preloaded[::-1] for e in audit.stacks if e.preloaded}
    if preloads:
        found["preloads"] = {name: [lib.path for lib in libs] for name, libs in preloads.items()}
    if stack and stack.framework.xla and not cell.targets.cpu:
        ptxas = find_ptxas(stack)
        found["ptxas"] = ptxas.path if ptxas else None
    return found


def _uses_cuda(package: JudgedPackage) -> bool:
    """A package with no device code may still extend a framework, or call the driver."""
    needs = package.needs
    return bool(needs.cuda or any(DRIVER in lib.needed for lib in needs.loadable)) or any(
        extends([lib]) for lib in needs.loadable if lib.kind == "module" or package.required
    )


def _package(package: JudgedPackage, optional: tuple[str, ...]) -> dict[str, Any]:
    entry, code = package.entry, package.code
    verdicts = {arch: code.judge(arch).verdict for arch in _EVERY_ARCH} if code else {}
    loadable = package.needs.loadable
    framework, tested = extends(loadable), [lib for lib in loadable if lib.main or extends([lib])]
    names = {name for library in tested for name in (library.name, library.soname)}
    return {
        "name": entry.name,
        "modules": entry.modules,
        "required": package.required and not package.implied,
        "optional": entry.name in optional,
        "after": frameworks.ALL[framework].modules[:1] if framework else (),
        "libraries": [] if entry.framework or package.bundled else [lib.path for lib in tested],
        "linked_by": [lib.path for lib in loadable if names.intersection(lib.needed)],
        "links_driver": any(DRIVER in library.needed for library in entry.libraries),
        "unserved": " ".join(
            arch for arch, verdict in verdicts.items() if verdict == "unsupported"
        ),
        "assembles": bool(assemblers(entry)),
    }
