"""The ways to have kernels: built in, compiled at run time, or in one of several builds."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from imgbuild.model import Finding, Library, Verdict
from imgbuild.reference import sonames, tables
from imgbuild.reference.cards import label
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.per_gpu import Code, GpuVerdict
from imgbuild.verdict.rule import WORST_FIRST, describe, find_reach, list_generations

_CUBLAS = re.compile(r"libcublas(-[0-9a-f]+)?\.so")
_CUDNN = re.compile(r"libcudnn(_(ops|cnn|adv)(_infer|_train)?)?(-[0-9a-f]+)?\.so")


def is_cudnn(library: Library) -> bool:
    return bool(_CUDNN.match(library.name))


def is_vendor_decider(library: Library) -> bool:
    return is_cudnn(library) or bool(_CUBLAS.match(library.name))


def _is_tuned(library: Library) -> bool:
    """Say whether a library's other sections hold only faster kernels for a few of its GPUs."""
    return len(list_generations(library.other)) * 2 <= len(list_generations(library.main))


def _add_oldest_driver(
    verdict: Verdict,
    arch: str,
    cuda: str | None,
    why: Sequence[str],
    ptx: Iterable[tuple[str, str]] = (),
    compressed: Iterable[str] = (),
) -> GpuVerdict:
    """Add the oldest driver to a verdict.

    That is the highest of CUDA's floor, the GPU's first driver, and what the code needs.
    """
    gpu = tables.gpu(arch)
    needs = [(cuda and tables.driver_floor(cuda), f"CUDA {cuda}")]
    if gpu.first in tables.TOOLKITS:
        needs.append((tables.TOOLKITS[gpu.first].paired, f"the {arch} GPU itself"))
    needs += [(tables.driver_for_ptx(isa), f"the PTX {isa} in {name}") for isa, name in ptx]
    needs += [(tables.ZSTD_DRIVER, f"the zstd compression in {name}") for name in compressed]
    known = [(driver, reason) for driver, reason in needs if driver]
    if len(known) < len(needs):
        return GpuVerdict(verdict=verdict, why=tuple(why))
    driver, reason = max(known, key=lambda need: numbers(need[0]))
    if gpu.last_driver and numbers(driver)[0] > gpu.last_driver:
        ended = f"{reason} needs driver {driver}; {gpu.family}'s last is {gpu.last_driver}"
        return GpuVerdict(verdict="unsupported", why=(ended,))
    return GpuVerdict(verdict=verdict, min_driver=driver, why=tuple(why), driver_why=reason)


class BuiltIn(Code):
    """Compiled kernels. The verdict is the worst of the main library's, cuBLAS's and cuDNN's."""

    def __init__(
        self,
        *,
        name: str | None,
        version: str | None,
        cuda: str | None,
        main: Library | None,
        others: Sequence[Library],
        accelerators: Sequence[Library] = (),  # optional, for the GPUs that they support
        gaps: Sequence[str] = (),  # parts that could not be read
    ) -> None:
        super().__init__()
        self.name, self.version, self.cuda, self.gaps = name, version, cuda, tuple(gaps)
        coded = [library for library in others if library.main and library is not main]
        self.deciders = [*filter(None, [main]), *filter(is_vendor_decider, coded)]
        self.others = [library for library in coded if not is_vendor_decider(library)]
        self.accelerators = accelerators

    def _judge(self, arch: str) -> GpuVerdict:
        gpu = tables.gpu(arch)
        reached = [
            (lib, find_reach(lib.main, arch, ptx_counts=not is_cudnn(lib))) for lib in self.deciders
        ]
        verdicts: list[Verdict] = [found.verdict for _, found in reached]
        if self.gaps:
            verdicts.append("unknown")
        verdict: Verdict = min(verdicts, key=WORST_FIRST.index) if verdicts else "unsupported"
        if verdict == "unknown":
            return GpuVerdict(verdict=verdict, why=self.gaps)
        why = [_explain(lib, arch) for lib, found in reached if found.verdict == verdict][:2]
        if self.cuda and gpu.dropped_by(self.cuda):
            verdict = "unsupported"
            why.append(f"CUDA {self.cuda} has dropped {gpu.family}; its last was {gpu.last}")
        if verdict == "jit" and (failure := self._find_known_failure(arch)):
            verdict, why = "unsupported", [failure.reason, failure.source]
        if verdict == "unsupported":
            return GpuVerdict(verdict=verdict, why=tuple(why) or ("it holds no GPU code",))
        ptx = (
            (isa, library.name)
            for library in self.deciders
            for code in (library.main, library.other)
            if not is_cudnn(library) and (isa := find_reach(code, arch).isa)
        )
        # cuBLAS has such code from 12.8 on, and NVIDIA still supports it on CUDA 12's floor.
        compressed = [
            lib.name for lib in self.deciders if lib.main.has_zstd and not is_vendor_decider(lib)
        ]
        return _add_oldest_driver(verdict, arch, self.cuda, why, ptx, compressed)

    def _find_known_failure(self, arch: str) -> tables.KnownFailure | None:
        for row in tables.KNOWN_FAILURES:
            applies = row.package == self.name and arch in row.archs and self.version
            if applies and SpecifierSet(row.versions).contains(str(self.version), prereleases=True):
                return row
        return None

    def side_warnings(self, subject: str, arch: str, driver: str | None) -> Iterator[Finding]:
        for library in filter(lambda library: library.other, self.deciders):
            side = find_reach(library.other, arch)
            if side.verdict == "jit":
                yield Finding(
                    cause="slow-ptx-jit",
                    severity="warning",
                    message=f"{subject} compiles some kernels on first use on {label(arch)}",
                    evidence=(f"{len(library.other):,} kernels of {library.name} are PTX",),
                    fix="Point CUDA_CACHE_PATH at a volume to compile them only once.",
                    arch=arch,
                )
            elif not side.anything and not _is_tuned(library):
                yield _report_gap(
                    subject, arch, f"a part of {library.name}", describe(library.other)
                )
        for library in self.others:
            runs = any(find_reach(code, arch).anything for code in (library.main, library.other))
            if not runs and not sonames.RARELY_USED.match(library.name):
                yield _report_gap(subject, arch, library.name, describe(library.main))
        for library in self.accelerators:
            isa = find_reach(library.main, arch).isa
            needs = isa and tables.driver_for_ptx(isa)
            if needs and not tables.driver_meets(
                driver or self.judge(arch).min_driver or "0", needs
            ):
                yield Finding(
                    cause="driver-too-old",
                    severity="warning" if driver else "info",
                    message=f"{library.name} in {subject} needs driver {needs} on {label(arch)}"
                    + (f", not {driver}" if driver else ""),
                    evidence=(f"it reaches that GPU only through PTX {isa}",),
                    fix=f"Only its operations fail. If you use them, update the driver to {needs}.",
                    arch=arch,
                )


class Compiled(Code):
    """Kernels are compiled at run time, so the compilers that are installed decide."""

    def __init__(
        self,
        tool: str,
        releases: Sequence[str],
        oldest: tuple[str, str] | None,  # the first GPU that the package accepts, and a source
        *,
        takes_ptx: bool = False,  # the driver compiles what the tool writes, so it must be as new
    ) -> None:
        super().__init__()
        self.takes_ptx = takes_ptx
        self.tool, self.releases, self.oldest = tool, sorted(releases, key=numbers), oldest

    def _judge(self, arch: str) -> GpuVerdict:
        gpu, number = tables.gpu(arch), tables.number(arch)
        if self.oldest and number < tables.number(self.oldest[0]):
            refusal = f"it compiles only for {self.oldest[0]} and later"
            return GpuVerdict(verdict="unsupported", why=(refusal, self.oldest[1]))
        uses = f"it compiles with the {self.tool} of CUDA {listing(self.releases)}"
        if not gpu.first and arch not in tables.ARCHS:
            return GpuVerdict(verdict="unknown", why=(uses,), fix="Try it on that GPU.")
        if release := next(filter(gpu.compiled_by, self.releases), None):
            toolkit = tables.TOOLKITS.get(release) if self.takes_ptx else None
            ptx = (
                [(toolkit.isa, f"the kernels that {self.tool} {release} writes")] if toolkit else []
            )
            found = _add_oldest_driver("native", arch, release, [uses], ptx)
            older = f"install the {self.tool} of the CUDA that `nvidia-smi` shows there"
            return replace(found, instead_of_driver=older) if ptx else found
        is_dropped = gpu.dropped_by(self.releases[0])
        known = f"until CUDA {gpu.last}" if is_dropped else f"from CUDA {gpu.first}"
        return GpuVerdict(verdict="unsupported", why=(uses, f"{arch} is known {known}"))


class Bindings(Code):
    """No kernels, only calls to one major of CUDA, which needs its driver and has its GPUs."""

    def __init__(self, cuda: str) -> None:
        super().__init__()
        self.cuda = cuda

    def _judge(self, arch: str) -> GpuVerdict:
        why = [f"it calls CUDA {self.cuda}"]
        if tables.gpu(arch).dropped_by(self.cuda):
            return GpuVerdict(verdict="unsupported", why=(*why, f"which has dropped {arch}"))
        return _add_oldest_driver("native", arch, self.cuda, why)


class OneOf(Code):
    """Several builds, of which the best for the GPU runs. With a `doubt`, any of them may."""

    def __init__(self, options: Sequence[Code], doubt: GpuVerdict | None = None) -> None:
        super().__init__()
        self.options, self.doubt = options, doubt

    def _choose_best(self, arch: str) -> Code:
        def rank(option: Code) -> tuple[int, tuple[int, ...]]:
            found = option.judge(arch)
            return -WORST_FIRST.index(found.verdict), numbers(found.min_driver or "9999")

        return min(self.options, key=rank)

    def _judge(self, arch: str) -> GpuVerdict:
        every = [option.judge(arch) for option in self.options]
        if self.doubt and len({each.verdict for each in every}) > 1:
            against = min(every, key=lambda each: WORST_FIRST.index(each.verdict))
            return replace(self.doubt, why=(*self.doubt.why, *against.why))
        return self._choose_best(arch).judge(arch)

    def side_warnings(self, subject: str, arch: str, driver: str | None) -> Iterable[Finding]:
        return self._choose_best(arch).side_warnings(subject, arch, driver)


def _explain(library: Library, arch: str) -> str:
    text = f"{library.name} has {describe(library.main)}"
    if is_cudnn(library) and find_reach(library.main, arch).verdict == "jit":
        return f"{text}, and cuDNN is not supported through PTX"
    return text


def _report_gap(subject: str, arch: str, part: str, holds: str) -> Finding:
    return Finding(
        cause="no-kernel-for-gpu",
        severity="warning",
        message=f"{part} in {subject} has nothing for {label(arch)}",
        evidence=(f"it has {holds}",),
        fix="Only operations in that library fail. If you use them, choose another version.",
        arch=arch,
    )
