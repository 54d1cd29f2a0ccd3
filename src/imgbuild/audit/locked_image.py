"""The audit of an image that was just built from a lockfile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from imgbuild import frameworks
from imgbuild.audit import locked_packages, user_layers
from imgbuild.audit.image_source import CachedImage, read_tree
from imgbuild.errors import CellFailed
from imgbuild.layers.contents import Records
from imgbuild.lock.lockfile import Lock, add_source_names, list_nvcc_users
from imgbuild.model import Cell, Component, Finding, Stack, Versions
from imgbuild.oci.image import Image
from imgbuild.render import host
from imgbuild.scan import contents
from imgbuild.scan.tree import NULL_DRIVER, Tree
from imgbuild.verdict.installed.assess import Audit, Intent, assess
from imgbuild.verdict.per_gpu import Demands
from imgbuild.verdict.per_package import JudgedPackage
from imgbuild.verdict.problems import NOTHING_TO_JUDGE
from imgbuild.verdict.required import collect_demands


def audit_locked_image(
    cell: Cell,
    lock: Lock,
    image: Image,
    records: Records,
    user_layer_count: int,
    rpms: Sequence[str],
) -> Audit:
    """Judge an image's files, and compare them with its lockfile.

    The user's own steps made its last `user_layer_count` layers, whose GPU code counts too. `rpms`
    has a name and a version for each package that rpm knows of.
    """
    layers = records.contents_of(image.described.layers)
    added = {path for layer in layers[len(layers) - user_layer_count :] for path in layer.sizes}
    tree = read_tree(CachedImage(image.described, records))
    wanted = add_source_names(cell.requirements, lock.sources)
    framework, demanded = frameworks.ALL[wanted.framework], collect_demands(wanted, cell.targets)
    demanded = replace(demanded, features=cell.config.features)
    if added:
        more = user_layers.list_gpu_packages(tree, added) - demanded.optional
        demanded = replace(demanded, required=demanded.required | more)
        tree.python_path = user_layers.python_path(tree)
    tree.files[NULL_DRIVER] = ""  # the seal will add it
    audit = assess(tree, cell.id, demanded, Intent(framework.runtime, lock.built_for_cuda))
    python, cuda = lock.versions()["python"], lock.built_for_cuda
    stacks = list(audit.assessment.stacks)
    for n in (n for n, stack in enumerate(stacks) if stack.name == framework.runtime):
        stacks[n] = replace(stacks[n], name=framework.name, python=python)
    findings = list(audit.assessment.findings)
    if not framework.wheel_names:
        built_for = Versions(cuda=cuda)
        stacks.append(
            Stack(
                name=framework.name,
                version=cuda or wanted.version,
                python=python,
                built_for=built_for,
            )
        )
        if not demanded.cpu and not any(package.required for package in audit.assessment.packages):
            findings.append(NOTHING_TO_JUDGE)
    elif not audit.stack_of(framework.runtime):
        fix = "Check that `without`, `packages` and your own steps do not remove or replace it."
        raise CellFailed("unknown-build", f"the image of {cell.id} has no {framework.runtime}", fix)
    components = _list_components(cell, lock, tree, rpms)
    findings += locked_packages.compare_with_lock(wanted, lock, tree, components)
    findings += () if demanded.cpu else _find_uncompiled_sources(lock, audit.packages, demanded)
    if cell.config.dockerfile:
        findings = list(user_layers.blame_dockerfile(audit, framework.runtime, findings))
    stacks.sort(key=lambda stack: stack.name != framework.name)
    assessment = replace(audit.assessment, stacks=tuple(stacks), findings=tuple(findings))
    return replace(audit, assessment=assessment, components=components)


def _find_uncompiled_sources(
    lock: Lock, judged: list[JudgedPackage], asked: Demands
) -> Iterator[Finding]:
    """Yield the packages whose CUDA source gave no GPU code.

    A setup.py may find no GPU, and quietly skip it.
    """
    packages = {each.entry.name: each for each in judged}
    for pin in lock.sources or ():
        package = packages.get(pin.name)
        if list_nvcc_users([pin]):  # as DeepSpeed does, it compiles its source when that is used
            continue
        if pin.has_cuda and pin.name not in asked.optional and not (package and package.code):
            yield Finding(
                cause="cpu-only-build",
                severity="error" if package and pin.name in asked.required else "warning",
                message=f"{pin.name} has CUDA source, and its build made no GPU code",
                fix="Look in its setup.py for the variable that turns CUDA on, and set it in "
                "`build_env`. If the package needs no GPU code, name it under `optional`.",
                package=pin.name,
            )


def _list_components(
    cell: Cell, lock: Lock, tree: Tree, rpms: Sequence[str]
) -> tuple[Component, ...]:
    installed = list(contents.components(tree, rpms))
    installers = (
        host.list_components(cell.platform) if "/opt/imgbuild/tools/uv" in tree.files else ()
    )
    listed = (*locked_packages.add_hashes(lock, tree, installed), *installers)
    unique = {(each.kind, each.name, each.version): each for each in listed}
    return tuple(unique[key] for key in sorted(unique))
