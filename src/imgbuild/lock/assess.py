"""Judging the packages of a lockfile, from their measurements and with no image."""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

from imgbuild import catalogue, frameworks
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import FrameworkChoice
from imgbuild.errors import Unavailable
from imgbuild.lock.lockfile import Pin, SourcePin, add_source_names
from imgbuild.model import DEFAULT_BASE, Artifact, Assessment, Finding, Library, Package
from imgbuild.reference import facts, sonames
from imgbuild.support import sets
from imgbuild.support.meters import inherit_reporting
from imgbuild.support.text import agree, numbers, some_of
from imgbuild.verdict import cpu_image, per_package, problems, required, together
from imgbuild.verdict.kernels import is_vendor_decider
from imgbuild.verdict.needs import Presence, find_linked_cuda
from imgbuild.verdict.per_gpu import combine_worst, mark_unknown
from imgbuild.verdict.per_package import JudgedPackage


class InLock:
    """What surrounds a package in a lockfile. NVIDIA's wheels are known by their names alone."""

    installed = is_whole = True

    def __init__(
        self,
        choice: FrameworkChoice,
        pins: Sequence[Pin],
        python: str,
        finder: Finder,
        sources: Sequence[SourcePin] = (),
        locks_nvcc: bool | None = None,  # None while the lockfile is still to be made
    ) -> None:
        self.glibc, self.nvcc = choice.glibc, _find_nvcc(choice, locks_nvcc)
        self.choice, self.pins, self.finder = choice, pins, finder
        self.cuda = choice.built_for_cuda
        self.demands = required.collect_demands(
            add_source_names(choice.wanted, sources), choice.targets
        )
        measured = _measure_pins(pins, self.demands.required, python, finder)
        self.entries = [*filter(None, measured.values())]
        self.unread = [name for name, entry in measured.items() if not entry]
        if sources:
            from imgbuild.lock.sources import list_artifacts  # slow to import

            self.entries += list_artifacts(choice.wanted, sources, finder)
        every = [*choice.build, *self.entries]
        self._names = {n for e in every for lib in e.libraries for n in (lib.name, lib.soname)}
        self._conda = {each.name: each for each in choice.cuda.conda}
        self.second_cudnn: Artifact | None = None
        self._exports: dict[str, set[int] | None] = {}

    def add_cudnn(self, version: str) -> None:
        """Put conda-forge's cuDNN beside the wheel of another major. Their files' names differ."""
        self.second_cudnn = self.finder.conda("cudnn", version, str(numbers(self.cuda or "12")[0]))
        self._conda |= {"cudnn": self.second_cudnn} if self.second_cudnn else {}

    def versions(self, package: Artifact | None = None) -> Mapping[str, str]:
        return {pin.name: pin.version for pin in self.pins}

    def cudnn(self, package: Artifact) -> str | None:
        name = f"libcudnn.so.{numbers(package.built_for.cudnn or '0')[0]}"
        holder = self._find_wheel(name) or self._conda.get("cudnn")
        return holder.version if holder else None

    def wheels_of(self, name: str) -> list[Pin]:
        family = sonames.family(name)
        return [pin for pin in self.pins if family and sonames.is_wheel_of(pin.name, family)]

    def _find_wheel(self, name: str) -> Pin | None:
        exact = sonames.follows_wheel(name)
        fitting = (
            p for p in self.wheels_of(name) if not exact or agree(p.version, sonames.major(name))
        )
        return next(fitting, None)

    def _find_from_conda(self, package: Artifact, name: str) -> Artifact | None:
        if sonames.family(name) == "cudnn":
            found, wanted = self._conda.get("cudnn"), sonames.major(name)
        else:
            names = (n for lib in package.libraries for n in (*lib.needed, *lib.opens))
            wanted = (
                sonames.infer_cuda([name])
                or find_linked_cuda(package)
                or sonames.infer_cuda(names)
                or ""
            )
            found = self._conda.get("cudatoolkit") if sonames.family(name) in sonames.CORE else None
        return found if found and agree(found.version, wanted) else None

    def find(self, package: Artifact, library: Library, name: str) -> Presence:
        if self.choice.targets.cpu and name not in self._names and cpu_image.is_for_cuda(name):
            return "absent"
        if name in self._names or re.match(self.choice.framework.linked_as, name):
            return "found"
        if sonames.family(name):
            if self._find_wheel(name) or self._find_from_conda(package, name):
                return "found"
            # An old framework holds CUDA's libraries itself, and the catalogue does not list them.
            is_brief = not all(each.whole for each in self.choice.build)
            unlisted = is_brief and not (self.choice.cuda.requirements or self._conda)
            fits = agree(sonames.infer_cuda([name]) or "", self.cuda or "")
            if fits and (unlisted or (self.unread and not self.instead_of(name))):
                return "unknown"
            return "absent"
        wanted = self.choice.wanted
        apt = [re.split("[:=]", each)[0] for each in wanted.apt]
        if facts.in_system(name, apt) or wanted.base != DEFAULT_BASE:
            return "found"
        may_have_more = wanted.packages.conda or wanted.has_run_lines
        is_known = all(map(facts.knows_apt, apt)) and not may_have_more
        if not is_known or (self.unread and not facts.choose_apt_packages([name])):
            return "unknown"
        return "absent"

    def instead_of(self, name: str) -> str | None:
        family = sonames.family(name)
        conda = self._conda.get("cudnn" if family == "cudnn" else "cudatoolkit")
        versions = [pin.version for pin in self.wheels_of(name)]
        if family in ("cudart", "cublas", "nvrtc", "cudnn"):
            versions += [conda.version] if conda else []
            versions += [self.cuda] if self.cuda and family != "cudnn" else []
        majors = [numbers(each)[0] for each in versions if not agree(each, sonames.major(name))]
        return f"lib{family}.so.{majors[0]}" if majors else None

    def vendor_code(self, package: Artifact, names: Sequence[str]) -> list[Library]:
        found: dict[str, Artifact] = {}
        for name in (name for name in names if sonames.family(name) in ("cublas", "cudnn")):
            pin = self._find_wheel(name)
            try:
                each = (
                    self.finder.release(pin.name, pin.version)
                    if pin
                    else self._find_from_conda(package, name)
                )
            except Unavailable:
                if self.finder.online:
                    raise
                continue
            found |= {each.name: each} if each else {}
        return [lib for each in found.values() for lib in each.libraries if is_vendor_decider(lib)]

    def nvrtc(self, name: str) -> str | None:
        holder = self._find_wheel(name) or self._conda.get("cudatoolkit")
        return ".".join(holder.version.split(".")[:2]) if holder else None

    def exports(self, package: Artifact, framework: str) -> set[int] | None:
        own = self.choice.build if self.choice.framework.runtime == framework else ()
        whole = [
            each if each.whole else catalogue.remembered(each.name, each.sha256) for each in own
        ]
        if not all(whole):
            # Reading the symbols means downloading the framework. An exact pin is proof enough.
            stated = (required.requirement(text) for text in package.depends)
            if not self.finder.online or any(
                r.name == own[0].name and any(s.operator == "==" for s in r.specifier)
                for r in stated
            ):
                return None
            python = self.choice.pythons[0]
            hashes = {pin.name: pin.sha256 for pin in self.pins}
            whole = [self.finder.locked(e.name, e.version, hashes[e.name], python) for e in own]
        if framework not in self._exports:
            libraries = (lib for e in (*whole, *self.entries) if e for lib in e.libraries)
            present = own or any(entry.framework == framework for entry in self.entries)
            keys = {key for library in libraries for key in sets.unpack(library.exports)}
            self._exports[framework] = keys if present else None
        return self._exports[framework]


def _find_nvcc(choice: FrameworkChoice, is_locked: bool | None) -> Presence:
    wanted = choice.wanted
    if is_locked is None:
        is_locked = numbers(choice.built_for_cuda or "0") >= (12,)
    if is_locked and not wanted.has_no_compiler:
        return "found"
    named = (*wanted.apt, *wanted.packages.conda)
    may_have = wanted.has_run_lines or any(re.search("nvcc|cuda-?toolkit", n) for n in named)
    return "unknown" if may_have or wanted.base != DEFAULT_BASE else "absent"


@cache
def _is_known_gpu_package(name: str) -> bool:
    return facts.of(name, "0").compiles or any(each.whole for each in catalogue.builds(name))


def _measure_pins(
    pins: Sequence[Pin], named: Collection[str], python: str, finder: Finder
) -> dict[str, Artifact | None]:
    """Measure the locked packages.

    Of a framework's own dependencies, only those that are known to use a GPU are read.
    """

    def read(pin: Pin) -> Artifact | None:
        try:
            return finder.locked(pin.name, pin.version, pin.sha256, python)
        except Unavailable:
            if finder.online:
                raise
            return None

    chosen = [
        pin
        for pin in pins
        if pin.layer != "framework" and not sonames.is_toolkit_wheel(pin.name)
        if pin.layer == "packages"
        or _is_known_gpu_package(pin.name)
        or (pin.name in named and pin.layer == "large")
    ]
    found = {pin.name: finder.known(pin.name, pin.sha256) for pin in chosen}
    if rest := [pin for pin in chosen if not found[pin.name]]:
        if finder.online:
            finder.announce(f"measuring {some_of([pin.name for pin in rest], 3)}")
        with ThreadPoolExecutor(4, initializer=inherit_reporting()) as pool:
            found |= zip((pin.name for pin in rest), pool.map(read, rest), strict=True)
    return found


def assess(around: InLock) -> tuple[Assessment, list[JudgedPackage]]:
    """Return the predicted verdicts on the image, and each package as it was judged."""
    choice, pins, entries, unread = around.choice, around.pins, around.entries, around.unread
    bundled = tuple(pin.name for pin in pins if pin.layer in ("large", "small"))
    if choice.targets.cpu:
        build = [replace(each, depends=bundled) for each in choice.build]
        found, judged = cpu_image.judge(build, entries, around, around.demands, "predicted")
        said = (*found.findings, *([_report_unread(unread)] if unread else ()))
        return replace(choice.assessment, findings=said), judged
    ours = []
    if choice.judged:
        ours = [
            replace(choice.judged, entry=replace(choice.judged.entry, depends=bundled), findings=[])
        ]
    found, judged = per_package.judge(
        ours, entries, around, around.demands, "predicted", around.cuda
    )
    findings = [*choice.assessment.findings, *found.findings, *_check_cpu_build(choice, pins)]
    findings += together.check_nvidia_overwrites(around.versions(), around.cuda)
    findings += together.check_cusolver(around.versions())
    findings += together.check_cards(around.versions(), choice.targets.cards)
    packages, archs = found.packages, found.archs
    if choice.framework.xla:
        subject = f"{choice.wanted.framework}-{choice.wanted.version}"
        findings += together.check_ptxas_age(subject, around.versions(), choice.targets.archs)
    if choice.cuda.from_base:
        archs = choice.assessment.archs
        packages = (replace(packages[0], archs=archs), *packages[1:])
    if unread:
        findings.append(_report_unread(unread))
    for entry in (entry for entry in entries if entry.has_cuda_source):
        findings.append(_report_from_source(entry))
        doubt, is_required = mark_unknown(archs, "predicted"), entry.name in around.demands.required
        packages += (
            Package(name=entry.name, version=entry.version, required=is_required, archs=doubt),
        )
        archs = combine_worst([archs, doubt]) if is_required else archs
    if not unread and not any(package.required for package in packages) and found.ok:
        findings.append(problems.NOTHING_TO_JUDGE)
    assessment = replace(
        choice.assessment, archs=archs, packages=packages, findings=tuple(dict.fromkeys(findings))
    )
    return assessment, judged


def _check_cpu_build(choice: FrameworkChoice, pins: Sequence[Pin]) -> list[Finding]:
    """Report a CPU build beside the GPU build.

    A CPU build overwrites the GPU build. The catalogue has no list of files to show that.
    """
    twin = frameworks.ALL[choice.framework.runtime].cpu_wheel
    if not choice.judged or choice.judged.entry.claims or choice.framework.language != "python":
        return []
    twins = (
        Artifact(source="pypi", name=p.name, version=p.version) for p in pins if p.name == twin
    )
    return [
        together.report_overwrite(choice.judged.entry, each, choice.framework.modules[0])
        for each in twins
    ]


def _report_unread(names: Sequence[str]) -> Finding:
    message = f"{some_of(names, 12)} could not be measured, so the verdicts leave them out"
    return Finding("unknown-build", "warning", message, "Run again where the index can be reached.")


def _report_from_source(entry: Artifact) -> Finding:
    return Finding(
        cause="unknown-build",
        severity="info",
        message=f"{problems.name_package(entry)} will be compiled, so only a build can judge it",
        fix="Nothing, if it builds: the build audits the image.",
        package=entry.name,
    )
