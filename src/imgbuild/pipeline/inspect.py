"""The audit of a built image, and the list of all that it holds."""

from dataclasses import dataclass, replace

from imgbuild import frameworks
from imgbuild.audit import contents
from imgbuild.audit.assess import assess
from imgbuild.audit.image import read_built_image
from imgbuild.audit.stack import FoundStack
from imgbuild.binaries.tree import NULL_DRIVER, Tree
from imgbuild.check.plan import demands
from imgbuild.engine.client import ImageInfo
from imgbuild.engine.containers import Containers
from imgbuild.errors import CellFailed
from imgbuild.model import Assessment, Component
from imgbuild.pipeline.prepare import Prepared
from imgbuild.pipeline.results import Refused, result
from imgbuild.render import host

_RPMS = ["rpm", "--query", "--all", "--queryformat", r"%{NAME} %{VERSION}-%{RELEASE}\n"]


@dataclass(frozen=True)
class Inspected:
    assessment: Assessment
    stack: FoundStack
    components: list[Component]


def inspect(containers: Containers, prepared: Prepared, image: ImageInfo) -> Inspected:
    """Ends the cell if the audit finds an error."""
    cell = prepared.cell
    tree = read_built_image(containers, image)
    tree.files[NULL_DRIVER] = ""  # which sealing adds
    runtime = frameworks.ALL[cell.framework].runtime
    audit = assess(tree, cell.id, demands(cell), runtime)
    python = prepared.lock.versions()["python"]
    stacks = (
        replace(stack, name=cell.framework, python=python) if stack.name == runtime else stack
        for stack in audit.assessment.stacks
    )
    assessment = replace(audit.assessment, stacks=tuple(stacks))
    if not assessment.ok:
        raise Refused(result(cell, assessment=assessment, changes=prepared.changes))
    if not (ours := [stack for stack in audit.stacks if stack.framework.name == runtime]):
        fix = "Check that `copy` and `packages` do not replace it."
        raise CellFailed("unknown-build", f"the image of {cell.id} has no {runtime}", fix)
    stack = min(ours, key=lambda stack: not stack.install.root.startswith("/opt/"))
    return Inspected(assessment, stack, _components(containers, prepared, image, tree))


def _components(
    containers: Containers, prepared: Prepared, image: ImageInfo, tree: Tree
) -> list[Component]:
    found = list(contents.components(tree))
    if all(each.kind != "deb" for each in found):  # only rpm itself reads its database
        listed = containers.run(image.id, _RPMS, user="0")
        pairs = (line.split() for line in listed.out.splitlines() if listed.status == 0)
        system = contents.system(tree)
        found += (Component(kind="rpm", name=n, version=v, system=system) for n, v in pairs)
    # The lock comes last, since it knows hashes.
    every = (*found, *host.components(), *prepared.lock.components())
    unique = {(each.kind, each.name, each.version): each for each in every}
    return [unique[key] for key in sorted(unique)]
