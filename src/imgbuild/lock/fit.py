"""Fitting packages to a framework: adding CUDA libraries, and stepping back from bad releases."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from imgbuild.choose.cuda import CUDNN_DROPS_OLD_GPUS
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import FrameworkChoice
from imgbuild.errors import CellFailed
from imgbuild.fetch import pypi
from imgbuild.lock import python
from imgbuild.lock.assess import InLock, assess
from imgbuild.lock.lockfile import Pin
from imgbuild.lock.python import Resolution, Steering
from imgbuild.model import Assessment, Finding
from imgbuild.reference import facts, sonames, tables
from imgbuild.spec.project.stated import name_of
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.judging import Judged, requirement
from imgbuild.verdict.needs import extends
from imgbuild.verdict.problems import MENDABLE

_ONE_BY_ONE = 4  # releases to try before the search starts to double its step


@dataclass(frozen=True)
class Attempt:
    """One resolution, and its verdicts."""

    resolution: Resolution
    assessment: Assessment
    packages: list[Judged]
    around: InLock
    limits: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def pins(self) -> Sequence[Pin]:
        return self.resolution.pins

    def package(self, name: str) -> Judged | None:
        return next((each for each in self.packages if each.entry.name == name), None)

    def faults(self, name: str) -> list[Finding]:
        """A package's findings that another release might mend, warnings on targets included."""
        package = self.package(name)
        return [
            finding
            for finding in (package.findings if package and not package.bundled else ())
            if finding.cause in MENDABLE
            if finding.severity == "error" or (finding.arch and package and not package.required)
        ]

    @property
    def errors(self) -> set[str | None]:
        return {f.package for f in self.assessment.findings if f.severity == "error"}


class Fitter:
    def __init__(
        self, choice: FrameworkChoice, python: str, prefer: Resolution, finder: Finder
    ) -> None:
        self.choice, self.python = choice, python
        self.wanted, self.targets = choice.wanted, choice.targets
        self.prefer, self.finder = prefer, finder
        self.cuda = choice.built_for_cuda or "12"

    def fit(self, *, advises: bool) -> Attempt:
        """Return the best attempt, whose findings say what is still wrong.

        With `advises`, each error gets a fix that names a release, which takes another search.
        """
        best, notes, tried = self._attempt(Steering()), [], set(self.wanted.packages.optional)
        fixes: dict[str, str] = {}
        while name := next(
            (p.name for p in best.pins if p.name not in tried and best.faults(p.name)), None
        ):
            tried.add(name)
            fault = best.faults(name)[0]
            better = None if self._is_pinned(name) else self._search(name, best)
            if better and (name in best.errors or _moves_only(name, best, better)):
                release = next(pin.version for pin in better.pins if pin.name == name)
                notes.append(f"chose {name} {release}, since {fault.message}")
                best = replace(better, limits=(*best.limits, f"{name}=={release}"))
            elif name in best.errors and not advises:
                break
            elif name in best.errors:
                fixes[name] = self._advice(name, best) + self._or_compile(name, best)
        findings = (
            replace(f, fix=fixes[f.package], remedy=None)
            if f.package in fixes and f.severity == "error" and f.cause in MENDABLE
            else f
            for f in best.assessment.findings
        )
        assessment = replace(best.assessment, findings=tuple(findings))
        return replace(best, assessment=assessment, notes=(*notes, *best.notes))

    def _stated(self, name: str) -> list[str]:
        every = map(requirement, (*self.wanted.packages.named, *self.wanted.packages.constraints))
        specifiers = (each for r in every if name_of(str(r)) == name for each in r.specifier)
        return [each.operator for each in specifiers if "*" not in each.version]

    def _is_pinned(self, name: str) -> bool:
        return bool({"==", "==="} & set(self._stated(name)))

    def _advice(self, name: str, best: Attempt) -> str:
        beside = f"{self.wanted.framework} {self.wanted.version} and {listing(self.targets.archs)}"
        if self._stated(name) and (found := self._search(name, best, freed=True)):
            release = next(pin.version for pin in found.pins if pin.name == name)
            return f"{name} {release} fits {beside}: write `{name}=={release}`, or no version."
        return (
            f"No release of {name} was found that fits {beside}. Choose another `version` or other "
            f"`archs`; or, if the image is of use without it, add `optional: [{name}]`."
        )

    def _or_compile(self, name: str, best: Attempt) -> str:
        version = next(pin.version for pin in best.pins if pin.name == name)
        can_mend = all(f.cause != "driver-too-old" for f in best.faults(name))
        has_nvcc = numbers(self.cuda) >= (12,)
        if can_mend and has_nvcc and pypi.sdist(name, version, self.finder.indexes(name)):
            return f" Or compile {version} for this row from its sdist: `from_source: [{name}]`."
        return ""

    def _attempt(self, steering: Steering, moving: str = "") -> Attempt:
        """Resolve, and add missing CUDA libraries until none is missing."""
        prefer = replace(self.prefer, pins=[p for p in self.prefer.pins if p.name != moving])
        notes: list[str] = []

        def once(steering: Steering) -> Attempt:
            found = python.resolve(self.choice, self.python, prefer, steering, self.finder)
            around = InLock(self.choice, found.pins, self.python, self.finder, found.sources)
            return Attempt(found, *assess(around), around, steering.limits, tuple(notes))

        found = once(steering)
        while more := {
            text: who for text, who in self._additions(found) if text not in steering.added
        }:
            steering = replace(steering, added=(*steering.added, *more))
            for who in dict.fromkeys(more.values()):
                names = (name_of(text) for text, user in more.items() if user == who)
                notes.append(f"added {listing(names)} for {who}")
            try:
                found = once(steering)
            except CellFailed:
                break  # they clash with the packages, and the last attempt reports them as missing
        return found

    def _additions(self, attempt: Attempt) -> Iterator[tuple[str, str]]:
        around, ours = attempt.around, numbers(self.cuda)[0]
        for each in attempt.packages:
            entry = each.entry
            if each.bundled or each.cudas:
                continue
            cuda = sonames.cuda_of(each.needs.cuda) or entry.built_for.cuda or self.cuda
            major = numbers(cuda)[0]
            # CUDA 13's wheels have a folder of their own, so an older CUDA can lie beside them.
            if major != ours and (
                extends(entry.libraries) or not self.choice.build or not major < 13 <= ours
            ):
                continue
            wants = facts.of(entry.name, entry.version).wants
            for name in (*each.needs.having("absent"), *(f"lib{family}.so" for family in wants)):
                family = sonames.family(name)
                comes_from_conda = self.choice.cuda.conda and not sonames.version(name)
                if not family or major < 11 or comes_from_conda:
                    continue
                wheel = sonames.wheel_name(sonames.WHEELS[family], major)
                rivals = [pin.name for pin in around.wheels_of(name)]
                if wheel in self.wanted.packages.without or any(
                    n == wheel or re.search("-cu[0-9]+$", n) for n in rivals
                ):
                    continue
                yield wheel + self._specifier(name, major), entry.name

    def _specifier(self, name: str, major: int) -> str:
        family = sonames.family(name)
        cuda = numbers(self.cuda)
        if family in ("cudart", "nvrtc") and cuda[0] == major and cuda >= (11, 7):
            return f"=={self.cuda}.*"
        exact = f"=={sonames.major(name)}.*" if sonames.follows_wheel(name) else ""
        has_old_gpu = any(tables.number(arch) < 75 for arch in self.targets.archs)
        if family == "cudnn" and major < 13 and has_old_gpu:
            return ",".join(filter(None, [exact, f"<{CUDNN_DROPS_OLD_GPUS}"]))
        return exact

    def _search(self, name: str, start: Attempt, *, freed: bool = False) -> Attempt | None:
        """The newest release that fits. The resolver skips those that their metadata rules out."""
        was = start.package(name)

        def at_most(release: str | None) -> tuple[Attempt, Judged] | None:
            limit = f"{name}<={Version(release).public}" if release else f"{name}>=0"
            steering = Steering(limits=(*start.limits, limit), freed=name if freed else None)
            with suppress(CellFailed):
                found = self._attempt(steering, name)
                # A release from before it had GPU code fits everything, and is of no use.
                if (package := found.package(name)) and (package.code or not (was and was.code)):
                    return found, package
            return None

        releases: list[str | None] = [None, *self.finder.versions(name)]
        too_new, bound, misses, best = -1, len(releases), 0, None
        while too_new + 1 < bound:
            step = 2 ** max(0, misses - _ONE_BY_ONE)
            index = (
                min(too_new + step, bound - 1) if bound == len(releases) else (too_new + bound) // 2
            )
            found, package = at_most(releases[index]) or (None, None)
            if found and package and found.faults(name) and not self._is_too_old(package, found):
                version = Version(package.entry.version)
                newer = sum(each is None or Version(each) >= version for each in releases)
                too_new, misses = max(index, newer - 1), misses + 1
            else:
                best, bound = found if found and not found.faults(name) else best, index
        return best

    def _is_too_old(self, package: Judged, attempt: Attempt) -> bool:
        """Whether an earlier release could only be worse."""
        if package.cudas:
            return numbers(self.cuda) > numbers(package.cudas[-1])
        for name in filter(sonames.family, package.needs.having("absent")):
            if other := attempt.around.instead_of(name):
                return numbers(sonames.major(other)) > numbers(sonames.major(name))
        if not package.code:
            return False
        native = [a for a in tables.DESKTOP_ARCHS if package.code.judge(a).verdict == "native"]
        newest = max(map(tables.number, native), default=1000)
        return any(
            f.arch and tables.number(f.arch) > newest for f in attempt.faults(package.entry.name)
        )


def _moves_only(name: str, before: Attempt, after: Attempt) -> bool:
    """Whether the user's other packages stayed as they were. A warning justifies no more."""
    versions = {pin.name: pin.version for pin in after.pins if pin.name != name}
    own = (pin for pin in before.pins if pin.layer == "packages")
    have_stayed = all(versions.get(pin.name, pin.version) == pin.version for pin in own)
    return have_stayed and after.errors <= before.errors
