"""Resolving a row to a lockfile, moving as few of an earlier lock's pins as it can."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from imgbuild import frameworks
from imgbuild.choose import floating
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import FrameworkChoice
from imgbuild.choose.predict import predict
from imgbuild.choose.propose import BareRow, passes
from imgbuild.errors import CellFailed
from imgbuild.lock import conda_pins, node, project_alone, python, sources
from imgbuild.lock.attempt import Attempt
from imgbuild.lock.fit import Fitter
from imgbuild.lock.lockfile import Lock, LockResult, Pin, SourcePin, list_nvcc_users
from imgbuild.lock.row_hash import row_hash
from imgbuild.model import Assessment, Finding, Requirements, Targets
from imgbuild.support.limits import Allowance
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.code import compiles
from imgbuild.verdict.per_gpu import mark_unknown


@dataclass(frozen=True)
class Resolver:
    wanted: Requirements
    targets: Targets
    previous: Lock | None
    finder: Finder
    needs_lock: bool  # False where the verdicts are enough

    def solve(self) -> LockResult:
        """Return the first framework release that works.

        If none does, report the first that supports the GPUs, or else the first tried.
        """
        wanted, pins = self.wanted, self.previous.versions() if self.previous else {}
        refusals: list[LockResult] = []
        tried: list[LockResult] = []
        allowance = Allowance()
        for release in self._list_releases():
            exact = replace(wanted, version=release)
            choice = predict(exact, self.targets, pins, self.finder, wanted.version)
            if isinstance(choice, Assessment):
                refusals.append(LockResult(release, choice))
                continue
            tried.append(self._fit(choice, allowance, advises=not tried))
            # An error with a remedy needs a change to the row, which no other release would spare.
            if all(f.remedy for f in tried[-1].assessment.findings if f.severity == "error"):
                return tried[-1]
            allowance.spend(0)
            # Nor does a package that cannot state its own dependencies depend on the release.
            causes = {finding.cause for finding in tried[-1].assessment.findings}
            if "build-failed" in causes or not allowance.remains():
                break
        if not tried and not refusals:
            bounds = (f"{b.specifier} ({b.origin})" for b in wanted.bounds_on("framework"))
            message = (
                f"no release of {wanted.framework} matches {listing([wanted.version, *bounds])}"
            )
            fix = "Check the version, or name an `index` that has it."
            raise CellFailed("unknown-build", message, fix)
        return (tried or refusals)[0]

    def _list_releases(self) -> Iterator[str]:
        """Yield the framework's releases to try.

        The locked release comes first, and then the newest that the row's packages allow.
        """
        wanted, framework = self.wanted, frameworks.ALL[self.wanted.framework]
        if not wanted.floats:
            yield wanted.version
            return
        kept = self.previous.resolved if self.previous else None
        if kept and SpecifierSet(floating.make_specifier(wanted)).contains(kept, prereleases=True):
            yield kept
        newest = None
        found = [
            e for e in floating.list_candidates(wanted, self.targets, self.finder) if e != kept
        ]
        row = BareRow.of(wanted, self.targets)
        known = () if self.targets.cpu else framework.releases(self.targets.platform)
        is_hopeless = not wanted.index and all(
            each in known and not passes(replace(row, version=each, cuda=None)) for each in found
        )
        has_packages = wanted.packages.named or wanted.packages.sources
        if has_packages and framework.wheel_names and framework.language == "python":
            newest = (
                None if is_hopeless else project_alone.find_framework_release(wanted, self.targets)
            )
        too_new = [e for e in found if newest and Version(e) > Version(Version(newest).public)]
        yield from (*found[len(too_new) :], *reversed(too_new))

    def _fit(self, choice: FrameworkChoice, allowance: Allowance, *, advises: bool) -> LockResult:
        """Resolve the packages beside one release, with the first Python that they allow."""
        wanted, previous, failures = choice.wanted, self.previous, []
        prefer = python.Resolution()
        if previous:
            prefer = python.Resolution(previous.pypi, previous.sources or ())
        for version in choice.pythons:
            try:
                attempt = Fitter(choice, version, prefer, self.finder, allowance).fit(
                    advises=advises
                )
                break
            except CellFailed as failure:
                failures.append(failure.finding)
        else:
            first = self._suggest_release(failures[0]) if advises else failures[0]
            archs, findings = mark_unknown(self.targets.archs, "predicted"), (first,)
            return LockResult(
                wanted.version, replace(choice.assessment, archs=archs, findings=findings)
            )
        assessment = attempt.assessment.with_python(version)
        if not assessment.ok:
            return LockResult(wanted.version, assessment)
        lock, notes = None, attempt.notes
        # conda-forge may refuse a row's conda packages or compilers, so `check` locks those too.
        from_conda = wanted.packages.conda or attempt.resolution.sources or wanted.keeps_nvcc
        if self.needs_lock or from_conda or list_nvcc_users(attempt.pins):
            lock = self._make_lockfile(choice, version, attempt)
        # Only a first lock says how the row changed the project. Later ones print what moves.
        if (wanted.project.files or wanted.packages.sources) and not previous:
            explained = {each.name for each in choice.build if self.targets.cpu}
            explained |= {limit.partition("==")[0] for limit in attempt.limits}
            pins = [pin for pin in attempt.pins if pin.name not in explained]
            notes += tuple(
                project_alone.list_changes(replace(wanted, python=version), self.targets, pins)
            )
        return LockResult(wanted.version, assessment, lock, notes)

    def _suggest_release(self, finding: Finding) -> Finding:
        """Name the framework's release that has the CUDA library which a package asks for."""
        if finding.cause != "cuda-library-mismatch" or self.wanted.floats:
            return finding
        known = frameworks.ALL[self.wanted.framework].releases(self.targets.platform)
        row = BareRow.of(self.wanted, self.targets)
        for release in (each for each in known if Version(each) > Version(self.wanted.version)):
            later = replace(self.wanted, version=release)
            if passes(replace(row, version=release)) and project_alone.resolves(
                later, self.targets
            ):
                return replace(
                    finding, fix=f"Write `version: {release}`, beside which it resolves."
                )
        return finding

    def _make_lockfile(
        self, choice: FrameworkChoice, python_version: str, attempt: Attempt
    ) -> Lock:
        wanted, previous, found = self.wanted, self.previous, attempt.resolution
        platform = self.targets.platform
        pins = [
            Pin(name=a.name, version=a.version, layer="cuda", file=a.file, sha256=(a.sha256,))
            for a in (*choice.cuda.conda, *filter(None, [attempt.around.second_cudnn]))
        ]
        pins += conda_pins.lock_interpreter(wanted, platform, python_version, found.pins, previous)
        to_build = [pin for pin in found.sources if not pin.is_wheel]
        if found.sdists or to_build or choice.framework.language != "python":
            pins += conda_pins.lock_compiler(platform, previous)
        needing = [pin.name for pin in to_build if pin.has_cuda and not self.targets.cpu]
        if numbers(choice.built_for_cuda or "0") >= (12,):
            needing += list_nvcc_users([*found.pins, *found.sources])
        if wanted.keeps_nvcc and not needing:
            needing = ["`devel` with a `dockerfile`"]
        if needing:
            pins += conda_pins.lock_nvcc(choice, needing, previous)

        def with_build_tools(pin: SourcePin) -> SourcePin:
            if pin.is_wheel:
                return pin
            path = sources.fetch(wanted, pin, self.finder)
            tools = sources.read_contents(path, pin.subdirectory).build_requirements
            before = (s for s in (previous and previous.sources) or () if s.name == pin.name)
            had = (tool for source in before for tool in source.build)
            prefer = list({each.name: each for each in (*found.pins, *had)}.values())
            needed = python.build_pins(choice, python_version, tools, prefer, self.finder)
            return pin.model_copy(update={"build": tuple(needed)})

        is_node = choice.framework.language == "node"
        return Lock(
            schema=1,
            row=row_hash(wanted, self.targets),
            resolved=choice.wanted.version if wanted.floats else None,
            compiles=any(each.code and compiles(each.entry) for each in attempt.packages) or None,
            builds_others=False if to_build and not found.sdists else None,
            built_for_cuda=choice.built_for_cuda,
            conda=tuple(pins),
            pypi=tuple(found.pins),
            sources=tuple(map(with_build_tools, found.sources)) or None,
            sdist_tools=self._lock_sdist_tools(choice, python_version, found) or None,
            cuda_libraries=choice.judged.entry.needs
            if wanted.cuda_from and choice.judged
            else None,
            files_read=dict(found.files_read) or None,
            npm=node.resolve(wanted, previous.npm if previous else None) if is_node else None,
        )

    def _lock_sdist_tools(
        self, choice: FrameworkChoice, python_version: str, found: python.Resolution
    ) -> tuple[Pin, ...]:
        """Pin the tools that build the packages with no wheel.

        A tool that two of them need in different versions is left to each one's build.
        """
        prefer = (self.previous.sdist_tools if self.previous else None) or ()
        tools: dict[str, set[Pin]] = {}
        for pin in found.sdists:
            stated = sources.list_build_tools(pin.name, pin.version, self.finder.indexes(pin.name))
            for tool in python.build_pins(choice, python_version, stated, prefer, self.finder):
                tools.setdefault(tool.name, set()).add(tool)
        return tuple(next(iter(pins)) for _, pins in sorted(tools.items()) if len(pins) == 1)
