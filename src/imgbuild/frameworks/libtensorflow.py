"""TensorFlow for C programs. Since 2.12 the wheel's libtensorflow_cc exports the C API."""

from collections.abc import Sequence

from imgbuild.frameworks.tensorflow import TensorFlow
from imgbuild.model import Library


class LibTensorFlow(TensorFlow):
    name = "libtensorflow"
    language = "c"
    modules: tuple[str, ...] = ()  # type: ignore[assignment]

    def unusable(self, libraries: Sequence[Library]) -> str | None:
        if any(library.name.startswith("libtensorflow_cc.so") for library in libraries):
            return None
        return "its wheel has no libtensorflow_cc, so its C API cannot be loaded without Python"
