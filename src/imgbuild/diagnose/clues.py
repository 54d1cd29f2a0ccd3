"""What a log tells of the machine and the software that wrote it."""

import re
from dataclasses import dataclass, field

from imgbuild.compat import tables
from imgbuild.diagnose import smi

_CAPABILITY = re.compile(
    r"(?:with CUDA capability sm_|[Cc]ompute [Cc]apability:? |of cuda capability |support CC )"
    r"([0-9]{1,2})\.?([0-9])\b"
)
_NAME = re.compile(
    r"name: ((?:NVIDIA|GeForce|Tesla|Quadro|TITAN)[\w -]{1,40}?)(?=,| major| computeCap)"
    r"|((?:NVIDIA|GeForce|Tesla|Quadro) [\w -]{1,40}?) (?:with CUDA capability|which is of)"
)
_DRIVER = re.compile(
    r"(?:kernel reported version is|[Nn]vidia driver version): ([0-9]{3}\.[0-9.]*[0-9])"
)
_LEVEL = re.compile(r"too old \(found version ([0-9]{4,5})\)")
_VERSION = re.compile(
    r"\b(tensorflow|torch|jax|onnxruntime)(?:[-_]gpu)?(?:==|-| +|[ _.]*version[_:=\s]+)"
    r"v?([0-9]+\.[0-9]+\.[0-9]+)"
)
_FRAMEWORKS = {
    "tfjs-node": "tfjs",
    "onnxruntime": "onnxruntime|executionprovider",
    "jax": r"\bjax",
    "torch": "torch",
    "tensorflow": r"tensorflow|gpu_device\.cc|\[op:",
}


@dataclass
class Clues:
    """The first mention of each thing is kept."""

    gpus: list[smi.Gpu] = field(default_factory=list)
    arch: str | None = None
    driver: str | None = None
    mentioned: set[str] = field(default_factory=set)
    versions: dict[str, str] = field(default_factory=dict)

    def read(self, text: str) -> None:
        flat = " ".join(text.split())
        if not self.gpus:
            named = _NAME.search(flat)
            self.gpus = smi.gpus_in(text) or (
                [smi.Gpu.named(named[1] or named[2])] if named else []
            )
        if not self.arch and (found := _CAPABILITY.search(flat)):
            arch = f"sm_{found[1]}{found[2]}"
            self.arch = arch if arch in tables.ARCHS else None
        if not self.driver:
            stated, level = _DRIVER.search(flat), _LEVEL.search(flat)
            self.driver = smi.driver_in(flat) or (stated[1] if stated else None)
            if level and not self.driver:
                toolkit = tables.TOOLKITS.get(
                    f"{int(level[1]) // 1000}.{int(level[1]) % 1000 // 10}"
                )
                self.driver = toolkit.paired.split(".")[0] if toolkit else None
        lower = flat.lower()
        for name, version in _VERSION.findall(lower.replace("pytorch", "torch")):
            self.versions.setdefault(name, version)
        self.mentioned |= {name for name, sign in _FRAMEWORKS.items() if re.search(sign, lower)}

    @property
    def framework(self) -> str | None:
        """The most specific one mentioned: JAX's and tfjs's logs name TensorFlow too."""
        return next((name for name in _FRAMEWORKS if name in self.mentioned), None)

    @property
    def archs(self) -> tuple[str, ...]:
        found = [self.arch] if self.arch else [gpu.arch for gpu in self.gpus if gpu.arch]
        return tuple(sorted(set(found), key=tables.number))

    def gpu(self) -> str:
        names = [
            gpu.name for gpu in self.gpus if gpu.arch in self.archs or (not gpu.arch and self.arch)
        ]
        archs = ", ".join(self.archs)
        return f"{', '.join(names)} ({archs})" if names else archs or "this GPU"
