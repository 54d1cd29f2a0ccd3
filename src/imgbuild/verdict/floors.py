"""The oldest release of a framework that a package takes, where only an extra states that.

No installer holds to such a floor, and the package then turns the framework off or fails.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from packaging.utils import canonicalize_name

from imgbuild import frameworks
from imgbuild.model import Artifact, Finding, Severity
from imgbuild.reference import sonames
from imgbuild.support.text import agree, numbers
from imgbuild.verdict.problems import name_package
from imgbuild.verdict.required import requirement

_FOR_DEVELOPMENT = re.compile("dev|test|doc|lint|quality|typing|bench|example")
_FRAMEWORKS = {name for each in frameworks.ALL.values() for name in (each.name, *each.wheel_names)}


def check_floors(
    package: Artifact, versions: Mapping[str, str], severity: Severity
) -> Iterator[Finding]:
    """Yield one for each installed framework that is older than all of its extras allow."""
    yield from _check_exact_pins(package, versions, severity)
    floors: dict[str, list[str]] = defaultdict(list)
    for wanted in (
        requirement(text) for name, text in package.extras if not _FOR_DEVELOPMENT.search(name)
    ):
        stated = (each.version for each in wanted.specifier if each.operator in (">=", ">", "~="))
        floors[canonicalize_name(wanted.name)].append(max(stated, key=numbers, default="0"))
    for name in sorted(_FRAMEWORKS & floors.keys() & versions.keys()):
        floor, version = min(floors[name], key=numbers), versions[name]
        if numbers(version) < numbers(floor) and not agree(version, floor):
            yield Finding(
                cause="python-dependency",
                severity=severity,
                message=f"{name_package(package)} needs {name} {floor} or later, not {version}",
                evidence=("it says so only in an extra, so no installer enforces that",),
                fix=f"Use a later {name}, or an earlier release of {package.name}.",
                package=package.name,
            )


def _check_exact_pins(
    package: Artifact, versions: Mapping[str, str], severity: Severity
) -> Iterator[Finding]:
    """Yield a finding for each installed package that an extra of its name pins to another release.

    Such an extra is how the package says that it works with just that release.
    """
    for extra, text in package.extras:
        wanted = requirement(text)
        installed, is_its_extra = versions.get(wanted.name), extra in wanted.name.split("-")
        is_exact = any(each.operator == "==" for each in wanted.specifier)
        is_its_extra &= not _FOR_DEVELOPMENT.search(extra) and not sonames.is_cuda_package(
            wanted.name
        )
        if installed and is_its_extra and is_exact and wanted.name not in _FRAMEWORKS:
            others = (requirement(each) for _, each in package.extras)
            allowed = (r.specifier for r in others if r.name == wanted.name)
            if not any(each.contains(installed, prereleases=True) for each in allowed):
                yield Finding(
                    cause="python-dependency",
                    severity=severity,
                    message=f"{name_package(package)} works with {wanted}, and the image has "
                    f"{installed}",
                    evidence=(f"it says so in its extra `{extra}`, which no installer enforces",),
                    fix=f"Ask for `{package.name}[{extra}]`, and leave {wanted.name} unpinned.",
                    package=package.name,
                )
