"""The audit of a built image, and the list of all that it holds."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from imgbuild import frameworks
from imgbuild.audit import locked_packages
from imgbuild.audit.in_engine import read_built_image
from imgbuild.choose.build import demands
from imgbuild.engine.client import ImageInfo
from imgbuild.engine.containers import Containers
from imgbuild.errors import CellFailed
from imgbuild.inspect import contents
from imgbuild.inspect.tree import NULL_DRIVER, Tree
from imgbuild.lock.lockfile import naming
from imgbuild.model import Assessment, Component, Finding
from imgbuild.render import host
from imgbuild.verdict.installed.assess import Intent, assess
from imgbuild.verdict.installed.stack import FoundStack
from imgbuild.verdict.judging import Judged
from imgbuild.verdict.problems import nothing_to_judge
from imgbuild.workflow.prepare import Prepared
from imgbuild.workflow.results import Refused, result

_RPMS = ["rpm", "--query", "--all", "--queryformat", r"%{NAME} %{VERSION}-%{RELEASE}\n"]


@dataclass(frozen=True)
class Inspected:
    assessment: Assessment
    tree: Tree
    stack: FoundStack | None
    packages: list[Judged]
    components: list[Component]


def inspect(containers: Containers, prepared: Prepared, image: ImageInfo) -> Inspected:
    """Ends the cell if the audit finds an error."""
    cell = naming(prepared.cell, prepared.lock.sources)
    tree = read_built_image(containers, image)
    tree.files[NULL_DRIVER] = ""  # which sealing adds
    runtime, lock = frameworks.ALL[cell.framework].runtime, prepared.lock
    audit = assess(tree, cell.id, demands(cell), Intent(runtime, lock.built_for_cuda))
    python = lock.versions()["python"]
    stacks = [
        replace(stack, name=cell.framework, python=python) if stack.name == runtime else stack
        for stack in audit.assessment.stacks
    ]
    ours = [stack for stack in audit.stacks if stack.framework.name == runtime]
    findings = audit.assessment.findings
    if not frameworks.ALL[runtime].wheel_names:
        stacks.insert(0, prepared.predicted.stacks[0])
        decided = any(package.required for package in audit.assessment.packages)
        findings += () if decided else (nothing_to_judge(cell.id),)
    elif not ours:
        fix = "Check that `copy`, `without` and `packages` do not remove or replace it."
        raise CellFailed("unknown-build", f"the image of {cell.id} has no {runtime}", fix)
    components = _components(containers, prepared, image, tree)
    findings += (
        *locked_packages.findings(cell, lock, tree, components),
        *_uncompiled(prepared, audit.packages, demands(cell).required),
    )
    stacks.sort(key=lambda stack: stack.name != cell.framework)
    assessment = replace(audit.assessment, stacks=tuple(stacks), findings=findings)
    if not assessment.ok:
        raise Refused(
            result(cell, assessment=assessment, resolved=lock.resolved, changes=prepared.changes)
        )
    stack = min(ours, key=lambda each: not each.install.root.startswith("/opt/"), default=None)
    return Inspected(assessment, tree, stack, audit.packages, components)


def _uncompiled(
    prepared: Prepared, judged: list[Judged], required: Collection[str]
) -> Iterator[Finding]:
    """A setup.py may look for a GPU, find none, and quietly leave its CUDA code out."""
    packages = {each.entry.name: each for each in judged}
    for pin in prepared.lock.sources or ():
        package = packages.get(pin.name)
        if (
            pin.has_cuda
            and pin.name not in prepared.cell.optional
            and not (package and package.code)
        ):
            yield Finding(
                cause="cpu-only-build",
                severity="error" if package and pin.name in required else "warning",
                message=f"{pin.name} has CUDA source, and its build made no GPU code",
                fix="Set its switch for that in `build_env`; its setup.py names it. If it needs "
                "none, name it under `optional`.",
                package=pin.name,
            )


def _components(
    containers: Containers, prepared: Prepared, image: ImageInfo, tree: Tree
) -> list[Component]:
    found = list(contents.components(tree))
    if all(each.kind != "deb" for each in found):  # only rpm itself reads its database
        listed = containers.run(image.id, _RPMS, user="0")
        pairs = (line.split() for line in listed.out.splitlines() if listed.status == 0)
        system = contents.system(tree)
        found += (Component(kind="rpm", name=n, version=v, system=system) for n, v in pairs)
    installers = host.components() if "/opt/imgbuild/tools/uv" in tree.files else ()
    every = (*locked_packages.with_hashes(prepared.lock, tree, found), *installers)
    unique = {(each.kind, each.name, each.version): each for each in every}
    return [unique[key] for key in sorted(unique)]
