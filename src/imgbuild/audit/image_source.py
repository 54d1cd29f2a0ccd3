"""One interface for reading an image, wherever the image is: a registry, an engine or a file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Protocol

from imgbuild.layers.contents import Records
from imgbuild.oci.description import Description
from imgbuild.scan.layers import Contents, overlay, read_layer
from imgbuild.scan.readers import Budget, undamaged, unpacked
from imgbuild.scan.tree import Tree

OpenBlob = Callable[[str], AbstractContextManager[IO[bytes]]]


class ImageSource(Protocol):
    @property
    def description(self) -> Description:
        """The image's settings, and the IDs of its layers."""

    def read_layers(self) -> Iterable[Contents]:
        """Return the contents of each layer, the lowest first."""


def read_tree(source: ImageSource) -> Tree:
    """Return the files that a container of the image would have."""
    image = source.description
    tree = Tree("image", env=image.env, labels=image.labels, stated_platform=image.platform)
    return overlay(tree, source.read_layers())


@dataclass(frozen=True)
class StreamedImage:
    """An image in a registry or a file. Its layers are read in order, and none is kept on disk."""

    description: Description
    name: str
    blobs: Sequence[str]
    open_blob: OpenBlob
    budget: Budget

    def read_layers(self) -> Iterator[Contents]:
        for blob in self.blobs:
            with self.open_blob(blob) as packed, undamaged(f"a layer of {self.name}"):
                yield read_layer(unpacked(packed), self.budget)


@dataclass(frozen=True)
class CachedImage:
    """An image whose layers were read when they entered imgbuild's cache."""

    description: Description
    records: Records

    def read_layers(self) -> list[Contents]:
        return self.records.contents_of(self.description.layers)
