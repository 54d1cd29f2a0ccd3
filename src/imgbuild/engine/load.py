"""An image that imgbuild holds as data, into the engine. Only the layers that it lacks are sent."""

import json
import tarfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from docker.errors import APIError

from imgbuild.engine.client import Engine, EngineImage, disk_full, stream_error
from imgbuild.engine.loopback import Loopback, may_reach
from imgbuild.errors import Unavailable
from imgbuild.oci.image import Image, digest_of
from imgbuild.oci.layer import Blob, Layer
from imgbuild.oci.registry import OCI_MANIFEST

_CONFIG = "application/vnd.oci.image.config.v1+json"
_one_at_a_time = threading.Lock()  # two pulls of one layer would both unpack it
_out_of_reach: set[str] = set()  # engines on this machine with a network of their own
_LOOKED_AT = 100  # of an engine's images, the newest


def load(
    engine: Engine, config: Mapping[str, Any], layers: Sequence[Layer], name: str
) -> EngineImage:
    described, config_blob = Image.parse(config), _document(config, _CONFIG)
    listed = {"config": config_blob.descriptor, "layers": [each.blob.descriptor for each in layers]}
    manifest = _document({"schemaVersion": 2, "mediaType": OCI_MANIFEST, **listed}, OCI_MANIFEST)
    with _one_at_a_time:
        blobs = [manifest, config_blob, *(layer.blob for layer in layers)]
        can_pull = may_reach(engine) and engine.identity not in _out_of_reach
        if not (can_pull and _pulled(engine, described, blobs, name)):
            _out_of_reach.add(engine.identity)
            _send_archive(engine, blobs, _count_present(engine, described), name)
    image = engine.image(name, described.platform)
    if not image or image.layers != described.layers:
        raise Unavailable("an image was removed or replaced as it was loaded", "Run again.")
    return image


def _document(content: Mapping[str, Any], media_type: str) -> Blob:
    data = json.dumps(content).encode()
    return Blob(
        digest=digest_of(data), size=len(data), media_type=media_type, chunks=lambda: iter([data])
    )


def _refused(problem: str) -> Exception:
    if "no space left" in problem.lower():
        return disk_full()
    return Unavailable(f"the engine did not take the image's layers: {problem}", "Check its log.")


def _pulled(engine: Engine, image: Image, blobs: Sequence[Blob], name: str) -> bool:
    """False if the engine cannot reach this process."""
    with Loopback({"latest": blobs[0], **{blob.digest: blob for blob in blobs}}) as server:
        try:
            with engine.calling():
                options = {"stream": True, "decode": True, "platform": image.platform}
                try:
                    events = engine.api.pull(server.name, "latest", auth_config={}, **options)
                    with engine.streaming():
                        said = (e for e in events if stream_error(e) or server.errors)
                        problem = next((stream_error(e) or "stopped" for e in said), None)
                except APIError as error:
                    problem = str(error.explanation)
            if not problem:
                engine.tag(server.name, *name.rsplit(":", 1))
        finally:
            Engine().remove(server.name)
    if problem and server.called.is_set():
        raise _refused(problem)
    return not problem


def _count_present(engine: Engine, image: Image) -> int:
    """How many of its first layers the engine has. It holds a layer only with those beneath it."""
    others = (engine.image(each, image.platform) for each in engine.newest(_LOOKED_AT))
    theirs = {each.layers[:n] for each in others if each for n in range(len(each.layers) + 1)}
    return max((len(start) for start in theirs if image.layers[: len(start)] == start), default=0)


def _send_archive(engine: Engine, blobs: Sequence[Blob], present: int, name: str) -> None:
    """The containerd store reads an OCI layout, and the others what `docker save` once wrote."""
    manifest, config, *layers = blobs

    def path(blob: Blob) -> str:
        return "blobs/" + blob.digest.replace(":", "/")

    entries: dict[str, Blob | None] = {path(each): each for each in (config, *layers[present:])}
    if engine.has_containerd:
        listed = manifest.descriptor | {"annotations": {"io.containerd.image.name": name}}
        entries[path(manifest)] = manifest
        entries["index.json"] = _document({"schemaVersion": 2, "manifests": [listed]}, "")
        entries["oci-layout"] = _document({"imageLayoutVersion": "1.0.0"}, "")
    else:
        entries = dict.fromkeys(map(path, layers)) | entries  # an empty file for each that it has
        about = {"Config": path(config), "RepoTags": [name], "Layers": list(map(path, layers))}
        entries["manifest.json"] = _document([about], "")  # type: ignore[arg-type]

    def archive() -> Iterator[bytes]:
        for place, blob in entries.items():
            member = tarfile.TarInfo(place)
            member.size = blob.size if blob else 0
            yield member.tobuf()
            yield from blob.chunks() if blob else ()
            yield bytes(-member.size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    with engine.calling():
        events = engine.api.load_image(filter(None, archive()), quiet=True)
        with engine.streaming():
            if problem := next(filter(None, map(stream_error, events)), None):
                raise _refused(problem)
