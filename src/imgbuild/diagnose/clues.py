"""What a log tells of the machine and the software that wrote it."""

from dataclasses import dataclass, field
from functools import cache

from imgbuild.diagnose import smi
from imgbuild.diagnose.patterns import Patterns, groups
from imgbuild.reference import tables
from imgbuild.support.text import clean

_FRAMEWORKS = {
    "tfjs-node": "tfjs",
    "onnxruntime": "onnxruntime|executionprovider",
    "jax": r"\bjax",
    "torch": "torch",
    "tensorflow": r"tensorflow|gpu_device\.cc|\[op:",
}
_VERSION = r"(?:[-_]gpu)?(?:==|-|\s+|[\s_.]*version[_:=\s]+)v?(?P<it>[0-9]+\.[0-9]+\.[0-9]+)"
_BRAND = "(?:NVIDIA|GeForce|Tesla|Quadro|TITAN)"
# Each names what it tells. A space stands for any white space, since terminals wrap lines.
_SIGNS = [
    ("table", r"\| [0-9]+ \S[^|\n]*\s(?:On|Off|N/A|WDDM|TCC|MCDM)\s*\||\(UUID|Product Name"),
    ("card", rf"name: (?P<it>{_BRAND}[\w\s-]{{1,40}}?)(?:,| major| computeCap)"),
    (
        "card",
        rf"(?P<it>{_BRAND} [\w\s-]{{1,40}}?) (?:with CUDA capability|which is|GPU has compute)",
    ),
    (
        "arch",
        r"(?:with CUDA capability sm_|[Cc]ompute [Cc]apability:? |(?i:of cuda) capability "
        r"|support CC |GPU has capability \()(?P<it>[0-9]{1,2}(?:\.|, )?[0-9])\b",
    ),
    ("driver", r"(?i)(?:Driver|KMD) Version\s*:\s*(?P<it>[0-9]{3}(?:\.[0-9]+)*)"),
    ("driver", r"kernel reported version is: (?P<it>[0-9]{3}\.[0-9.]*[0-9])"),
    ("level", r"too old \(found version (?P<it>[0-9]{4,5})\)"),
    *((f"version {name}", rf"(?i)\b(?:py)?{name}{_VERSION}") for name in _FRAMEWORKS),
    *((f"mention {name}", f"(?i){sign}") for name, sign in _FRAMEWORKS.items()),
]


@cache
def _patterns() -> Patterns:
    return Patterns([pattern.replace(" ", r"\s+") for _, pattern in _SIGNS])


@dataclass
class Clues:
    """The first mention of each thing is kept."""

    gpus: list[smi.Gpu] = field(default_factory=list)
    arch: str | None = None
    driver: str | None = None
    mentioned: set[str] = field(default_factory=set)
    versions: dict[str, str] = field(default_factory=dict)
    _seen: set[int] = field(default_factory=set)

    def read(self, data: bytes) -> None:
        for number, match in _patterns().first_matches(data, self._seen):
            self._seen.add(number)
            kind, _, name = _SIGNS[number][0].partition(" ")
            text = " ".join(groups(match).get("it", "").split())
            if kind == "table":
                self.gpus = self.gpus or smi.gpus_in(clean(data.decode(errors="ignore")))
            elif kind == "card":
                self.gpus = self.gpus or [smi.Gpu.named(text)]
            elif kind == "arch":
                arch = "sm_" + "".join(filter(str.isdigit, text))
                self.arch = arch if arch in (*tables.ARCHS, *tables.LATER_ARCHS) else None
            elif kind == "driver":
                self.driver = self.driver or text
            elif kind == "level" and not self.driver:
                toolkit = tables.TOOLKITS.get(f"{int(text) // 1000}.{int(text) % 1000 // 10}")
                self.driver = toolkit.paired.split(".")[0] if toolkit else None
            elif kind == "version":
                self.versions[name] = text
            elif kind == "mention":
                self.mentioned.add(name)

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
