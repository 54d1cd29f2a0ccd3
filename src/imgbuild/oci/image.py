"""An image with the bytes of its config and layers, which can be sent to an engine or registry."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from imgbuild.oci.description import Description
from imgbuild.oci.layer import GZIP, Blob, Layer
from imgbuild.oci.registry import DOCKER_MANIFEST, OCI_MANIFEST

FIXED_DATE = "1980-01-01T00:00:00Z"
_OCI_CONFIG = "application/vnd.oci.image.config.v1+json"
_DOCKER_CONFIG = "application/vnd.docker.container.image.v1+json"
_DOCKER_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"
# The keys of a config that describe the image. The others are about the builder that wrote it.
_KEPT = ("architecture", "variant", "os", "created", "author", "config")


@dataclass(frozen=True)
class Image:
    config: bytes
    layers: tuple[Layer, ...]

    @property
    def described(self) -> Description:
        return Description.parse(json.loads(self.config))

    @property
    def by_diff_id(self) -> dict[str, Layer]:
        return {layer.diff_id: layer for layer in self.layers}

    def append(self, layer: Layer, name: str, created: str = FIXED_DATE) -> "Image":
        """Return this image with one more layer, which its history calls `name`."""
        step = {"created": created, "created_by": f"imgbuild: {name}"}
        return self._with([*self.layers, layer], [*self._history(), step])

    def without(self, layer: Layer) -> "Image":
        """Return this image, less a layer that holds no files."""
        place = [each.diff_id for each in self.layers].index(layer.diff_id)
        history = self._history()
        del history[[n for n, step in enumerate(history) if not step.get("empty_layer")][place]]
        return self._with([*self.layers[:place], *self.layers[place + 1 :]], history)

    def with_config(self, settings: Mapping[str, Any], created: str) -> "Image":
        """Return this image with another entrypoint, variables, labels and so on."""
        return self._with(self.layers, self._history(), config=settings, created=created)

    def manifest(self, *, packed: bool = True) -> tuple[Blob, list[Blob]]:
        """Return the manifest, and the blobs that it lists: first the config, and then each layer.

        It is Docker's kind where that can list the layers, since some services refuse OCI's.
        """
        layers = [layer.packed() if packed else layer.plain for layer in self.layers]
        is_dockers = all(blob.media_type == GZIP for blob in layers)
        config = Blob.of(self.config, _DOCKER_CONFIG if is_dockers else _OCI_CONFIG)
        kind = DOCKER_MANIFEST if is_dockers else OCI_MANIFEST
        renamed = {"mediaType": _DOCKER_LAYER} if is_dockers else {}
        document = {
            "schemaVersion": 2,
            "mediaType": kind,
            "config": config.descriptor,
            "layers": [blob.descriptor | renamed for blob in layers],
        }
        return Blob.of_json(document, kind), [config, *layers]

    def _history(self) -> list[dict[str, Any]]:
        """Return the image's history.

        An engine refuses a history that does not have one step for each layer.
        """
        history = json.loads(self.config).get("history") or []
        is_whole = sum(not step.get("empty_layer") for step in history) == len(self.layers)
        return history if is_whole else [{"created": FIXED_DATE} for _ in self.layers]

    def _with(
        self, layers: Sequence[Layer], history: Sequence[object], **changes: object
    ) -> "Image":
        kept = {key: value for key, value in json.loads(self.config).items() if key in _KEPT}
        rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
        document = kept | changes | {"rootfs": rootfs, "history": history}
        return Image(json.dumps(document, separators=(",", ":")).encode(), tuple(layers))
