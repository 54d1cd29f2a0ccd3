"""Finding which of the images that a Dockerfile names are other cells of the matrix."""

from collections.abc import Sequence

from imgbuild.errors import BadInput
from imgbuild.model import Cell
from imgbuild.render.own_dockerfile import CELLS, OwnDockerfile, normalize_name


def find_parent_cells(
    dockerfile: OwnDockerfile, cell: Cell, every: Sequence[Cell]
) -> dict[str, Cell]:
    """Return each name of another cell's image, with that cell for the same platform."""
    ids = {
        normalize_name(f"{repository}:{tag}"): each.id
        for each in every
        for repository in (each.repository, *each.mirrors, CELLS)
        for tag in (each.id, each.key)
    }
    parents = {}
    for name in sorted({name for bases in dockerfile.bases.values() for name, _ in bases}):
        if wanted := ids.get(normalize_name(name)):
            fitting = [
                each for each in every if (each.id, each.platform) == (wanted, cell.platform)
            ]
            if not fitting:
                message = f"{cell.id} builds on {wanted}, which has no image for {cell.platform}"
                raise BadInput(message, f"Add {cell.platform} to the `platforms` of {wanted}.")
            parents[name] = fitting[0]
    return parents
