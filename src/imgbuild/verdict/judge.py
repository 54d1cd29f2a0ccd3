"""Device code to verdicts, and verdicts to findings. Check and audit both end here."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from imgbuild.model import IMAGE_PLATFORM, Basis, Finding, Support, Verdict
from imgbuild.reference import tables
from imgbuild.reference.cards import label
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.rule import WORST_FIRST


@dataclass(frozen=True, kw_only=True)
class Demands:
    """What the user asks of an image."""

    archs: tuple[str, ...] = ()
    arm_targets: tuple[str, ...] = ()
    platform: str | None = None  # of the hosts, if the user has said
    driver: str | None = None
    allow_jit: bool = False
    required: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Judgement:
    verdict: Verdict
    min_driver: str | None = None
    why: tuple[str, ...] = ()
    driver_why: str = ""
    fix: str = "Install a whole, unstripped copy of what could not be read."  # if it is unknown


class Code(ABC):
    """How a package gets its kernels."""

    def __init__(self) -> None:
        self._judged: dict[str, Judgement] = {}

    @abstractmethod
    def _judge(self, arch: str) -> Judgement: ...

    def side_warnings(self, subject: str, arch: str, driver: str | None) -> Iterable[Finding]:
        """About the libraries that do not decide, on a GPU that is served."""
        return ()

    def judge(self, arch: str) -> Judgement:
        if arch not in self._judged:
            self._judged[arch] = self._judge(arch)
        return self._judged[arch]

    def supports(self, basis: Basis, archs: Iterable[str] = tables.ARCHS) -> dict[str, Support]:
        judged = ((arch, self.judge(arch)) for arch in archs)
        return {
            a: Support(verdict=j.verdict, min_driver=j.min_driver, basis=basis) for a, j in judged
        }

    def findings(self, subject: str, demands: Demands) -> Iterator[Finding]:
        for arch in demands.archs:
            found = self.judge(arch)
            if found.verdict != "native":
                yield _not_native(subject, arch, found, demands.allow_jit)
            if found.verdict in ("native", "jit"):
                yield from _driver_findings(subject, arch, found, demands.driver)
            if found.verdict == "native":
                yield from self.side_warnings(subject, arch, demands.driver)


def unknown(archs: Iterable[str], basis: Basis) -> dict[str, Support]:
    return dict.fromkeys(archs, Support(verdict="unknown", min_driver=None, basis=basis))


def worst(every: Sequence[Mapping[str, Support]]) -> dict[str, Support]:
    """For each architecture, the worst verdict, with the newest driver that any of them needs."""
    found = {}
    for arch, first in every[0].items():
        verdict = min((each[arch].verdict for each in every), key=WORST_FIRST.index)
        drivers = [each[arch].min_driver for each in every if verdict in ("native", "jit")]
        driver = max(filter(None, drivers), key=numbers, default=None)
        found[arch] = Support(verdict=verdict, min_driver=driver, basis=first.basis)
    return found


def platform_findings(subject: str, platform: str, demands: Demands) -> Iterator[Finding]:
    if demands.arm_targets and platform != "linux/arm64":
        yield Finding(
            cause="platform-mismatch",
            severity="error",
            message=f"{subject} is for {platform}, and cannot start on an Arm host",
            evidence=(f"every host of {listing(demands.arm_targets)} has an Arm CPU",),
            fix=f"Take that out of the targets: imgbuild makes images for {IMAGE_PLATFORM} only.",
        )
    elif not demands.arm_targets and platform != (hosts := demands.platform or IMAGE_PLATFORM):
        yield Finding(
            cause="platform-mismatch",
            severity="error" if demands.archs or demands.platform else "warning",
            message=f"{subject} is for {platform}, and cannot start on a {hosts} host",
            fix=f"Use its build for {hosts}. If your hosts are {platform}, say so with --platform.",
        )


def _not_native(subject: str, arch: str, found: Judgement, allow_jit: bool) -> Finding:
    if found.verdict == "unknown":
        return Finding(
            cause="unknown-build",
            severity="error",
            message=f"whether {subject} runs on {label(arch)} is unknown",
            evidence=found.why,
            fix=found.fix,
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
    elif driver and not found.min_driver:
        yield Finding(
            cause="unknown-build",
            severity="warning",
            message=f"whether driver {driver} is new enough for {subject} is unknown",
            evidence=("its files do not say which CUDA built it",),
            fix="Look up that CUDA in its documentation, or try it on such a host.",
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
