"""Loading an image from imgbuild's cache into the engine. Only the missing layers are sent.

The containerd store keeps each layer's blob, so it gets the very blobs that are published. Given
another form of a layer, it would skip that layer's download in a later pull, and the pulled image
could be run but not inspected, saved or pushed. The other stores get plain tars, which are quicker.
"""

import tarfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack

from docker.errors import APIError

from imgbuild.engine.client import Engine, EngineImage, make_disk_full_error, stream_error
from imgbuild.engine.loopback import LoopbackRegistry, may_reach_loopback
from imgbuild.errors import Unavailable
from imgbuild.oci.description import Description
from imgbuild.oci.image import Image
from imgbuild.oci.layer import Blob
from imgbuild.support.meters import Meter
from imgbuild.support.once import Once

_loading = Once[None]()  # two pulls of one layer would both unpack it
_LARGE = 150 << 20  # bytes. Only a layer of this size is worth waiting for.
_SMALL = 16 << 20  # bytes. Sending such a layer takes less time than asking whether it is needed.
_out_of_reach: set[str] = set()  # engines on this machine with a network of their own
_LOOKED_AT = 100  # how many of the engine's newest images are searched for shared layers


def load(engine: Engine, image: Image, name: str) -> EngineImage:
    """Put an image into the engine under this name."""
    described = image.described
    manifest, (config, *layers) = image.manifest(packed=engine.has_containerd)

    def loaded() -> EngineImage:
        if not (image_in_engine := engine.image(name, described.platform)):
            raise _replaced_error()
        return image_in_engine

    meter = Meter("loading layers", sum(layer.size for layer in layers))
    layers = [layer.metered(meter) for layer in layers]
    with ExitStack() as turns:
        for digest in sorted({layer.digest for layer in layers if layer.size > _LARGE}):
            turns.enter_context(_loading.turn(digest))
        can_pull = may_reach_loopback(engine) and engine.identity not in _out_of_reach
        if not (can_pull and _load_by_pull(engine, described, [manifest, config, *layers], name)):
            _out_of_reach.add(engine.identity)
            lacking = layers[_count_present(engine, described) :]
            if engine.has_containerd:
                _send_layout(engine, manifest, [config, *lacking], name)
            else:
                _send_docker_archive(engine, config, layers, lacking, name)
        image_in_engine = send_missing_blobs(engine, loaded, manifest, layers)
    if image_in_engine.layers != described.layers:
        raise _replaced_error()
    return image_in_engine


def send_missing_blobs(
    engine: Engine, inspect: Callable[[], EngineImage], manifest: Blob, blobs: Sequence[Blob]
) -> EngineImage:
    """Send an image's layers until the containerd store has them all, and return the image.

    The store does not say which blobs it lacks. They are mostly the small layers that a builder has
    just made, so the small blobs go first, together, and a large base is sent only if it must be.
    """
    by_size = sorted(blobs, key=lambda blob: blob.size)
    small = [blob for blob in by_size if blob.size <= _SMALL]
    waiting = [batch for batch in (small, *([blob] for blob in by_size[len(small) :])) if batch]
    while engine.lacks_blobs(image := inspect()):
        if not waiting:
            raise _refusal_error("it still lacks one of their blobs")
        name = f"imgbuild.invalid/blobs:{uuid.uuid4().hex}"
        try:
            _send_layout(engine, manifest, waiting.pop(0), name)
        finally:
            engine.reconnect().remove(name)
    return image


def _replaced_error() -> Unavailable:
    return Unavailable("an image was removed or replaced as it was loaded", "Run again.")


def _refusal_error(problem: str) -> Exception:
    if "no space left" in problem.lower():
        return make_disk_full_error()
    return Unavailable(f"the engine did not take the image's layers: {problem}", "Check its log.")


def _load_by_pull(engine: Engine, image: Description, blobs: Sequence[Blob], name: str) -> bool:
    """Have the engine pull the image from this process.

    Return False if the engine cannot reach it.
    """
    with LoopbackRegistry({"latest": blobs[0], **{blob.digest: blob for blob in blobs}}) as server:
        try:
            with engine.translating_errors():
                options = {"stream": True, "decode": True, "platform": image.platform}
                try:
                    events = engine.api.pull(server.name, "latest", auth_config={}, **options)
                    with engine.streaming():
                        errors = (e for e in events if stream_error(e) or server.errors)
                        problem = next((stream_error(e) or "stopped" for e in errors), None)
                except APIError as error:
                    problem = str(error.explanation)
            if not problem:
                engine.tag(server.name, *name.rsplit(":", 1))
        finally:
            engine.reconnect().remove(server.name)
    if problem and server.called.is_set():
        raise _refusal_error(problem)
    return not problem


def _count_present(engine: Engine, image: Description) -> int:
    """Count the image's first layers that the engine has.

    An engine keeps a layer only with those beneath it.
    """
    others = (engine.image(each, image.platform) for each in engine.list_newest_images(_LOOKED_AT))
    prefixes = {each.layers[:n] for each in others if each for n in range(len(each.layers) + 1)}
    return max((len(start) for start in prefixes if image.layers[: len(start)] == start), default=0)


def _path(blob: Blob) -> str:
    return "blobs/" + blob.digest.replace(":", "/")


def _send_layout(engine: Engine, manifest: Blob, blobs: Sequence[Blob], name: str) -> None:
    """Send an OCI layout with these of a manifest's blobs, which the containerd store reads."""
    listed = manifest.descriptor | {"annotations": {"io.containerd.image.name": name}}
    entries = {_path(each): each for each in (manifest, *blobs)}
    entries["index.json"] = Blob.of_json({"schemaVersion": 2, "manifests": [listed]})
    entries["oci-layout"] = Blob.of_json({"imageLayoutVersion": "1.0.0"})
    _send(engine, entries)


def _send_docker_archive(
    engine: Engine, config: Blob, layers: Sequence[Blob], missing: Sequence[Blob], name: str
) -> None:
    """Send a `docker save` archive, with an empty file for each layer that the engine has."""
    entries = dict.fromkeys(map(_path, layers), Blob.of(b""))
    entries |= {_path(each): each for each in (config, *missing)}
    about = {"Config": _path(config), "RepoTags": [name], "Layers": list(map(_path, layers))}
    _send(engine, entries | {"manifest.json": Blob.of_json([about])})


def _send(engine: Engine, entries: Mapping[str, Blob]) -> None:
    def archive() -> Iterator[bytes]:
        for place, blob in entries.items():
            member = tarfile.TarInfo(place)
            member.size = blob.size
            yield member.tobuf()
            yield from blob.chunks()
            yield bytes(-member.size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    with engine.translating_errors():
        events = engine.api.load_image(filter(None, archive()), quiet=True)
        with engine.streaming():
            for event in events:
                # The containerd store reports a layer that it cannot unpack as ordinary output.
                if (said := event.get("stream", "")).startswith("Error unpacking image"):
                    raise _refusal_error(said.strip())
                if problem := stream_error(event):
                    raise _refusal_error(problem)
