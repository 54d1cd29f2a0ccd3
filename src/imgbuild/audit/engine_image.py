"""Reading an image that is in the engine. None of the image's code is run, except rpm."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.export import export
from imgbuild.layers.contents import Records
from imgbuild.oci.description import Description
from imgbuild.oci.layer import chunks_of
from imgbuild.scan.layers import Contents, read_layer
from imgbuild.scan.readers import Budget, undamaged, unpacked

_RPM_FORMAT = r"%{NAME} %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE} %{ARCH} %{SOURCERPM}\n"
_RPMS = ["rpm", "--query", "--all", "--queryformat", _RPM_FORMAT]


@dataclass(frozen=True)
class ContainerImage:
    """An image in the engine, read as one layer from a container that is never started."""

    description: EngineImage
    containers: Containers

    def read_layers(self) -> Iterator[Contents]:
        image = self.description.id
        with (
            self.containers.created(image, ["/never-started"]) as container,
            self.containers.open_tar(container) as stream,
            undamaged(image),
        ):
            yield read_layer(stream, Budget(image, is_image=True))


def record_layers(engine: Engine, image: EngineImage, records: Records) -> list[Contents]:
    """Return the contents of each layer, exporting only layers that the cache has not read."""

    def take(blob: io.BufferedReader) -> str:
        return records.read(chunks_of(unpacked(blob)))[0]

    if unread := [layer for layer in image.layers if not records.contents(layer)]:
        export(engine, image, unread, take)
    return records.contents_of(image.layers)


def list_rpms(
    containers: Containers, image: EngineImage, records: Records, system: Description
) -> list[str]:
    """Return the name and version of each RPM, if the layers of `system` hold rpm."""
    paths = (path for layer in records.contents_of(system.layers) for path in layer.sizes)
    if not any(path.endswith("/bin/rpm") for path in paths):
        return []
    listed = containers.run(image.id, _RPMS, user="0")  # only rpm itself reads its database
    return listed.out.splitlines() if listed.status == 0 else []
