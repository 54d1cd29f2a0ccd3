"""The oldest release of a framework that a package takes, where only an extra states that.

No installer holds to such a floor, and the package then turns the framework off or fails.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from packaging.utils import canonicalize_name

from imgbuild import frameworks
from imgbuild.model import Artifact, Finding, Severity
from imgbuild.support.text import agree, numbers
from imgbuild.verdict.problems import subject
from imgbuild.verdict.required import requirement

_FOR_DEVELOPMENT = re.compile("dev|test|doc|lint|quality|typing|bench|example")
_FRAMEWORKS = {name for each in frameworks.ALL.values() for name in (each.name, *each.wheel_names)}


def findings(
    package: Artifact, versions: Mapping[str, str], severity: Severity
) -> Iterator[Finding]:
    """Yield one for each installed framework that is older than all of its extras allow."""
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
                message=f"{subject(package)} needs {name} {floor} or later, not {version}",
                evidence=("it says so only in an extra, so no installer holds to that",),
                fix=f"Use a later {name}, or an earlier release of {package.name}.",
                package=package.name,
            )
