"""The tags of a cell, and what a registry already holds of them."""

import re
from dataclasses import replace
from datetime import UTC, datetime

from imgbuild import manifest as manifests
from imgbuild.engine.registry import Registry
from imgbuild.errors import BadInput
from imgbuild.matrix.expand import Matrix
from imgbuild.model import Cell, CellResult, Image

WITHDRAWN = "-withdrawn"  # marks a dated tag that a rollback moved away from


def has_registry(repository: str) -> bool:
    return "/" in repository


def registry_of(matrix: Matrix) -> Registry:
    if not has_registry(matrix.repository):
        fix = "Set it to one like registry.example.com/team/ml."
        raise BadInput(f"the matrix's repository, '{matrix.repository}', is in no registry", fix)
    return Registry(matrix.repository)


def dated(cell_id: str, inputs: str) -> str:
    return f"{cell_id}-{datetime.now(UTC):%Y%m%d}-{inputs}"


def unsealed(cell: Cell, inputs: str) -> str:
    return f"{cell.id}-{inputs}-unsealed"


def dated_among(tags: list[str], cell_id: str, inputs: str = "[0-9a-f]{12}") -> list[str]:
    return sorted(
        tag for tag in tags if re.fullmatch(rf"{re.escape(cell_id)}-[0-9]{{8}}-{inputs}", tag)
    )


def describe(registry: Registry, repository: str, tag: str, found: CellResult) -> CellResult:
    """`found` with what the registry says of a tag. No layer is fetched."""
    image = registry.image_manifest(tag)
    sealed = image and manifests.from_labels(registry.config(image).get("Labels"))
    digest = registry.digest(tag)
    names = [tag, *[found.id] * (registry.digest(found.id) == digest)]
    found = replace(
        found, image=Image(tags=tuple(f"{repository}:{n}" for n in names), digest=digest)
    )
    if not sealed:
        return found
    return replace(found, stacks=sealed.stacks, archs=sealed.archs, findings=sealed.findings)


def published(matrix: Matrix, found: CellResult) -> CellResult | None:
    """The cell as skipped, if the registry has an image made from the same inputs."""
    registry = registry_of(matrix)
    same = dated_among(registry.tags(), found.id, str(found.inputs))
    if not same:
        return None
    found = describe(registry, matrix.repository, same[-1], found)
    return replace(found, status="skipped", note="already published")
