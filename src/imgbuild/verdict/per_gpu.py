"""Device code to verdicts, and verdicts to findings. Check and audit both end here."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from imgbuild.model import (
    ARM64,
    Basis,
    Finding,
    Platform,
    Support,
    Targets,
    Verdict,
)
from imgbuild.reference import tables
from imgbuild.reference.cards import label
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.rule import WORST_FIRST


@dataclass(frozen=True, kw_only=True)
class Demands(Targets):
    """The targets, and which packages must support them."""

    states_platform: bool = False  # whether the user gave --platform
    required: frozenset[str] = frozenset()
    extras: frozenset[tuple[str, str]] = frozenset()  # a required package, and an extra of it
    optional: frozenset[str] = frozenset()
    without: frozenset[str] = frozenset()
    features: tuple[tuple[str, bool], ...] = ()  # those that the row demands, or excuses
    own_files: frozenset[str] = frozenset()  # GPU code of the project's that no package holds


@dataclass(frozen=True, kw_only=True)
class GpuVerdict:
    verdict: Verdict
    min_driver: str | None = None
    why: tuple[str, ...] = ()
    driver_why: str = ""
    instead_of_driver: str = "choose an older build"
    fix: str = "Install a whole, unstripped copy of what could not be read."  # if it is unknown


class Code(ABC):
    """How a package gets its kernels."""

    def __init__(self) -> None:
        self._judged: dict[str, GpuVerdict] = {}

    @abstractmethod
    def _judge(self, arch: str) -> GpuVerdict: ...

    def side_warnings(self, subject: str, arch: str, driver: str | None) -> Iterable[Finding]:
        """Yield warnings about libraries that do not decide the verdict on a supported GPU."""
        return ()

    def judge(self, arch: str) -> GpuVerdict:
        if arch not in self._judged:
            self._judged[arch] = self._judge(arch)
        return self._judged[arch]

    def supports(self, basis: Basis, archs: Iterable[str] = tables.ARCHS) -> dict[str, Support]:
        judged = ((arch, self.judge(arch)) for arch in archs)
        return {
            a: Support(verdict=j.verdict, min_driver=j.min_driver, basis=basis) for a, j in judged
        }

    def findings(self, subject: str, targets: Targets) -> list[Finding]:
        return [f for a in targets.archs for f in self.findings_on(a, label(a), subject, targets)]

    def findings_on(self, arch: str, gpu: str, subject: str, targets: Targets) -> Iterator[Finding]:
        """Yield the findings for one architecture.

        `gpu` is what the messages call the architecture.
        """
        found = self.judge(arch)
        if found.verdict != "native":
            yield _report_not_native(subject, arch, gpu, found, targets.allow_jit)
        if found.verdict in ("native", "jit"):
            yield from _check_driver(subject, arch, gpu, found, targets.driver)
        if found.verdict == "native":
            yield from self.side_warnings(subject, arch, targets.driver)


def mark_unknown(archs: Iterable[str], basis: Basis) -> dict[str, Support]:
    return dict.fromkeys(archs, Support(verdict="unknown", min_driver=None, basis=basis))


def mark_unsupported(basis: Basis) -> dict[str, Support]:
    """Return the verdicts on a CPU image."""
    return dict.fromkeys(tables.ARCHS, Support(verdict="unsupported", min_driver=None, basis=basis))


def combine_worst(every: Sequence[Mapping[str, Support]]) -> dict[str, Support]:
    """Return each architecture's worst verdict, with the newest driver that any verdict needs."""
    found = {}
    for arch, first in every[0].items():
        verdict = min((each[arch].verdict for each in every), key=WORST_FIRST.index)
        drivers = [each[arch].min_driver for each in every if verdict in ("native", "jit")]
        driver = max(filter(None, drivers), key=numbers, default=None)
        found[arch] = Support(verdict=verdict, min_driver=driver, basis=first.basis)
    return found


def check_platform(subject: str, platform: Platform, demands: Demands) -> Iterator[Finding]:
    if demands.arm_targets and platform != ARM64:
        yield Finding(
            cause="platform-mismatch",
            severity="error",
            message=f"{subject} is for {platform}, and cannot start on an Arm host",
            evidence=(f"every host of {listing(demands.arm_targets)} has an Arm CPU",),
            fix=f"Use its build for {ARM64}.",
        )
    elif not demands.arm_targets and platform != (hosts := demands.platform):
        yield Finding(
            cause="platform-mismatch",
            severity="error" if demands.archs or demands.states_platform else "warning",
            message=f"{subject} is for {platform}, and cannot start on a {hosts} host",
            fix=f"Use its build for {hosts}. If your hosts are {platform}, say so with --platform.",
        )


def _report_not_native(
    subject: str, arch: str, gpu: str, found: GpuVerdict, allow_jit: bool
) -> Finding:
    if found.verdict == "unknown":
        message = f"whether {subject} runs on {gpu} is unknown"
        return Finding("unknown-build", "error", message, found.fix, found.why, arch)
    if found.verdict == "jit":
        return Finding(
            cause="slow-ptx-jit",
            severity="warning" if allow_jit else "error",
            message=f"{subject} reaches {gpu} only by compiling PTX, which takes minutes",
            evidence=found.why,
            fix="Point CUDA_CACHE_PATH at a volume to compile it only once."
            if allow_jit
            else "Choose a build with kernels for this GPU, or accept the wait with allow_jit.",
            arch=arch,
        )
    return Finding(
        cause="no-kernel-for-gpu",
        severity="error",
        message=f"{subject} cannot run on {gpu}",
        evidence=found.why,
        fix="Choose a build with kernels for this GPU; `imgbuild matrix check` proposes one.",
        dockerfile_fix="In {dockerfile}, install a build with kernels for this GPU, or compile "
        "with it in TORCH_CUDA_ARCH_LIST or CMAKE_CUDA_ARCHITECTURES. Or take it out of `archs`.",
        arch=arch,
    )


def _check_driver(
    subject: str, arch: str, gpu: str, found: GpuVerdict, driver: str | None
) -> Iterable[Finding]:
    last = tables.gpu(arch).last_driver
    if driver and found.min_driver and not tables.driver_meets(driver, found.min_driver):
        yield Finding(
            cause="driver-too-old",
            severity="error",
            message=f"{subject} needs driver {found.min_driver} on {gpu}, not {driver}",
            evidence=(f"{found.driver_why} needs it",),
            fix=f"Update the driver to {found.min_driver} or newer, or {found.instead_of_driver}.",
            arch=arch,
        )
    elif driver and not found.min_driver:
        yield Finding(
            cause="unknown-build",
            severity="warning",
            message=f"whether driver {driver} is new enough for {subject} is unknown",
            evidence=("its files do not say which CUDA built it",),
            fix="Look up that CUDA in its documentation, or try it on such a host.",
        )
    elif driver and last and numbers(driver)[0] > last:
        message = f"driver {driver} no longer supports {gpu}"
        fix = f"Keep those hosts on driver branch {last}, and write `driver: {last}`."
        yield Finding("driver-too-new", "error", message, fix, arch=arch)


def cudnn_fits(built: str, installed: str) -> bool:
    """Say whether cuDNN passes a framework's own check: the same major version, and no older minor
    version.
    """
    want, have = numbers(built)[:2], numbers(installed)[:2]
    return want[0] == have[0] and have >= want[: len(have)]
