"""TensorFlow.js for Node, its addon compiled against the C library of a TensorFlow wheel.

The package's own installer downloads a libtensorflow that can be neither locked nor mirrored.
"""

from imgbuild.frameworks.base import Variant
from imgbuild.frameworks.libtensorflow import LibTensorFlow
from imgbuild.model import AMD64, Platform

PACKAGE = "@tensorflow/tfjs-node-gpu"


class TfjsNode(LibTensorFlow):
    name = "tfjs-node"
    language = "node"  # type: ignore[assignment]
    runtime_differs = True
    conda = ("nodejs 20.*",)  # the package calls functions that later versions of Node removed

    def variants(self, version: str) -> list[Variant]:
        return [(("tensorflow", "2.15.1"),), (("tensorflow", "2.19.1"),)]

    def cpu_build(self, version: str, platform: Platform) -> Variant:
        return super().cpu_build(self.variants(version)[0][0][1], platform)

    def releases(self, platform: Platform = AMD64) -> list[str]:
        return []
