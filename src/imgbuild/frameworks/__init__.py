"""One module a framework: its packages, caps and build facts."""

import re
from collections import defaultdict

from imgbuild.frameworks.base import Framework, Install
from imgbuild.frameworks.cuda import Cuda
from imgbuild.frameworks.jax import Jax
from imgbuild.frameworks.libtensorflow import LibTensorFlow
from imgbuild.frameworks.onnxruntime import OnnxRuntime
from imgbuild.frameworks.tensorflow import TensorFlow
from imgbuild.frameworks.tfjs_node import TfjsNode
from imgbuild.frameworks.torch import Torch
from imgbuild.model import Library
from imgbuild.scan.metadata import distributions
from imgbuild.scan.tree import Tree

_EVERY = (TensorFlow(), Torch(), Jax(), OnnxRuntime(), TfjsNode(), LibTensorFlow(), Cuda())
ALL: dict[str, Framework] = {framework.name: framework for framework in _EVERY}
ALIASES = {
    "pytorch": "torch",
    "tf": "tensorflow",
    "tensorflow-gpu": "tensorflow",
    "onnxruntime-gpu": "onnxruntime",
    "tfjs": "tfjs-node",
    "tfjs-node-gpu": "tfjs-node",
}


def find_installs(tree: Tree) -> list[tuple[Framework, Install]]:
    """Return each copy of each framework in a tree, known by its libraries and not by any label."""
    libraries, packages = tree.libraries(), distributions(tree)
    found = []
    for framework in ALL.values():
        if framework.name != framework.runtime:
            continue
        by_root: dict[str, list[Library]] = defaultdict(list)
        for library in libraries:
            if (root := _find_root(framework, library.path)) is not None:
                by_root[root].append(library)
        for root, own in by_root.items():
            if any(re.match(framework.marker, library.name) for library in own):
                named = [p for p in packages if p.name in framework.wheel_names]
                beside = [p for p in named if p.root == root]
                nested = [p for p in named if p.root.startswith(root + "/python")]  # conda's lib/
                found.append((framework, Install(tree, root, own, beside or nested)))
    return found


def _find_root(framework: Framework, path: str) -> str | None:
    """Return the folder above a library's package folder, or the folder of a lone library."""
    site, inside = re.findall(r"(.*/(?:site|dist)-packages|)(.*)", path, re.S)[0]
    if match := re.match(f"(.*)/(?:{framework.package})/", inside):
        return str(site or re.sub(r"/[^/]+\.data/purelib$", "", match[1]))
    folder, _, name = path.rpartition("/")
    return folder if re.match(f"{framework.at_import}|{framework.on_gpu}", name) else None
