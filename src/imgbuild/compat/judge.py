"""A stack's facts to verdicts, and verdicts to findings. Check and audit both end here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet

from imgbuild.compat import tables
from imgbuild.compat.cards import label
from imgbuild.compat.verdict import WORST_FIRST, describe, reach
from imgbuild.model import Basis, Finding, Library, Support, Verdict
from imgbuild.support.text import numbers

_CUBLAS = re.compile(r"libcublas(-[0-9a-f]+)?\.so")
_CUDNN = re.compile(r"libcudnn(_(ops|cnn|adv)(_infer|_train)?)?(-[0-9a-f]+)?\.so")
# Stubs, profilers and optional accelerators: their gaps stop no ordinary program.
_NEVER_WARNS = re.compile(
    "lib(cufftw|cusparseLt|nccl|cupti|nvperf|nvshmem|pcsampling|checkpoint"
    "|npp|nvblas|nvgraph|nvjpeg|cusolverMg)"  # parts of a toolkit that frameworks do not load
)


@dataclass(frozen=True, kw_only=True)
class Demands:
    """What the user asks of an image."""

    archs: tuple[str, ...] = ()
    driver: str | None = None
    allow_jit: bool = False


@dataclass(frozen=True, kw_only=True)
class Judgement:
    verdict: Verdict
    min_driver: str | None = None
    why: tuple[str, ...] = ()
    driver_why: str = ""


def is_cudnn(library: Library) -> bool:
    return bool(_CUDNN.match(library.name))


def is_vendor_decider(library: Library) -> bool:
    return is_cudnn(library) or bool(_CUBLAS.match(library.name))


@dataclass(frozen=True, kw_only=True)
class StackCode:
    """The device code of a stack. The worst of its few deciding libraries is its verdict."""

    framework: str | None
    version: str | None
    cuda: str | None
    own: Sequence[Library]  # the framework's libraries
    others: Sequence[Library]
    gaps: tuple[str, ...] = ()  # parts that could not be read

    @cached_property
    def deciders(self) -> list[Library]:
        everything = [library for library in (*self.own, *self.others) if library.main]
        own = [lib for lib in self.own if lib.main and not is_vendor_decider(lib)]
        largest = [max(own, key=lambda library: len(library.main))] if own else []
        return largest + list(filter(is_vendor_decider, everything))

    @cached_property
    def judgements(self) -> dict[str, Judgement]:
        return {arch: self._judge(arch) for arch in tables.ARCHS}

    def supports(self, basis: Basis, archs: Iterable[str] = tables.ARCHS) -> dict[str, Support]:
        judged = {arch: self.judgements.get(arch) or self._judge(arch) for arch in archs}
        return {
            arch: Support(verdict=found.verdict, min_driver=found.min_driver, basis=basis)
            for arch, found in judged.items()
        }

    def _judge(self, arch: str) -> Judgement:
        gpu = tables.gpu(arch)
        reached = [
            (lib, reach(lib.main, arch, ptx_counts=not is_cudnn(lib))) for lib in self.deciders
        ]
        verdicts: list[Verdict] = [found.verdict for _, found in reached]
        verdicts += ["unknown"] * bool(self.gaps)
        verdict: Verdict = min(verdicts, key=WORST_FIRST.index) if verdicts else "unsupported"
        if verdict == "unknown":
            return Judgement(verdict=verdict, why=self.gaps)
        why = [_explain(lib, arch) for lib, found in reached if found.verdict == verdict][:2]
        if self.cuda and gpu.dropped_by(self.cuda):
            verdict = "unsupported"
            why.append(f"CUDA {self.cuda} has dropped {gpu.family}; its last was {gpu.last}")
        if verdict == "jit" and (failure := self._known_failure(arch)):
            verdict, why = "unsupported", [failure.reason, failure.source]
        if verdict == "unsupported":
            return Judgement(verdict=verdict, why=tuple(why) or ("it holds no GPU code",))
        driver, driver_why = self._oldest_driver(arch)
        if driver and gpu.last_driver and numbers(driver)[0] > gpu.last_driver:
            ended = f"{driver_why} needs driver {driver}; {gpu.family}'s last is {gpu.last_driver}"
            return Judgement(verdict="unsupported", why=(ended,))
        return Judgement(verdict=verdict, min_driver=driver, why=tuple(why), driver_why=driver_why)

    def _known_failure(self, arch: str) -> tables.KnownFailure | None:
        for row in tables.KNOWN_FAILURES:
            applies = row.framework == self.framework and arch in row.archs
            if applies and self.version and SpecifierSet(row.versions).contains(self.version):
                return row
        return None

    def _oldest_driver(self, arch: str) -> tuple[str | None, str]:
        """The highest of the toolkit's floor, the GPU's first driver and what its PTX needs."""
        needs = [(self.cuda and tables.driver_floor(self.cuda), f"CUDA {self.cuda}")]
        if (first := tables.gpu(arch).first) in tables.TOOLKITS:
            needs.append((tables.TOOLKITS[first].paired, f"the {arch} GPU itself"))
        for library in self.deciders:
            for code in (library.main, library.other):
                if not is_cudnn(library) and (isa := reach(code, arch).isa):
                    needs.append((tables.driver_for_ptx(isa), f"the PTX {isa} in {library.name}"))
        known = [(driver, why) for driver, why in needs if driver]
        if len(known) < len(needs):
            return None, ""
        return max(known, key=lambda need: numbers(need[0]))

    def findings(self, subject: str, demands: Demands) -> Iterator[Finding]:
        for arch in demands.archs:
            found = self.judgements.get(arch) or self._judge(arch)
            if found.verdict != "native":
                yield _not_native(subject, arch, found, demands.allow_jit)
            if found.verdict in ("native", "jit"):
                yield from _driver_findings(subject, arch, found, demands.driver)
            if found.verdict == "native":
                yield from self._side_warnings(subject, arch)

    def _side_warnings(self, subject: str, arch: str) -> Iterator[Finding]:
        for library in (*self.own, *self.others):
            decides = any(library is decider for decider in self.deciders)
            if decides and library.other:
                side = reach(library.other, arch)
                if side.verdict == "jit":
                    yield Finding(
                        cause="slow-ptx-jit",
                        severity="warning",
                        message=f"{subject} compiles some kernels on first use on {label(arch)}",
                        evidence=(f"{len(library.other):,} kernels of {library.name} are PTX",),
                        fix="Point CUDA_CACHE_PATH at a volume to compile them only once.",
                        arch=arch,
                    )
                elif not side.anything:
                    yield _gap(subject, arch, f"a part of {library.name}", describe(library.other))
            elif library.main and not decides and not _NEVER_WARNS.match(library.name):
                runs = any(reach(code, arch).anything for code in (library.main, library.other))
                if not runs:
                    yield _gap(subject, arch, library.name, describe(library.main))


def _explain(library: Library, arch: str) -> str:
    text = f"{library.name} has {describe(library.main)}"
    if is_cudnn(library) and reach(library.main, arch).verdict == "jit":
        return f"{text}, and cuDNN is not supported through PTX"
    return text


def _gap(subject: str, arch: str, part: str, holds: str) -> Finding:
    return Finding(
        cause="no-kernel-for-gpu",
        severity="warning",
        message=f"{part} in {subject} has nothing for {label(arch)}",
        evidence=(f"it has {holds}",),
        fix="Only operations in that library fail. If you use them, choose another version.",
        arch=arch,
    )


def _not_native(subject: str, arch: str, found: Judgement, allow_jit: bool) -> Finding:
    if found.verdict == "unknown":
        return Finding(
            cause="unknown-build",
            severity="error",
            message=f"whether {subject} runs on {label(arch)} is unknown",
            evidence=found.why,
            fix="Install a whole, unstripped copy of what could not be read.",
            arch=arch,
        )
    if found.verdict == "jit":
        return Finding(
            cause="slow-ptx-jit",
            severity="warning" if allow_jit else "error",
            message=f"{subject} reaches {label(arch)} only by compiling PTX, which takes minutes",
            evidence=found.why,
            fix="Point CUDA_CACHE_PATH at a volume to compile it only once."
            if allow_jit
            else "Choose a build with kernels for this GPU, or accept the wait with allow_jit.",
            arch=arch,
        )
    return Finding(
        cause="no-kernel-for-gpu",
        severity="error",
        message=f"{subject} cannot run on {label(arch)}",
        evidence=found.why,
        fix="Choose a build with kernels for this GPU; `imgbuild matrix check` proposes one.",
        arch=arch,
    )


def _driver_findings(
    subject: str, arch: str, found: Judgement, driver: str | None
) -> Iterable[Finding]:
    last = tables.gpu(arch).last_driver
    if driver and found.min_driver and not tables.driver_meets(driver, found.min_driver):
        yield Finding(
            cause="driver-too-old",
            severity="error",
            message=f"{subject} needs driver {found.min_driver} on {label(arch)}, not {driver}",
            evidence=(f"{found.driver_why} needs it",),
            fix=f"Update the driver to {found.min_driver} or newer, or choose an older build.",
            arch=arch,
        )
    elif driver and last and numbers(driver)[0] > last:
        yield Finding(
            cause="driver-library-mismatch",
            severity="warning",
            message=f"driver {driver} no longer supports {label(arch)}",
            fix=f"Keep those hosts on driver branch {last}.",
            arch=arch,
        )


def cudnn_fits(built: str, installed: str) -> bool:
    """The check that frameworks make: the same major, and no older minor."""
    want, have = numbers(built)[:2], numbers(installed)[:2]
    return want[0] == have[0] and have >= want[: len(have)]
