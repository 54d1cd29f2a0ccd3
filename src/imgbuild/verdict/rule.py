"""The rule from one library's device code to a verdict.

docs/concepts/verdicts.md gives its grounds.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from imgbuild.model import DeviceCode, Fatbin, Verdict
from imgbuild.reference.tables import ARCHS, number
from imgbuild.support.text import listing, numbers

WORST_FIRST: tuple[Verdict, ...] = ("unsupported", "unknown", "jit", "native")


class Reach(NamedTuple):
    verdict: Verdict
    isa: str | None = None  # the newest PTX version that the driver would have to compile
    anything: bool = False  # whether even one fatbin can run


@cache
def _parse_number(target: str) -> int:
    return int(target.rstrip("af"))


def _is_embedded(arch: int) -> bool:
    known = ARCHS.get(f"sm_{arch}")
    return known is not None and known.embedded


@cache
def _sass_runs(target: str, gpu: int) -> bool:
    built = _parse_number(target)
    if target.endswith("a") or _is_embedded(built) or _is_embedded(gpu):
        return built == gpu
    return built // 10 == gpu // 10 and built <= gpu


@cache
def _ptx_runs(target: str, gpu: int) -> bool:
    return _sass_runs(target, gpu) if target.endswith(("a", "f")) else _parse_number(target) <= gpu


def _list_archs(fatbin: Fatbin) -> set[int]:
    return {_parse_number(t) for t in (*fatbin.sass, *(t for t, _ in fatbin.ptx))}


@cache
def _list_general_fatbins(code: DeviceCode) -> Sequence[tuple[Fatbin, int]]:
    """Leave out tuned variants: fatbins for one architecture, or a quarter of them at most.

    cuDNN 8.7 has 793 for sm_80 and sm_90 alone, beside 96 that every GPU uses.
    """
    every = {arch for fatbin, _ in code.groups for arch in _list_archs(fatbin)}
    tuned = max(1, len(every) // 4)
    return [group for group in code.groups if len(_list_archs(group[0])) > tuned] or code.groups


@cache
def find_reach(code: DeviceCode, arch: str, *, ptx_counts: bool = True) -> Reach:
    """Say how a library's code reaches a GPU.

    The majority of fatbins decides, leaving out tuned variants.
    """
    gpu = number(arch)
    general = _list_general_fatbins(code)
    native = jit = 0
    isas = []
    for fatbin, count in general:
        usable = [(_parse_number(t), isa) for t, isa in fatbin.ptx if _ptx_runs(t, gpu)]
        if any(_sass_runs(target, gpu) for target in fatbin.sass):
            native += count
        elif usable and ptx_counts:
            jit += count
            isas.append(max(usable)[1])
    half = sum(count for _, count in general) / 2
    if native > half:
        return Reach("native", anything=True)
    if native + jit > half:
        return Reach("jit", max(isas, key=numbers), anything=True)
    anything = any(_sass_runs(t, gpu) for t in code.sass()) or any(
        _ptx_runs(t, gpu) for t in code.ptx()
    )
    return Reach("unsupported", anything=anything)


def list_generations(code: DeviceCode) -> set[int]:
    """Return the major versions that a library has code for. Turing counts apart from Volta."""
    archs = {arch for fatbin, _ in _list_general_fatbins(code) for arch in _list_archs(fatbin)}
    return {arch if arch == 75 else arch // 10 for arch in archs}


@cache
def describe(code: DeviceCode) -> str:
    """Describe what a library has kernels for, leaving out targets that only a few fatbins have."""
    general = DeviceCode(tuple(_list_general_fatbins(code)))
    common_sass, common_ptx = (
        [target for target, count in counts.items() if count * 10 >= len(general)]
        for counts in (general.sass(), general.ptx())
    )
    sass = sorted(common_sass, key=lambda target: (_parse_number(target), target))
    ptx = min(common_ptx, key=_parse_number, default=None)
    built = f"kernels for sm_{listing(sass)}" if sass else "no compiled kernels"
    return f"{built}, with " + (f"PTX only from compute_{ptx}" if ptx else "no PTX")
