"""Reading whatever the user names: a path, an image in the engine, or one in a registry."""

import re
from contextlib import suppress
from pathlib import Path

from imgbuild.audit.engine_image import ContainerImage
from imgbuild.audit.image_source import StreamedImage, read_tree
from imgbuild.audit.saved_image import read_saved
from imgbuild.engine.client import Connect
from imgbuild.engine.containers import Containers
from imgbuild.engine.transfer import inspect_and_repair
from imgbuild.errors import BadInput, Halt, Unavailable
from imgbuild.model import Platform
from imgbuild.oci.logins import split_name
from imgbuild.oci.registry import Registry
from imgbuild.scan.readers import Budget, read_path
from imgbuild.scan.tree import Tree


def read_target(target: str, platform: Platform, connect: Connect) -> Tree:
    """Read a path or an image. From an index, the image for `platform` is read."""
    path = Path(target)
    if path.exists():
        return read_saved(path, platform) or read_path(path)
    if re.search(r"^[./~]|\.(whl|conda|bz2|tar|tar\.gz|tgz|so[.0-9]*)$|[^\w.:/@-]", target):
        raise BadInput(f"there is no file or folder {target}", "Check the path.")
    engine = None
    with suppress(Halt):  # a registry can be read without one
        engine = connect()
    if engine and (image := inspect_and_repair(engine, target, platform)):
        if image.platform != platform and "/" in target:  # its registry may have that one too
            with suppress(Unavailable, BadInput):
                if (remote := _read_remote(target, platform)).platform == platform:
                    return remote
        return read_tree(ContainerImage(image, Containers(engine, platform=image.platform)))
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
    return read_tree(StreamedImage(registry.image(manifest), name, layers, registry.blob, budget))
