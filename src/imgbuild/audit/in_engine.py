"""An image in the engine to a tree. None of its code is run, but for rpm."""

import io

from imgbuild.audit.layers import tree_of
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.export import export
from imgbuild.layers.contents import Records
from imgbuild.oci.description import Description
from imgbuild.oci.layer import chunks_of
from imgbuild.scan.layers import Contents
from imgbuild.scan.readers import Budget, add_tar, undamaged, unpacked
from imgbuild.scan.tree import Tree

_RPMS = ["rpm", "--query", "--all", "--queryformat", r"%{NAME} %{VERSION}-%{RELEASE}\n"]


def read_image(containers: Containers, image: EngineImage) -> Tree:
    """Read any image, from a container that is made and never started."""
    tree = tree_of(image, ())
    with (
        containers.created(image.id, ["/never-started"]) as container,
        containers.files(container) as stream,
        undamaged(image.id),
    ):
        add_tar(tree, stream, Budget(image.id, is_image=True))
    return tree.drop_caches()


def layers_of(engine: Engine, image: EngineImage, records: Records) -> list[Contents]:
    """Return what each layer holds. The engine gives only those that this machine has not read."""

    def take(blob: io.BufferedReader) -> str:
        return records.read(chunks_of(unpacked(blob)))[0]

    if unread := [layer for layer in image.layers if not records.contents(layer)]:
        export(engine, image, unread, take)
    return records.contents_of(image.layers)


def rpms_in(
    containers: Containers, image: EngineImage, records: Records, held: Description
) -> list[str]:
    """Return the name and version of each RPM, if the `held` layers are of such a system."""
    paths = (path for layer in records.contents_of(held.layers) for path in layer.sizes)
    if not any(path.endswith("/bin/rpm") for path in paths):
        return []
    listed = containers.run(image.id, _RPMS, user="0")  # only rpm itself reads its database
    return listed.out.splitlines() if listed.status == 0 else []
