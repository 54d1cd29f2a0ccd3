"""Reading and writing a cell's tags in a registry."""

import tarfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from imgbuild import manifest as manifests
from imgbuild.errors import BadInput, Unavailable
from imgbuild.manifest import Manifest
from imgbuild.model import AMD64, Cell, ImageRef, Platform
from imgbuild.oci.connection import Denied
from imgbuild.oci.registry import Registry
from imgbuild.release.decide import Create, Point, TagHistory
from imgbuild.scan.readers import unpacked


def has_registry(repository: str) -> bool:
    return "/" in repository


def registry_of(cell: Cell) -> Registry:
    if not has_registry(cell.repository):
        fix = "Set it to one like registry.example.com/team/ml."
        raise BadInput(f"the repository of {cell.id}, '{cell.repository}', is in no registry", fix)
    return _registry(cell.repository)


_registry = cache(Registry)


def unsealed(cell: Cell, recipe: str) -> str:
    return f"{cell.repository}:{cell.key}-{recipe}-unsealed"


class _Digests(Mapping[str, str]):
    """Every tag, with its digest asked for when it is first needed."""

    def __init__(self, registry: Registry, names: list[str]) -> None:
        self._registry = registry
        self._known: dict[str, str | None] = dict.fromkeys(names)

    def __getitem__(self, tag: str) -> str:
        digest = self._known[tag] = self._known[tag] or self._registry.digest(tag)
        if not digest:
            raise Unavailable(f"{self._registry.name}:{tag} has gone", "Run again.")
        return digest

    def __contains__(self, tag: object) -> bool:
        return tag in self._known

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)


def history(registry: Registry, cell_id: str, *also: str) -> TagHistory:
    """`also` has tags that were just written, which a registry's list may not show yet."""
    try:
        names = registry.tags()
    except Denied as denied:
        if not denied.login_accepted or also:
            raise
        names = []  # Quay denies access to a repository until its first push

    def keeps_history(digest: str) -> bool:
        sealed = sealed_in(registry, digest)
        return not sealed or bool(sealed.recipe)

    return TagHistory(
        id=cell_id,
        tags=_Digests(registry, [*names, *also]),
        sealed_at=lambda digest: registry.labels(digest).get(manifests.CREATED, ""),
        keeps_history=keeps_history,
    )


def write(registry: Registry, action: Create | Point) -> None:
    if not (manifest := registry.manifest(action.digest)):
        raise Unavailable(f"{registry.name}@{action.digest} has gone", "Run again.")
    registry.put(action.tag, manifest, replace=isinstance(action, Point))


def pushed_image(
    repository: str, found: TagHistory, dated: str, own: Iterable[str] = ()
) -> ImageRef:
    """With those of the cell's tags, and of the project's `own`, that name it."""
    digest = found.tags[dated]
    names = [dated, *(tag for tag in (found.id, *own) if found.tags.get(tag) == digest)]
    return ImageRef(tags=tuple(f"{repository}:{name}" for name in names), digest=digest)


def sealed_in(registry: Registry, reference: str, platform: Platform = AMD64) -> Manifest | None:
    """Read an image's manifest from its label, which has the verdicts and may lack the rest."""
    return manifests.from_labels(registry.labels(reference, platform))


def pull_bytes(registry: Registry, digest: str) -> int:
    return sum(layer["size"] for layer in (registry.image_manifest(digest) or {})["layers"])


def whole_manifest(
    registry: Registry, reference: str, platform: Platform = AMD64
) -> Manifest | None:
    """Read an image's manifest from its last layer, which is the seal and is small."""
    if image := registry.image_manifest(reference, platform):
        with (
            registry.blob(image["layers"][-1]["digest"]) as blob,
            tarfile.open(fileobj=unpacked(blob), mode="r|") as layer,
        ):
            for member in layer:
                file = layer.extractfile(member) if member.isreg() else None
                if file and "/" + member.name.removeprefix("./") == manifests.PATH:
                    return manifests.parse(file.read())
    return None


def inputs_of(registry: Registry, found: TagHistory, recipe: str) -> str | None:
    """The newest inputs that were pushed for a recipe: they differ in Debian's versions alone."""
    for tag in reversed(found.in_order(found.dated(recipe[: manifests.SHARED_DIGITS]))):
        sealed = sealed_in(registry, found.tags[tag])
        if sealed and sealed.recipe == recipe:
            return sealed.inputs
    return None
