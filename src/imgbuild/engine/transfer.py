"""Pulling images into the engine, and saving them from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

from docker.errors import APIError
from docker.utils import parse_repository_tag

from imgbuild.engine.client import Engine, EngineImage, make_disk_full_error, stream_error
from imgbuild.engine.load import send_missing_blobs
from imgbuild.errors import Unavailable
from imgbuild.model import Platform
from imgbuild.oci import logins
from imgbuild.oci.description import entry_for
from imgbuild.oci.layer import Blob
from imgbuild.oci.push import blob_in
from imgbuild.oci.registry import OCI_MANIFEST, Registry
from imgbuild.support.meters import Meter


def inspect_and_repair(engine: Engine, name: str, platform: Platform | None) -> EngineImage | None:
    """Return the engine's image of that name.

    Any blob that a pull has skipped is downloaded first.
    """
    image = engine.image(name, platform)
    if not image or not engine.lacks_blobs(image):
        return image
    fix = (
        f"Remove it and the images that share its layers with `docker rmi`, and pull {name} again."
    )
    lacks = f"the engine's copy of {name} lacks a layer"
    problem = Unavailable(f"{lacks}, and no registry has that", fix)
    for registry in (Registry(each) for each in image.digests if "/" in each):
        try:
            if found := _find_blobs(registry, image.id, image.platform):
                return send_missing_blobs(
                    engine, lambda: engine.image(name, platform) or image, *found
                )
        except Unavailable as error:
            problem = Unavailable(f"{lacks}, and {error.message}", f"{error.fix} Or else: {fix}")
    raise problem


def _find_blobs(
    registry: Registry, digest: str, platform: Platform
) -> tuple[Blob, list[Blob]] | None:
    """Return the manifest of a registry's image, and the blobs of its layers."""
    raw = registry.manifest(digest)
    if raw and (entry := entry_for(platform, raw.data.get("manifests", []))):
        raw = registry.manifest(entry["digest"])
    if not raw:
        return None
    manifest = Blob.of(raw.content, raw.data.get("mediaType", OCI_MANIFEST))
    return manifest, [blob_in(registry, entry) for entry in raw.data["layers"]]


def pull(engine: Engine, name: str, platform: Platform) -> EngineImage:
    """Pull an image for one platform, with the credentials that imgbuild has for its registry."""
    repository, reference = parse_repository_tag(name)
    host = logins.split_name(name)[0]
    login = logins.find_credentials(host)
    with engine.translating_errors():
        try:
            events = engine.api.pull(
                parse_repository_tag(repository)[0],
                reference or "latest",
                stream=True,
                decode=True,
                auth_config=login,
                platform=platform,
            )
            with engine.streaming():
                problem = next(filter(None, map(stream_error, _metered(events, name))), None)
        except APIError as error:
            problem = str(error.explanation)
    if problem and "no space left" in problem:
        raise make_disk_full_error()
    if problem or not (image := inspect_and_repair(engine, name, platform)):
        fix = "Check the name and the network, or use an image that the engine has."
        refused = any(word in str(problem).lower() for word in ("auth", "denied"))
        raise Unavailable(
            f"cannot pull {name}: {problem}", logins.advise_on_credentials(host) if refused else fix
        )
    return image


def _metered(events: Iterator[dict[str, Any]], name: str) -> Iterator[dict[str, Any]]:
    """Pass on a pull's events, and show how much of its layers has come."""
    meter, layers = Meter(f"pulling {name}"), {}
    for event in events:
        detail = event.get("progressDetail") or {}
        if event.get("status") == "Downloading" and detail.get("total"):
            layers[event.get("id")] = (detail.get("current", 0), detail["total"])
            meter.show(*map(sum, zip(*layers.values(), strict=True)))
        yield event


@contextmanager
def open_saved_image(engine: Engine, image: str) -> Iterator[IO[bytes]]:
    """Give the stream that `docker save` would write."""
    with engine.translating_errors():
        engine.api.get_image(image)
        with engine.streaming() as reply:
            yield cast(IO[bytes], reply.raw)
