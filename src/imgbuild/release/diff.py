"""How two images differ. A sealed one is known from its labels, so none of its layers is read."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from imgbuild import manifest
from imgbuild.audit.engine_image import record_layers
from imgbuild.audit.target import read_target
from imgbuild.engine import transfer
from imgbuild.engine.client import Connect, Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.errors import BadInput, Halt, ImgbuildError
from imgbuild.layers.contents import Records
from imgbuild.manifest import Manifest
from imgbuild.model import Component, Diff, Held, Platform, Support
from imgbuild.oci.description import Description
from imgbuild.oci.logins import split_name
from imgbuild.oci.registry import Registry
from imgbuild.release import tags
from imgbuild.scan import contents
from imgbuild.seal import layer as seal
from imgbuild.support.cache import Lease
from imgbuild.verdict.installed.assess import assess
from imgbuild.verdict.per_gpu import Demands


@dataclass(frozen=True)
class Described:
    image: Description
    components: Sequence[Component]
    archs: Mapping[str, Support]
    packed: Mapping[str, int] | None  # each layer's size, if a registry has the image
    held: tuple[Held, ...] = ()
    engine: Engine | None = None  # if the image is in one


def _read_manifest(image: Description, whole: Callable[[], Manifest | None]) -> Manifest | None:
    """Return an image's manifest with its packages.

    Before imgbuild 0.4, only the file in the small last layer listed the packages.
    """
    sealed = manifest.from_labels(image.labels)
    if not sealed or (sealed.fingerprint and not seal.is_intact(image, sealed)):
        return None
    listed = manifest.components_in(image.labels)
    return whole() if listed is None else sealed.model_copy(update={"components": listed})


def _read_remote(
    registry: Registry, reference: str, platform: Platform
) -> tuple[Description, dict[str, int]] | None:
    if not (found := registry.image_manifest(reference, platform)):
        return None
    image, sizes = registry.image(found), (layer["size"] for layer in found["layers"])
    return image, dict(zip(image.layers, sizes, strict=False))


def describe_published(registry: Registry, reference: str, platform: Platform) -> Described | None:
    """Describe a published image. Return None unless it is a sealed image for that platform."""
    image, packed = _read_remote(registry, reference, platform) or (None, None)
    if not image or image.platform != platform:
        return None
    sealed = _read_manifest(image, lambda: tags.read_whole_manifest(registry, reference, platform))
    return (
        Described(image, sealed.components, sealed.archs, packed, sealed.held) if sealed else None
    )


def describe(
    connect: Connect, name: str, platform: Platform | None, say: Callable[[str], object]
) -> Described:
    """Describe an image in the engine, or else in its registry.

    An image that is not sealed is audited.
    """
    engine, local, remote, reference = None, None, None, split_name(name)[2] or "latest"
    with suppress(Halt):  # a registry can be read without one
        local = transfer.inspect_and_repair(engine := connect(), name, platform)
    local = local if local and platform in (None, local.platform) else None
    wanted = platform or (local.platform if local else Platform.of("amd64"))
    with suppress(*(ImgbuildError,) if local else ()):
        if not local or tags.has_registry(name):
            remote = _read_remote(Registry(name), reference, wanted)
    if not (image := local or (remote and remote[0])):
        raise BadInput(f"{name} is no image here or in its registry", "Check the name.")
    if platform and image.platform != platform:
        raise BadInput(f"{name} has no image for {platform}", "Name another --platform.")
    if local and remote and remote[0].layers != local.layers:
        say(f"using the {name} in the engine; its registry has another")
    packed = remote[1] if remote and remote[0].layers == image.layers else None

    def whole() -> Manifest | None:
        if not (engine and local):
            return tags.read_whole_manifest(Registry(name), reference, wanted)
        label = manifest.from_labels(local.labels)
        return label and seal.read_manifest(Containers(engine, platform=wanted), local, label.id)

    if sealed := _read_manifest(image, whole):
        return Described(image, sealed.components, sealed.archs, packed, sealed.held, engine)
    say(f"{name} has no intact seal, so the whole image is read")
    tree = read_target(name, image.platform, connect)
    archs = assess(tree, name, Demands(platform=image.platform)).assessment.archs
    return Described(image, list(contents.components(tree)), archs, packed, engine=engine)


def _index_versions(components: Iterable[Component]) -> dict[tuple[str, str], str]:
    found = defaultdict(set)
    for each in components:
        found[each.name, str(each.kind)].add(each.version)
    return {key: ", ".join(sorted(versions)) for key, versions in found.items()}


def _index_verdicts(archs: Mapping[str, Support]) -> dict[str, Any]:
    return {a: {"verdict": s.verdict, "min_driver": s.min_driver} for a, s in archs.items()}


def _measure_layers(engine: Engine, image: EngineImage) -> dict[str, int]:
    with Lease() as lease:
        layers = record_layers(engine, image, Records(lease))
    return {d: sum(each.sizes.values()) for d, each in zip(image.layers, layers, strict=True)}


def compare(old: Described, new: Described) -> Diff:
    had, has = _index_versions(old.components), _index_versions(new.components)
    served, serves = _index_verdicts(old.archs), _index_verdicts(new.archs)
    sizes = new.packed
    if sizes is None:
        assert new.engine and isinstance(new.image, EngineImage)
        sizes = _measure_layers(new.engine, new.image)
    return Diff(
        packages=tuple(
            {"name": key[0], "kind": key[1], "from": had.get(key), "to": has.get(key)}
            for key in sorted(had.keys() | has.keys())
            if had.get(key) != has.get(key)
        ),
        archs=tuple(
            {"name": arch, "from": served.get(arch), "to": serves.get(arch)}
            for arch in served | serves
            if served.get(arch) != serves.get(arch)
        ),
        pull_bytes=sum(size for layer, size in sizes.items() if layer not in old.image.layers),
        is_packed=new.packed is not None,
        held=new.held,
    )
