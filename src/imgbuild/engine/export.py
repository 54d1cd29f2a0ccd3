"""An image's config, and some of its layers, out of the engine."""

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
from imgbuild.engine.loopback import Loopback, may_reach
from imgbuild.errors import Unavailable
from imgbuild.oci.description import Description
from imgbuild.oci.digest import CHUNK

# Given a layer, packed or not, it returns the digest of its plain tar. It may get unwanted ones.
Take = Callable[[io.BufferedReader], str]
_MAX_CONFIG = 8 << 20


def export(
    engine: Engine,
    image: EngineImage,
    wanted: Collection[str],
    take: Take,
    held: Collection[str] = (),
) -> bytes:
    """Give the wanted layers to `take`, and return the config.

    A layer is known by the hash of what was read, whatever its name. `held` has the digests of
    blobs that are not wanted, so that the engine can skip those.
    """
    taking = _Taking(image, wanted, take, held)
    # The older store packs what it pushes with zlib, which pays only if most layers are left out.
    is_quick = engine.has_containerd or len({*image.layers} - {*wanted}) > 2
    # An image with no other tag would be deleted when our temporary one is removed.
    if is_quick and image.tags and may_reach(engine):
        _have_it_pushed(engine, taking)
    if not taking.is_done:
        _save(engine, taking)
    if taking.missing or not taking.config:
        raise Unavailable(f"the engine did not give all of {image.id}", "Build it again.")
    return taking.config


class _Taking:
    def __init__(
        self, image: EngineImage, wanted: Collection[str], take: Take, held: Collection[str]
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
        """A blob that is not a layer is a JSON document."""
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


def _have_it_pushed(engine: Engine, taking: _Taking) -> None:
    """An engine that cannot reach this process gives nothing."""
    with Loopback({}, taking.unwanted, taking) as server:
        try:
            engine.tag(taking.image.id, server.name, "latest")
            with engine.calling(), suppress(APIError):
                events = engine.api.push(server.name, "latest", stream=True, auth_config={})
                with engine.streaming():
                    for _ in events:
                        if server.called.is_set():  # so that a kill leaves no name behind
                            break
                    Engine().remove(server.name)
                    for _ in events:
                        if taking.is_done:  # the older store would note the manifest's digest
                            break
        finally:
            engine.remove(server.name)


def _save(engine: Engine, taking: _Taking) -> None:
    with (
        transfer.saved(engine, taking.image.id) as stream,
        tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK) as archive,
    ):
        for member in archive:
            named = re.search(r"([0-9a-f]{64})(\.tar|\.json|/layer\.tar)?$", member.name)
            if member.isreg() and named and f"sha256:{named[1]}" not in taking.unwanted:
                taking(cast(io.BufferedReader, archive.extractfile(member)))
            if taking.is_done:
                break
