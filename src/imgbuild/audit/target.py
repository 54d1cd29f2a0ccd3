"""Whatever the user names to a tree: a path, an image in the engine, or one in a registry."""

import re
from contextlib import suppress
from pathlib import Path

from imgbuild.audit.in_engine import read_image
from imgbuild.audit.layers import read_layers, read_saved
from imgbuild.engine.client import Engine
from imgbuild.engine.containers import Containers
from imgbuild.engine.transfer import whole
from imgbuild.errors import BadInput, Halt, Unavailable
from imgbuild.model import Platform
from imgbuild.oci.logins import split_name
from imgbuild.oci.registry import Registry
from imgbuild.scan.readers import Budget, read_path
from imgbuild.scan.tree import Tree


def read_target(target: str, platform: Platform) -> Tree:
    """Of an image for several platforms, the one for `platform` is read."""
    path = Path(target)
    if path.exists():
        return read_saved(path, platform) or read_path(path)
    if re.search(r"^[./~]|\.(whl|conda|bz2|tar|tar\.gz|tgz|so[.0-9]*)$|[^\w.:/@-]", target):
        raise BadInput(f"there is no file or folder {target}", "Check the path.")
    engine = None
    with suppress(Halt):  # a registry can be read without one
        engine = Engine()
    if engine and (image := whole(engine, target, platform)):
        if image.platform != platform and "/" in target:  # its registry may have that one too
            with suppress(Unavailable, BadInput):
                if (remote := _read_remote(target, platform)).platform == platform:
                    return remote
        return read_image(Containers(engine, platform=image.platform), image)
    return _read_remote(target, platform)


def _read_remote(name: str, platform: Platform) -> Tree:
    """Stream the layers in order. Nothing is pulled into an engine or kept on disk."""
    registry = Registry(name)
    reference = split_name(name)[2] or "latest"
    try:
        manifest = registry.image_manifest(reference, platform)
    except Unavailable as error:
        raise Unavailable(
            f"{name} is no path or local image, and {error.message}", error.fix
        ) from error
    if not manifest:
        raise BadInput(
            f"{name} is not a path, nor an image here or in its registry", "Check the name."
        )
    budget = Budget(name, sum(layer["size"] for layer in manifest["layers"]), is_image=True)
    layers = [layer["digest"] for layer in manifest["layers"]]
    return read_layers(name, registry.image(manifest), layers, registry.blob, budget)
