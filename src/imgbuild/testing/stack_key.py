"""Telling whether an image differs from another only in files that no compiler test can see."""

import hashlib
import posixpath
import re
import sys
from collections.abc import Sequence

from imgbuild.oci.description import Description
from imgbuild.scan.layers import Contents

# These compile a kernel with the image's own tools, and take most of the tests' time.
COMPILER_TESTS = ("torch-compile", "triton", "nvcc", "ptxas")
_SYSTEM = re.compile(r"/(opt/(?!imgbuild/(tools|inputs)/)|usr/|etc/|lib|bin/|sbin/)")
_LOADED_UNASKED = ("sitecustomize", "usercustomize")


def stack_key(image: Description, layers: Sequence[Contents]) -> str | None:
    """A hash of all that those tests depend on, or None if any file could matter."""
    parts: list[object] = [image.env, image.config.get("WorkingDir")]
    others = set[str]()
    for digest, layer in zip(image.layers, layers, strict=True):
        if any(map(_SYSTEM.match, (*layer.sizes, *layer.hidden))):
            parts.append(digest)
        else:
            others.update(layer.sizes)
    installed = (
        re.search(r"/site-packages/([^/.]+)", path) for each in layers for path in each.sizes
    )
    modules = {*sys.stdlib_module_names, *_LOADED_UNASKED, *(m[1] for m in installed if m)}
    env = image.env
    on_path = [image.config.get("WorkingDir") or "/", *env.get("PYTHONPATH", "").split(":")]
    searched = [f for name in ("PATH", "LD_LIBRARY_PATH") for f in env.get(name, "").split(":")]
    for path in others:
        inside = (posixpath.relpath(path, posixpath.join(on_path[0], each)) for each in on_path)
        shadows = any(re.split("[/.]", each)[0] in modules for each in inside)
        if shadows or posixpath.dirname(path) in searched:
            return None
    return hashlib.sha256(repr(parts).encode()).hexdigest()
