"""Giving a cell's other repositories the digests and tags that its first one has."""

from collections.abc import Collection, Iterable

from imgbuild.errors import BadInput
from imgbuild.model import Cell
from imgbuild.oci.push import copy
from imgbuild.oci.registry import Registry
from imgbuild.release import tags


def update(cell: Cell, names: Iterable[str], fixed: Collection[str] = ()) -> None:
    """Make these tags name in each mirror what they name in the first repository.

    It goes by the first repository as it is now, so it also finishes a run that failed halfway.
    The `fixed` tags are a release's: they are written first, and never moved.
    """
    first = tags.open_registry(cell)
    ordered = dict.fromkeys([*fixed, *names] if cell.mirrors else [])
    digests = {tag: digest for tag in ordered if (digest := first.digest(tag))}
    for name in cell.mirrors:
        if not tags.has_registry(name):
            fix = "Write it like registry.example.com/team/ml."
            raise BadInput(f"the repository '{name}' of {cell.id} is in no registry", fix)
        mirror = Registry(name)
        mirror.start_upload()  # which makes a repository that is missing
        for tag, digest in digests.items():
            there = mirror.digest(tag)
            if tag in fixed and there not in (None, digest):
                raise tags.refuse_taken_tag(cell, tag, name)
            _copy_signatures(first, mirror, digest)
            if there != digest:
                mirror.put(tag, copy(first, mirror, digest))


def _copy_signatures(first: Registry, mirror: Registry, digest: str) -> None:
    """Copy what cosign has attached to an image, or to an index and each of its images."""
    raw = first.manifest(digest)
    for each in (
        digest,
        *(entry["digest"] for entry in (raw.data if raw else {}).get("manifests", ())),
    ):
        for tag in (f"{each.replace(':', '-')}.{kind}" for kind in ("att", "sig")):
            if (attached := first.digest(tag)) and mirror.digest(tag) != attached:
                mirror.put(tag, copy(first, mirror, attached))
