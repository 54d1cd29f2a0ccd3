"""Removing what builds have left: the names of unsealed images, and BuildKit's records of steps."""

from collections.abc import Collection, Iterable

from imgbuild.build.backend import SCRATCH
from imgbuild.build.steps import LOADED
from imgbuild.engine.build import cache_records, drop_records
from imgbuild.engine.client import Engine

_AT_ONCE = 50


def sweep(owner: str, *, layers_too: bool = False) -> None:
    """The layers of a build that failed are kept for the next try, until a prune."""
    engine = Engine()
    for repository in (SCRATCH, LOADED) if layers_too else (SCRATCH,):
        for name in engine.names(repository):
            if name.startswith(f"{repository}:{owner}-"):
                engine.remove(name)


def records_of(engine: Engine, keys: Collection[str]) -> list[str]:
    """The cache records of the steps with these keys, and of all steps built on them.

    BuildKit also has a record, with no description, for each layer of the image that a step ran on.
    That keeps the layer on the disk after its image is gone, so it goes with its last step.
    """
    records = cache_records(engine) if keys else []
    found = {r["ID"] for r in records if any(key in r.get("Description", "") for key in keys)}
    parents = {r["ID"]: r.get("Parents") or r.get(" Parents") or [r.get("Parent")] for r in records}
    while more := {each for each, above in parents.items() if found.intersection(above)} - found:
        found |= more
    layers = {r["ID"] for r in records if not r.get("Description")}

    def beneath(children: Iterable[str]) -> set[str]:
        return {parent for child in children for parent in parents[child]}

    while more := (layers & beneath(found)) - beneath(parents.keys() - found) - found:
        found |= more
    return sorted(found)


def drop(engine: Engine, records: list[str]) -> list[str]:
    """A parent can go only after its children."""
    left = list(records)
    while gone := {
        each
        for start in range(0, len(left), _AT_ONCE)
        for each in drop_records(engine, left[start : start + _AT_ONCE])
    }:
        left = [each for each in left if each not in gone]
    return [each for each in records if each not in left]
