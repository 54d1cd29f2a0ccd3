"""Fitting packages to a framework: stepping back from the releases that do not fit."""

from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from imgbuild import catalogue
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import FrameworkChoice
from imgbuild.errors import CellFailed, Interrupted, Unavailable
from imgbuild.fetch import pypi
from imgbuild.lock import python
from imgbuild.lock.adjust import Adjuster
from imgbuild.lock.assess import InLock, assess
from imgbuild.lock.attempt import Attempt
from imgbuild.lock.python import Resolution, Steering
from imgbuild.reference import sonames, tables
from imgbuild.spec.project.stated import name_of
from imgbuild.support.limits import Allowance
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.needs import find_extended_framework
from imgbuild.verdict.per_package import JudgedPackage
from imgbuild.verdict.problems import MENDABLE
from imgbuild.verdict.required import requirement

# The causes that a change to the row mends too, so that their own fix stays beside a release.
_OWN_FIX = ("slow-ptx-jit", "driver-too-old", "glibc-too-old", "symbol-clash")
_ONE_BY_ONE = 4  # releases to try before the search starts to double its step


class Fitter:
    def __init__(
        self,
        choice: FrameworkChoice,
        python: str,
        prefer: Resolution,
        finder: Finder,
        allowance: Allowance,  # for the searches, which download a wheel at each step
    ) -> None:
        self.allowance, self._counted = allowance, set[str]()
        self.choice, self.python = choice, python
        self.wanted, self.targets = choice.wanted, choice.targets
        self.prefer, self.finder = prefer, finder
        self.cuda = choice.built_for_cuda or "12"

    def fit(self, *, advises: bool) -> Attempt:
        """Return the best attempt, whose findings say what is still wrong.

        With `advises`, each error gets a fix that names a release, which takes another search.
        """
        best, notes, tried = self._make_attempt(Steering()), [], set(self.wanted.packages.optional)
        fixes: dict[str, str] = {}
        while name := _choose_next_package(best, tried):
            tried.add(name)
            fault = best.faults(name)[0]
            if name in best.errors and not (self.targets.cpu and fault.remedy):
                self.finder.announce(f"{fault.message}; looking for a release that fits")
            is_for_gpus = self.targets.cpu and fault.remedy  # no other release is for the CPU
            better = None if self._is_pinned(name) or is_for_gpus else self._search(name, best)
            if better and (name in best.errors or _moves_only(name, best, better)):
                release = next(pin.version for pin in better.pins if pin.name == name)
                self.allowance.renew()  # the limit is on searching in vain
                notes.append(f"chose {name} {release}, since {fault.message}")
                best = replace(better, limits=(*best.limits, f"{name}=={release}"))
            elif name in best.errors and not advises:
                break
            elif name in best.errors and not is_for_gpus:
                with suppress(Unavailable, Interrupted):  # the refusal stands without advice
                    fixes[name] = self._write_advice(name, best) + self._suggest_compiling(
                        name, best
                    )
        findings = (
            replace(
                f, fix=f"{f.fix} {fixes[f.package]}" if f.cause in _OWN_FIX else fixes[f.package]
            )
            if f.package in fixes and f.severity == "error" and f.cause in MENDABLE and not f.remedy
            else f
            for f in best.assessment.findings
        )
        assessment = replace(best.assessment, findings=tuple(findings))
        return replace(best, assessment=assessment, notes=(*notes, *best.notes))

    def _list_stated_bounds(self, name: str) -> list[str]:
        every = map(requirement, (*self.wanted.packages.named, *self.wanted.packages.constraints))
        specifiers = (each for r in every if name_of(str(r)) == name for each in r.specifier)
        return [each.operator for each in specifiers if "*" not in each.version]

    def _is_pinned(self, name: str) -> bool:
        return bool({"==", "==="} & set(self._list_stated_bounds(name)))

    def _write_advice(self, name: str, best: Attempt) -> str:
        served = listing(self.targets.archs or ["the CPU"])
        beside = f"{self.wanted.framework} {self.wanted.version} and {served}"
        searched = self.allowance
        if self._list_stated_bounds(name):
            self.allowance = searched = Allowance(is_for_advice=True)
            if found := self._find_in_catalogue(name, best) or self._search(name, best, freed=True):
                release = next(pin.version for pin in found.pins if pin.name == name)
                place = self.wanted.project.origin_of(name)
                return f"{name} {release} fits {beside}: write `{name}=={release}` in {place}."
        ended = ". Choose" if searched.remains() else f" within {searched}. Pin one, or choose"
        return (
            f"No release of {name} that fits {beside} was found{ended} another `version` or other "
            f"`archs`; or, if the image is useful without the package, add `optional: [{name}]`."
        )

    def _find_in_catalogue(self, name: str, start: Attempt) -> Attempt | None:
        """Return a release that fits, among those that need no download to be judged."""
        for known in reversed(catalogue.builds(name, self.targets.platform)):
            steering = Steering(limits=(*start.limits, f"{name}=={known.version}"), freed=name)
            with suppress(CellFailed):
                if self.allowance.remains() and not (
                    found := self._make_attempt(steering, name)
                ).faults(name):
                    return found
        return None

    def _suggest_compiling(self, name: str, best: Attempt) -> str:
        version = next(pin.version for pin in best.pins if pin.name == name)
        can_mend = all(f.cause != "driver-too-old" for f in best.faults(name))
        can_mend &= any(entry.libraries for entry in best.around.entries if entry.name == name)
        has_nvcc = numbers(self.cuda) >= (12,) or self.targets.cpu
        if can_mend and has_nvcc and pypi.sdist(name, version, self.finder.indexes(name)):
            return f" Or compile {version} for this row from its sdist: `from_source: [{name}]`."
        return ""

    def _make_attempt(self, steering: Steering, moving: str = "") -> Attempt:
        """Resolve, with the changes to CUDA's libraries and NumPy that the packages need."""
        prefer = replace(self.prefer, pins=[p for p in self.prefer.pins if p.name != moving])
        notes: list[str] = []

        def once(steering: Steering) -> Attempt:
            found = python.resolve(self.choice, self.python, prefer, steering, self.finder)
            around = InLock(self.choice, found.pins, self.python, self.finder, found.sources)
            if steering.second_cudnn:
                around.add_cudnn(steering.second_cudnn)
            return Attempt(found, *assess(around), around, steering.limits, tuple(notes))

        found = once(steering)
        while (adjusted := Adjuster(self.choice).next_change(steering, found))[0] != steering:
            steering, before = adjusted[0], len(notes)
            notes += adjusted[1]
            try:
                found = once(steering)
            except CellFailed:
                del notes[before:]
                break  # they clash with the packages, and the last attempt reports what is wrong
        wheels = {each.sha256: each.size for each in found.around.entries}
        if moving:
            self.allowance.spend(sum(size for w, size in wheels.items() if w not in self._counted))
        self._counted |= wheels.keys()
        return found

    def _search(self, name: str, start: Attempt, *, freed: bool = False) -> Attempt | None:
        """Return the newest release that fits.

        The resolver skips releases that their metadata rules out.
        """
        was, seen = start.package(name), set[str]()
        had_code, is_tied = was and was.code, was and find_extended_framework(was.entry.libraries)

        def at_most(release: str | None) -> tuple[Attempt, JudgedPackage] | None:
            limit = f"{name}<={Version(release).public}" if release else f"{name}>=0"
            steering = Steering(limits=(*start.limits, limit), freed=name if freed else None)
            with suppress(CellFailed):
                found = self._make_attempt(steering, name)
                # A release from before it had GPU code fits everything, and is of no use. An
                # extension is tied to one framework, and may well be for the CPU beside it.
                package = found.package(name)
                if package and (
                    package.code or find_extended_framework(package.entry.libraries) or not had_code
                ):
                    seen.add(package.entry.version)
                    return found, package
            return None

        releases: list[str | None] = [None, *self.finder.versions(name)]
        too_new, bound, misses, best = -1, len(releases), 0, None
        while too_new + 1 < bound and self.allowance.remains():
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
        # Missing symbols do not tell too new from too old, so the steps may have passed the fit.
        for release in releases[1:bound] if is_tied and not best else ():
            if release not in seen and self.allowance.remains():
                found, _ = at_most(release) or (None, None)
                if not found or not found.faults(name):
                    return found
        return best

    def _is_too_old(self, package: JudgedPackage, attempt: Attempt) -> bool:
        """Say whether an earlier release could only be worse."""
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


def _choose_next_package(attempt: Attempt, tried: set[str]) -> str | None:
    """Return the next package to find a fitting release of.

    Errors come first, and small wheels before large, so that no slow search starves the rest.
    """
    faulty = [p.name for p in attempt.pins if p.name not in tried and attempt.faults(p.name)]
    sizes = {each.entry.name: each.entry.size for each in attempt.packages}
    return min(faulty, key=lambda name: (name not in attempt.errors, sizes[name]), default=None)


def _moves_only(name: str, before: Attempt, after: Attempt) -> bool:
    """Say whether only this package has changed among the user's packages.

    A warning justifies no larger change.
    """
    versions = {pin.name: pin.version for pin in after.pins if pin.name != name}
    own = (pin for pin in before.pins if pin.layer == "packages")
    have_stayed = all(versions.get(pin.name, pin.version) == pin.version for pin in own)
    return have_stayed and after.errors <= before.errors
