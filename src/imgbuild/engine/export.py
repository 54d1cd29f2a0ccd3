"""Exporting an image's config, and some of its layers, from the engine."""

import io
import json
import re
import tarfile
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import cast

from docker.errors import APIError

from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.loopback import LoopbackRegistry, may_reach_loopback
from imgbuild.errors import Unavailable
from imgbuild.oci.description import Description
from imgbuild.oci.digest import CHUNK

# Reads a layer, compressed or not, and returns its diff ID. It may be given unwanted layers too.
LayerConsumer = Callable[[io.BufferedReader], str]
_MAX_CONFIG = 8 << 20


def export(
    engine: Engine,
    image: EngineImage,
    wanted: Collection[str],
    consume: LayerConsumer,
    unwanted_blobs: Collection[str] = (),
) -> bytes:
    """Give the wanted layers to `consume`, and return the config.

    A layer is known by the hash of its bytes, whatever its name. The engine can skip the blobs
    whose digests are in `unwanted_blobs`.
    """
    receiver = _Receiver(image, wanted, consume, unwanted_blobs)
    # overlay2 compresses what it pushes, so a push is quicker only if most layers are left out.
    is_quick = engine.has_containerd or len({*image.layers} - {*wanted}) > 2
    # An image with no other tag would be deleted when our temporary one is removed.
    if is_quick and image.tags and may_reach_loopback(engine):
        _export_by_push(engine, receiver)
    if not receiver.is_done:
        _export_by_save(engine, receiver)
    if receiver.missing or not receiver.config:
        raise Unavailable(f"the engine did not give all of {image.id}", "Build it again.")
    return receiver.config


class _Receiver:
    """Sorts the blobs that the engine sends into the config, the wanted layers and the rest."""

    def __init__(
        self,
        image: EngineImage,
        wanted: Collection[str],
        take: LayerConsumer,
        held: Collection[str],
    ) -> None:
        self.image, self.missing, self.take, self.held = image, set(wanted), take, held
        self.config: bytes | None = None

    @property
    def unwanted(self) -> set[str]:
        return (set(self.image.layers) - self.missing) | set(self.held)

    @property
    def is_done(self) -> bool:
        return bool(self.config and not self.missing)

    def __call__(self, blob: io.BufferedReader) -> None:
        """Store a pushed blob. A blob that is not a layer is a JSON document."""
        if not re.match(rb'\{\s*"|\[', blob.peek(16)):
            try:
                self.missing.discard(self.take(blob) if self.missing else "")
            except Exception:
                if self.missing:  # else the push was cut off, with a layer that is not wanted
                    raise
            return
        content = blob.read(_MAX_CONFIG)
        described = Description.parse(json.loads(content)) if content.startswith(b"{") else None
        ours = (self.image.layers, self.image.labels, self.image.platform)
        if described and (described.layers, described.labels, described.platform) == ours:
            self.config = content


def _export_by_push(engine: Engine, receiver: _Receiver) -> None:
    """Have the engine push the image to this process.

    An engine that cannot reach it sends nothing.
    """
    with LoopbackRegistry({}, receiver.unwanted, receiver) as server:
        try:
            engine.tag(receiver.image.id, server.name, "latest")
            with engine.translating_errors(), suppress(APIError):
                events = engine.api.push(server.name, "latest", stream=True, auth_config={})
                with engine.streaming():
                    for _ in events:
                        if server.called.is_set():  # so that a kill leaves no name behind
                            break
                    engine.reconnect().remove(server.name)
                    for _ in events:
                        if receiver.is_done:  # overlay2 would note the manifest's digest
                            break
        finally:
            engine.remove(server.name)


def _export_by_save(engine: Engine, receiver: _Receiver) -> None:
    with (
        transfer.open_saved_image(engine, receiver.image.id) as stream,
        tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK) as archive,
    ):
        for member in archive:
            named = re.search(r"([0-9a-f]{64})(\.tar|\.json|/layer\.tar)?$", member.name)
            if member.isreg() and named and f"sha256:{named[1]}" not in receiver.unwanted:
                receiver(cast(io.BufferedReader, archive.extractfile(member)))
            if receiver.is_done:
                break
