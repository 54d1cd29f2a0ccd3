"""An image in the engine to a tree. None of its code is run."""

import io

from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.export import export
from imgbuild.layers.stored import Blobs
from imgbuild.oci.layer import chunks_of
from imgbuild.scan.layers import Contents, overlay
from imgbuild.scan.readers import Budget, add_tar, undamaged, unpacked
from imgbuild.scan.tree import Tree


def _empty(image: EngineImage) -> Tree:
    return Tree("image", env=image.env, labels=image.labels, stated_platform=image.platform)


def read_image(containers: Containers, image: EngineImage) -> Tree:
    """Read any image, from a container that is made and never started."""
    tree = _empty(image)
    with (
        containers.created(image.id, ["/never-started"]) as container,
        containers.files(container) as stream,
        undamaged(image.id),
    ):
        add_tar(tree, stream, Budget(image.id))
    return tree.drop_caches()


def layers_of(engine: Engine, image: EngineImage, blobs: Blobs) -> list[Contents]:
    """What each layer holds. The engine gives only those that this machine has not read."""
    records = blobs.records

    def take(blob: io.BufferedReader) -> str:
        return records.read(chunks_of(unpacked(blob)))[0]

    known = {layer: records.contents(layer) for layer in image.layers}
    if unread := [layer for layer, contents in known.items() if not contents]:
        export(engine, image, unread, take, blobs.digests(image.layers))
    found = [known[layer] or records.contents(layer) for layer in image.layers]
    return [contents for contents in found if contents]


def tree_of(image: EngineImage, layers: list[Contents]) -> Tree:
    return overlay(_empty(image), layers)
