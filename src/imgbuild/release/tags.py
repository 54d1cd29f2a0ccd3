"""Reading and writing a cell's tags in a registry."""

import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from imgbuild import manifest as manifests
from imgbuild.errors import BadInput, CellFailed, Unavailable
from imgbuild.manifest import Manifest
from imgbuild.model import AMD64, PLATFORMS, RELEASE, Cell, ImageRef, Platform
from imgbuild.oci.connection import Denied
from imgbuild.oci.registry import Registry
from imgbuild.release.forward import OwnTags
from imgbuild.release.history import Create, Point, Sealed, TagHistory
from imgbuild.scan.readers import unpacked
from imgbuild.support.text import listing


def has_registry(repository: str) -> bool:
    return "/" in repository


def open_registry(cell: Cell) -> Registry:
    if not has_registry(cell.repository):
        fix = "Set it to one like registry.example.com/team/ml."
        raise BadInput(f"the repository of {cell.id}, '{cell.repository}', is in no registry", fix)
    return _registry(cell.repository)


_registry = cache(Registry)


def make_unsealed_tag(cell: Cell, recipe: str) -> str:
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


def read_history(registry: Registry, cell_id: str, *also: str) -> TagHistory:
    """Read a cell's tags from the registry.

    `also` has tags that were just written, which a registry's list may not show yet.
    """
    try:
        names = registry.tags()
    except Denied as denied:
        if not denied.login_accepted or also:
            raise
        names = []  # Quay denies access to a repository until its first push

    @cache
    def sealed(digest: str) -> Sealed | None:
        images = [_describe(registry, digest, platform) for platform in PLATFORMS]
        every = list(dict.fromkeys(filter(None, images)))
        if not every[1:]:
            return next(iter(every), None)

        def joined(key: str) -> str | None:
            values = [getattr(each, key) for each in every]
            return " ".join(values) if all(values) else None

        keys = ("identity", "sealed_identity", "inputs_and_packages")
        return replace(every[0], **{key: joined(key) for key in keys})  # type: ignore[arg-type]

    return TagHistory(
        id=cell_id,
        tags=_Digests(registry, [*names, *also]),
        sealed_at=lambda digest: registry.labels(digest).get(manifests.CREATED, ""),
        sealed=sealed,
    )


def _describe(registry: Registry, digest: str, platform: Platform) -> Sealed | None:
    """Read what the labels of one platform's image say of it."""
    if not (manifest := read_label_manifest(registry, digest, platform)):
        return None
    image = registry.image(registry.image_manifest(digest, platform) or {})
    packages = manifests.components_in(image.labels)
    # Before imgbuild 0.6, two images are known to be the same only by equal inputs and layers.
    older_identity = manifest.content and f"{manifest.content} {image.layers[:-1]}"
    return Sealed(
        cell=manifest.id,
        release=manifest.release,
        identity=manifest.identity or older_identity or None,
        sealed_identity=manifest.sealed_identity or None,
        source=manifest.source,
        recipe=manifest.recipe,
        values=tuple(manifest.values.items()),
        inputs_and_packages=f"{manifest.content} {packages}" if manifest.content else None,
        keeps_history=bool(manifest.recipe),
    )


def _read_manifests(registry: Registry, digest: str) -> list[Manifest]:
    """Return the manifest of an image, or that of each platform's image in an index."""
    return list(
        filter(None, (read_label_manifest(registry, digest, platform) for platform in PLATFORMS))
    )


def find_own_tags(cell: Cell, digest: str) -> OwnTags:
    """Return the project's tags, as they read for an image or index in the cell's registry."""
    sealed = _read_manifests(open_registry(cell), digest)
    # The cell's own values count, but only the image knows its packages' versions.
    stored = {k: v for each in sealed[:1] for k, v in each.values.items() if "version:" in k}
    cell = replace(cell, values=tuple((dict(cell.values) | stored).items()))
    return make_own_tags(cell, [each.version for each in sealed])


def make_own_tags(cell: Cell, versions: Iterable[str]) -> OwnTags:
    """Return the project's tags, for images with these versions of the framework."""
    versions = list(dict.fromkeys(versions))
    if versions[1:] and any("{version}" in tag for tag in (*cell.tags, *cell.nightly_tags)):
        message = f"the platforms of {cell.id} have {listing(versions)}, so {{version}} is untrue"
        raise CellFailed("unknown-build", message, "State one `version`, or drop that tag.")
    version = versions[0] if versions else ""
    return OwnTags(
        release=cell.release,
        tags=cell.spelt_out(cell.tags, version),
        nightly=cell.spelt_out(cell.nightly_tags, version),
        of_releases=cell.release_tags,
    )


def list_moving_tags(cell: Cell, digest: str) -> OwnTags:
    """Return the tags that a rollback may move, as they read for the image's own release."""
    sealed = _read_manifests(open_registry(cell), digest)
    moving = tuple(tag for tag in cell.tags if RELEASE not in tag)
    release, values = (sealed[0].release, sealed[0].values) if sealed else (None, {})
    lasting = tuple(item for item in values.items() if item[0] not in ("commit", "date"))
    found = find_own_tags(replace(cell, release=release, values=lasting, tags=moving), digest)
    return replace(found, release=None, of_releases=cell.release_tags)


def refuse_taken_tag(cell: Cell, tag: str, repository: str | None = None) -> CellFailed:
    return CellFailed(
        "release-exists",
        f"{repository or cell.repository}:{tag} names another image, and a release's tag is "
        "never moved",
        "Give this image a new --release. If that release was a mistake, delete its tags first.",
    )


def write(registry: Registry, action: Create | Point) -> None:
    if not (manifest := registry.manifest(action.digest)):
        raise Unavailable(f"{registry.name}@{action.digest} has gone", "Run again.")
    registry.put(action.tag, manifest, replace=isinstance(action, Point))


def describe_pushed_image(
    repository: str, found: TagHistory, dated: str, own: Iterable[str] = ()
) -> ImageRef:
    """Return a pushed image, with those of the cell's tags and of the project's `own` tags that
    name it.
    """
    digest = found.tags[dated]
    names = [dated, *(t for t in dict.fromkeys([found.id, *own]) if found.tags.get(t) == digest)]
    return ImageRef(tags=tuple(f"{repository}:{name}" for name in names), digest=digest)


def read_label_manifest(
    registry: Registry, reference: str, platform: Platform = AMD64
) -> Manifest | None:
    """Read an image's manifest from its label, which has the verdicts and may lack the rest."""
    return manifests.from_labels(registry.labels(reference, platform))


def pull_bytes(registry: Registry, digest: str, platform: Platform = AMD64) -> int:
    return sum(
        layer["size"] for layer in (registry.image_manifest(digest, platform) or {})["layers"]
    )


def read_whole_manifest(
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
