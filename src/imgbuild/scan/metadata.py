"""What the Python packages in a tree say about themselves."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from functools import cached_property

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from imgbuild.model import AMD64, PLATFORMS, Platform
from imgbuild.scan.tree import Tree


def linux(platform: Platform, python: str = "3.11") -> dict[str, str]:
    """Return the environment that markers are judged in: the image's, not this host's."""
    return {
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": platform.machine,
        "python_version": python,
        "python_full_version": f"{python}.0",
    }


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    folder: str  # its .dist-info
    requirements: tuple[str, ...]
    platform: Platform = AMD64

    @property
    def root(self) -> str:
        return self.folder.rpartition("/")[0]

    def requires(self, extras: tuple[str, ...] = ()) -> list[Requirement]:
        found = []
        for requirement, marker in self._parsed:
            if not marker or any(self._holds(marker, e) for e in ("", *extras)):
                found.append(requirement)
        return found

    def _holds(self, marker: Marker, extra: str) -> bool:
        return marker.evaluate({**linux(self.platform), "extra": extra})

    @cached_property
    def _parsed(self) -> list[tuple[Requirement, Marker | None]]:
        found = []
        for text in self.requirements:
            with suppress(InvalidRequirement):  # old wheels have some; none names a CUDA package
                requirement = Requirement(text)
                marker, requirement.marker = requirement.marker, None
                requirement.name = canonicalize_name(requirement.name)
                found.append((requirement, marker))
        return found

    def added_by_extras(self) -> Iterator[tuple[str, Requirement]]:
        for requirement, marker in self._parsed:
            for extra in re.findall(r'extra == "([^"]+)"', str(marker)):
                if marker and self._holds(marker, extra):
                    yield canonicalize_name(extra), requirement


def distributions(tree: Tree) -> list[Distribution]:
    found, platform = [], tree.platform if tree.platform in PLATFORMS else AMD64
    for path, text in tree.texts(r"\.dist-info/METADATA$"):
        headers = HeaderParser().parsestr(text)
        version = re.match(r"[0-9][\w.+!]*", headers.get("Version", ""))
        if headers["Name"] and version:
            requirements = tuple(headers.get_all("Requires-Dist", []))
            folder = path.removesuffix("/METADATA")
            name = canonicalize_name(headers["Name"])
            found.append(Distribution(name, version[0], folder, requirements, platform))
    return found
