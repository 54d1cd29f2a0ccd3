"""An image row: the project's own pipeline has built the image, whose layers keep their digests."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from imgbuild import manifest
from imgbuild.build import export
from imgbuild.build.events import Listener
from imgbuild.engine.client import EngineImage
from imgbuild.errors import BadInput, Unavailable
from imgbuild.layers.cache import LayerCache
from imgbuild.oci.description import Description
from imgbuild.oci.logins import split_name
from imgbuild.oci.registry import Registry
from imgbuild.seal.settings import apply_row_settings
from imgbuild.workflow.rows.pipeline import Unsealed
from imgbuild.workflow.rows.unlocked import UnlockedRow

_BASE = "org.opencontainers.image.base"


class ImageRow(UnlockedRow):
    @contextmanager
    def build(self, cache: LayerCache, listen: Listener) -> Iterator[Unsealed]:
        cell, engine = self.inputs.cell, self.containers.engine
        ((name, given),) = self.inputs.others.items()
        self.preparer.progress(cell.key, "reading its layers")
        image = export.export_base(engine, given, cache)
        labels = {k: v for k, v in given.labels.items() if not manifest.is_seal_label(k)}
        described = image.with_config({**image.described.config, "Labels": labels}, "").described
        base = self._find_named_base(given)
        yield Unsealed(
            image=image,
            in_engine=given,
            settings=apply_row_settings(cell, described, dict(cell.config.labels)),
            user_layers=len(given.layers) - len(base.layers if base else ()),
            dockerfile=None,
            base_name=name,
            base=given,
        )

    def _find_named_base(self, image: EngineImage) -> Description | None:
        """Return the base that an image's labels name, if the image starts with its layers."""
        if not (name := image.labels.get(f"{_BASE}.name")):
            return None
        base: Description | None = None
        with suppress(BadInput, Unavailable):
            base = self.containers.engine.image(name, image.platform)
            if not base or image.layers[: len(base.layers)] != base.layers:
                registry = Registry(name)
                reference = image.labels.get(f"{_BASE}.digest") or split_name(name)[2] or "latest"
                listed = registry.image_manifest(reference, image.platform)
                base = registry.image(listed) if listed else None
        return base if base and image.layers[: len(base.layers)] == base.layers else None
