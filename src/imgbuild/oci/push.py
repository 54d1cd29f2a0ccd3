"""Sending an image to a registry. Its config, which lists the layers, goes byte for byte.

An engine's own push packs with zlib, twelve times slower than ISA-L, and can only write a tag.
"""

import io
import json
from collections.abc import Callable, Iterable
from typing import IO, Any

from imgbuild.model import Compression
from imgbuild.oci.image import CHUNK, Image, copy, digest_of
from imgbuild.oci.registry import DOCKER_MANIFEST, OCI_MANIFEST, RawManifest, Registry
from imgbuild.support import cancel, files

Descriptor = dict[str, Any]
Send = Callable[[str, IO[bytes]], object]  # takes a layer's unpacked digest, and its packed file
Export = Callable[[set[str], Send], bytes]  # sends those layers, and returns the config blob

# The media types of the manifest, the config and a layer.
_TYPES = {
    "gzip": (
        DOCKER_MANIFEST,
        "application/vnd.docker.container.image.v1+json",
        "application/vnd.docker.image.rootfs.diff.tar.gzip",
    ),
    "zstd": (
        OCI_MANIFEST,
        "application/vnd.oci.image.config.v1+json",
        "application/vnd.oci.image.layer.v1.tar+zstd",
    ),
}


class _Upload(io.FileIO):
    """Read in large pieces whatever is asked for, since http.client asks for 16 KiB."""

    def read(self, size: int | None = -1) -> bytes:
        cancel.checkpoint()
        return super().read(CHUNK)


class Pusher:
    def __init__(
        self, registry: Registry, compression: Compression, say: Callable[[str], object]
    ) -> None:
        self.registry, self.compression, self.say = registry, compression, say
        self.manifest_type, self.config_type, self.layer_type = _TYPES[compression]
        self._memory = files.cache_dir(f"packed-{compression}")

    def push(self, image: Image, export: Export, earlier: Iterable[str]) -> str:
        """Return the manifest's digest, and write no tag. Layers of `earlier` images are reused."""
        self.registry.start_upload()
        layers = self._present(image, earlier)
        wanted = set(image.layers) - layers.keys()
        self.say(f"pushing {len(wanted)} of {len(image.layers)} layers")

        def send(layer: str, packed: IO[bytes]) -> None:
            layers[layer] = self._send(layer, packed)

        config = export(wanted, send)
        self.registry.upload(digest_of(config), io.BytesIO(config))
        document = {
            "schemaVersion": 2,
            "mediaType": self.manifest_type,
            "config": _descriptor(self.config_type, digest_of(config), len(config)),
            "layers": [layers[layer] for layer in image.layers],
        }
        manifest = RawManifest(json.dumps(document, indent=2).encode())
        self.registry.put(manifest.digest, manifest)
        return manifest.digest

    def _present(self, image: Image, earlier: Iterable[str]) -> dict[str, Descriptor]:
        """The layers that the registry has, by the hash of their unpacked content."""
        known = {}
        for layer in image.layers:
            if remembered := files.cached(self._memory / layer[7:], json.loads):
                known[layer] = remembered
        for manifest in filter(None, map(self.registry.image_manifest, earlier)):
            listed = self.registry.image(manifest).layers
            for layer, entry in zip(listed, manifest["layers"], strict=False):
                if layer in image.layers and entry["mediaType"].endswith(self.compression):
                    known[layer] = _descriptor(self.layer_type, entry["digest"], entry["size"])
        return {k: entry for k, entry in known.items() if self.registry.has_blob(entry["digest"])}

    def _send(self, layer: str, packed: IO[bytes]) -> Descriptor:
        size = packed.tell()
        packed.seek(0)
        digest = copy(packed, len)
        if not self.registry.has_blob(digest):
            self.registry.upload(digest, _Upload(packed.fileno(), closefd=False))
        entry = _descriptor(self.layer_type, digest, size)
        files.write(self._memory / layer[7:], json.dumps(entry))
        return entry


def _descriptor(kind: str, digest: str, size: int) -> Descriptor:
    return {"mediaType": kind, "size": size, "digest": digest}
