"""Reading and writing a cell's tags in a registry."""

import tarfile
from collections.abc import Iterator, Mapping

from imgbuild import manifest as manifests
from imgbuild.errors import BadInput, Unavailable
from imgbuild.manifest import Manifest
from imgbuild.model import ImageRef
from imgbuild.oci.connection import Denied
from imgbuild.oci.registry import Registry
from imgbuild.release.decide import Create, Point, TagHistory
from imgbuild.scan.readers import unpacked
from imgbuild.spec.expand import Matrix


def has_registry(repository: str) -> bool:
    return "/" in repository


def registry_of(matrix: Matrix) -> Registry:
    if not has_registry(matrix.repository):
        fix = "Set it to one like registry.example.com/team/ml."
        raise BadInput(f"the matrix's repository, '{matrix.repository}', is in no registry", fix)
    return Registry(matrix.repository)


def unsealed(cell_id: str, recipe: str) -> str:
    return f"{cell_id}-{recipe}-unsealed"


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


def history(registry: Registry, cell_id: str, *, also: str | None = None) -> TagHistory:
    """`also` is a tag that was just written, which a registry's list may not show yet."""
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
        tags=_Digests(registry, [*names, also] if also else names),
        sealed_at=lambda digest: registry.labels(digest).get(manifests.CREATED, ""),
        keeps_history=keeps_history,
    )


def write(registry: Registry, action: Create | Point) -> None:
    if not (manifest := registry.manifest(action.digest)):
        raise Unavailable(f"{registry.name}@{action.digest} has gone", "Run again.")
    registry.put(action.tag, manifest, replace=isinstance(action, Point))


def pushed_image(repository: str, found: TagHistory, dated: str) -> ImageRef:
    digest = found.tags[dated]
    names = [dated, found.id] if found.tags.get(found.id) == digest else [dated]
    return ImageRef(tags=tuple(f"{repository}:{name}" for name in names), digest=digest)


def sealed_in(registry: Registry, reference: str) -> Manifest | None:
    """Read an image's manifest from its label, which has the verdicts and may lack the rest."""
    return manifests.from_labels(registry.labels(reference))


def whole_manifest(registry: Registry, digest: str) -> Manifest | None:
    """Read an image's manifest from its last layer, which is the seal and is small."""
    if image := registry.image_manifest(digest):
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
