"""One resolution of a row, with its verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from imgbuild.lock.assess import InLock
from imgbuild.lock.lockfile import Pin
from imgbuild.lock.python import Resolution
from imgbuild.model import Assessment, Finding
from imgbuild.verdict.per_package import JudgedPackage
from imgbuild.verdict.problems import MENDABLE


@dataclass(frozen=True)
class Attempt:
    resolution: Resolution
    assessment: Assessment
    packages: list[JudgedPackage]
    around: InLock
    limits: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def pins(self) -> Sequence[Pin]:
        return self.resolution.pins

    def package(self, name: str) -> JudgedPackage | None:
        plain = (JudgedPackage(entry=entry, code=None) for entry in self.around.entries)
        return next((each for each in chain(self.packages, plain) if each.entry.name == name), None)

    def faults(self, name: str) -> list[Finding]:
        """Return a package's findings that another release might correct, including warnings about
        targets.
        """
        package = self.package(name)
        return [
            finding
            for finding in (package.findings if package and not package.bundled else ())
            if finding.cause in MENDABLE and not finding.remedy
            if finding.severity == "error" or (finding.arch and package and not package.required)
        ]

    @property
    def errors(self) -> set[str | None]:
        return {f.package for f in self.assessment.findings if f.severity == "error"}
