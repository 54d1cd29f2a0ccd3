"""Checking each GPU feature of an image or environment, as far as its files can show."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from imgbuild.model import Finding
from imgbuild.reference import features
from imgbuild.scan.loader import Loader
from imgbuild.scan.tree import Tree
from imgbuild.verdict import code
from imgbuild.verdict.features import FeatureUser
from imgbuild.verdict.installed import late_libraries
from imgbuild.verdict.installed.listed_files import check_listed_files
from imgbuild.verdict.installed.stack import FoundStack
from imgbuild.verdict.per_gpu import Demands
from imgbuild.verdict.per_package import JudgedPackage
from imgbuild.verdict.required import requirement

_TRITON = re.compile(r"(pytorch-)?triton")
_COMPILE = ("compile",)


def inspect_features(
    loader: Loader,
    stacks: Sequence[FoundStack],
    packages: Sequence[JudgedPackage],
    demands: Demands,
) -> tuple[list[FeatureUser], list[Finding]]:
    """Return the required packages that have GPU features, and what breaks those features."""
    required = [each for each in packages if each.required and each.code]
    stacks = [
        stack
        for stack in stacks
        if stack.framework.name in features.OF_FRAMEWORK
        and any(each.entry.framework == stack.framework.name for each in required)
        and any(library.main for library in stack.install.libraries)
    ]
    cupys = [each for each in required if re.fullmatch(r"cupy(-cuda\w+)?", each.entry.name)]
    tritons = [each for each in packages if _TRITON.fullmatch(each.entry.name)]
    tritons = [each for each in tritons if each.entry.name not in demands.optional]
    roots = [stack.install.root for stack in stacks]
    roots += (posixpath.dirname(each.entry.file) for each in (*cupys, *tritons))
    names = {each.name for stack in stacks for each in stack.install.distributions}
    names |= {each.entry.name for each in (*cupys, *tritons)}
    absent = [name for stack in stacks for name in stack.needs if name not in stack.loaded]
    sites = {site for root in roots for site in loader.tree.sites_with(root)}
    lost = list(check_listed_files(loader, sites, names, absent))
    lost = [each for each in lost if each.package not in demands.optional]
    reported = [posixpath.basename(e.partition(" is ")[0]) for each in lost for e in each.evidence]
    users = [late_libraries.inspect_framework(stack, reported) for stack in stacks]
    users += (late_libraries.inspect_cupy(loader, each, reported) for each in cupys)
    findings = [*lost, *(replace(f, package=user.package) for user in users for f in user.findings)]
    for triton in tritons[:1]:
        users.append(_inspect_triton(loader.tree, triton, demands))
        findings += users[-1].findings
    for stack in stacks if not tritons and "triton" not in demands.optional else ():
        if any(_TRITON.fullmatch(requirement(each).name) for each in stack.entry.depends):
            findings.append(_report_no_triton(stack))
    return users, findings


def _inspect_triton(tree: Tree, triton: JudgedPackage, demands: Demands) -> FeatureUser:
    entry = triton.entry
    user = FeatureUser(name="triton", package=entry.name, needs_compile=triton.required)
    verdicts = {triton.code.judge(arch).verdict for arch in demands.archs} if triton.code else set()
    if verdicts != {"unsupported"}:  # on older cards the feature is absent
        user.libraries = list(entry.libraries)
        if tree.kind == "image" and code.list_assemblers(entry):
            user.findings += _check_c_compiler(tree, entry.name, entry.file)
    return user


def _check_c_compiler(tree: Tree, package: str, folder: str) -> Iterator[Finding]:
    """Check what Triton needs in order to compile the C module that launches its kernels."""
    names = [tree.env["CC"]] if "CC" in tree.env else ["gcc", "clang"]
    folders = tree.env.get("PATH", "/usr/bin").split(":")
    paths = (posixpath.join(each, name) for name in filter(None, names) for each in folders)
    python = "".join(re.findall(r"/python3\.[0-9]+", folder)[-1:])
    if not any(tree.resolve(path) in tree.sizes for path in paths):
        problem = (
            f"CC is '{tree.env['CC']}', which is none" if "CC" in tree.env else "PATH has none"
        )
        message = f"{package} needs a C compiler at run time, and {problem}"
    elif not any(path.endswith("/Python.h") and python in path for path in tree.sizes):
        message = f"{package} needs Python's headers at run time, and there is no Python.h"
    else:
        return
    yield Finding(
        cause="compiler-missing",
        severity="error",
        message=message,
        fix="Install gcc, libc6-dev and Python's headers, and leave CC unset or name a compiler. "
        "A locked row has them unless it says `compiler: false`.",
        dockerfile_fix="In {dockerfile}, install gcc, libc6-dev and Python's headers, and leave CC "
        "unset or name a compiler.",
        features=_COMPILE,
    )


def _report_no_triton(stack: FoundStack) -> Finding:
    message = f"torch.compile needs Triton, which {stack.subject} requires and the image lacks"
    fix = "Install the release of triton that this torch requires."
    return Finding("python-dependency", "error", message, fix, features=_COMPILE)
