"""Architectures, toolkits and drivers."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from imgbuild.support.text import numbers

DATA = Path(__file__).with_name("data")


@dataclass(frozen=True, kw_only=True)
class Arch:
    family: str
    first: str | None = None
    last: str | None = None
    last_driver: int | None = None
    embedded: bool = False
    arm: bool = False

    def compiled_by(self, cuda: str) -> bool:
        return numbers(self.first or "0") <= numbers(cuda)[:2] and not self.dropped_by(cuda)

    def dropped_by(self, cuda: str) -> bool:
        return self.last is not None and numbers(cuda)[:2] > numbers(self.last)


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    paired: str
    isa: str
    floor: str | None = None


@dataclass(frozen=True, kw_only=True)
class KnownFailure:
    package: str
    versions: str
    archs: list[str]
    reason: str
    source: str


_tables = tomllib.loads((DATA / "cuda.toml").read_text(encoding="utf-8"))
ARCHS = {name: Arch(**row) for name, row in _tables["archs"].items()}
TOOLKITS = {name: Toolkit(**row) for name, row in _tables["toolkits"].items()}
# Fatbins that are compressed with zstd load from this driver on, says nvcc's --compress-mode.
ZSTD_DRIVER = TOOLKITS["12.4"].paired
KNOWN_FAILURES = [KnownFailure(**row) for row in _tables["known_failures"]]
DESKTOP_ARCHS = tuple(name for name, arch in ARCHS.items() if not arch.embedded)
COMMON_ARCHS = ("sm_61", "sm_70", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120")
# The numbers that GPUs newer than the table may have.
LATER_ARCHS = tuple(f"sm_{n}" for n in range(104, 160) if f"sm_{n}" not in ARCHS)


def number(arch: str) -> int:
    return int(arch.removeprefix("sm_"))


def gpu(arch: str) -> Arch:
    """Return what is known of an architecture.

    A GPU that is newer than the table is judged by the rule alone.
    """
    return ARCHS.get(arch) or Arch(family="a newer GPU")


def list_archs_with(targets: Iterable[str]) -> list[str]:
    """Return the table's architectures, and any of these that are newer."""
    return list(dict.fromkeys([*ARCHS, *targets]))


def dotted(arch: str) -> str:
    return "{}.{}".format(*divmod(number(arch), 10))


def driver_floor(cuda: str) -> str | None:
    """Return the oldest driver for a toolkit's native code. From CUDA 11, later minors share it."""
    if toolkit := TOOLKITS.get(".".join(cuda.split(".")[:2])):
        return toolkit.floor or toolkit.paired
    floors = (t.floor for name, t in TOOLKITS.items() if numbers(name)[0] == numbers(cuda)[0])
    return next(filter(None, floors), None)


def driver_for_ptx(isa: str) -> str | None:
    return next((t.paired for t in TOOLKITS.values() if numbers(t.isa) >= numbers(isa)), None)


def cuda_of_ptx(isa: str) -> str | None:
    """Return the toolkit that writes this PTX version.

    A version newer than the table is at least from the table's newest major.
    """
    writers = [str(name) for name, t in TOOLKITS.items() if numbers(t.isa) >= numbers(isa)]
    return (writers or [*TOOLKITS][-1:])[0]


def driver_level(driver: str) -> str:
    """Return the CUDA version that a driver reports, which is all that libcuda tells about it."""
    known = [name for name, t in TOOLKITS.items() if driver_meets(driver, t.paired)]
    return known[-1] if known else "0.0"


def driver_meets(driver: str, minimum: str) -> bool:
    """Say whether a driver is new enough.

    A bare branch such as `525` stands for that branch's latest driver.
    """
    have = numbers(driver)
    return have >= numbers(minimum)[: len(have)]


def arch_lists(archs: Sequence[str]) -> dict[str, str]:
    """Return the variables from which builds take the GPUs to compile for."""
    return {
        "TORCH_CUDA_ARCH_LIST": ";".join(map(dotted, archs)),
        "TF_CUDA_COMPUTE_CAPABILITIES": ",".join(archs),
        "CUDAARCHS": ";".join(str(number(arch)) for arch in archs),
    }
