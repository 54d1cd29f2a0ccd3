"""An image in the engine to a tree. None of its code is run."""

import io

from imgbuild.audit.layers import tree_of
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.export import export
from imgbuild.layers.contents import Records
from imgbuild.oci.layer import chunks_of
from imgbuild.scan.layers import Contents
from imgbuild.scan.readers import Budget, add_tar, undamaged, unpacked
from imgbuild.scan.tree import Tree


def read_image(containers: Containers, image: EngineImage) -> Tree:
    """Read any image, from a container that is made and never started."""
    tree = tree_of(image, ())
    with (
        containers.created(image.id, ["/never-started"]) as container,
        containers.files(container) as stream,
        undamaged(image.id),
    ):
        add_tar(tree, stream, Budget(image.id))
    return tree.drop_caches()


def layers_of(engine: Engine, image: EngineImage, records: Records) -> list[Contents]:
    """Return what each layer holds. The engine gives only those that this machine has not read."""

    def take(blob: io.BufferedReader) -> str:
        return records.read(chunks_of(unpacked(blob)))[0]

    if unread := [layer for layer in image.layers if not records.contents(layer)]:
        export(engine, image, unread, take)
    return records.contents_of(image.layers)
