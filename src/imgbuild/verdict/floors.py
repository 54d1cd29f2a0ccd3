"""The oldest release of a dependency that a package takes, where only an extra states that."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from imgbuild import frameworks
from imgbuild.model import Artifact, Finding, Severity
from imgbuild.support.text import numbers
from imgbuild.verdict.problems import subject
from imgbuild.verdict.required import requirement

_FOR_DEVELOPMENT = re.compile("dev|test|doc|lint|quality|typing|bench|example")


def unmet(package: Artifact, versions: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each installed package that is older than every extra allows, with its floor.

    Such a package is optional, and is used if it is there. Extras for development do not count.
    """
    floors: dict[str, list[str]] = defaultdict(list)
    for extra, text in package.extras:
        wanted = requirement(text)
        stated = (each.version for each in wanted.specifier if each.operator in (">=", ">", "~="))
        if not _FOR_DEVELOPMENT.search(extra):
            floors[canonicalize_name(wanted.name)].append(max(stated, key=numbers, default="0"))
    for name in floors.keys() & versions.keys():
        floor = min(floors[name], key=numbers)
        with suppress(InvalidVersion):
            if Version(versions[name]) < Version(floor):
                yield name, floor


def findings(
    package: Artifact, versions: Mapping[str, str], severity: Severity
) -> Iterator[Finding]:
    """Report unmet floors. Only a framework's can be an error, since a package turns that off."""
    for name, floor in sorted(unmet(package, versions)):
        is_framework = (
            any(name in each.wheel_names for each in frameworks.ALL.values()) or name == "jax"
        )
        if is_framework or severity == "error":
            yield Finding(
                cause="python-dependency",
                severity=severity if is_framework else "warning",
                message=f"{subject(package)} needs {name} {floor} or later, not {versions[name]}",
                evidence=("it says so only in an extra, so no installer holds to that",),
                fix=f"Use a later {name}, or an earlier release of {package.name}.",
                package=package.name,
            )
