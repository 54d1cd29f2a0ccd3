"""Pasted `nvidia-smi` output: the table of any driver generation, `-L`, or CSV."""

import re
from dataclasses import dataclass, field

from imgbuild.errors import BadInput
from imgbuild.model import Finding
from imgbuild.reference.cards import parse_arch

_DRIVER = re.compile(r"(?:Driver|KMD) Version\s*: *([0-9]{3}(?:\.[0-9]+)*)", re.I)
_ROW = re.compile(r"\|\s+[0-9]+\s+(\S.*?)\s+(?:On|Off|N/A|WDDM|TCC|MCDM)\s*\|")
_LISTED = re.compile(r"GPU [0-9]+: (.+?) \(UUID|Product Name\s+: (.+)")


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: str | None
    problem: BadInput | None = field(default=None, compare=False)

    @classmethod
    def named(cls, name: str) -> "Gpu":
        try:
            return cls(name, parse_arch(name))
        except BadInput as error:
            return cls(name, None, error)

    def question(self) -> Finding | None:
        if not self.problem:
            return None
        fix = f"{self.problem.fix} Pass it with --gpu."
        return Finding("unknown-gpu", "warning", self.problem.message, fix, (self.name,))


def driver_in(text: str) -> str | None:
    match = _DRIVER.search(text)
    return match[1] if match else None


def gpus_in(text: str) -> list[Gpu]:
    names = [m[1] for m in _ROW.finditer(text)] + [m[1] or m[2] for m in _LISTED.finditer(text)]
    return [Gpu.named(name) for name in dict.fromkeys(" ".join(name.split()) for name in names)][
        :16
    ]
