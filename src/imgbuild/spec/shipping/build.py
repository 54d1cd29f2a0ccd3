"""One way in which a project builds an image, and what its names say of it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

_NOT_SHIPPED = {
    *("dev", "devel", "develop", "development", "devcontainer", "debug", "gitpod", "lint"),
    *("doc", "docs", "test", "tests", "testing", "e2e", "ci", "github", "fixtures", "windows"),
    *("example", "examples", "benchmark", "benchmarks", "vendor", "third", "3rdparty"),
    *("archive", "archived", "deprecated", "obsolete"),
}


@dataclass(frozen=True, kw_only=True)
class Build:
    file: Path
    context: Path
    target: str | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)
    platforms: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    images: tuple[tuple[str, str], ...] = ()  # each repository and tag that it is given
    label: str = ""  # its name in a bake or Compose file
    declared_in: str = ""  # that file's name, without its ending


def split_words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def explain_why_not_shipped(name: str) -> str | None:
    """Return the word which shows that a path, stage or service is not part of a release."""
    return next((word for word in split_words(name) if word in _NOT_SHIPPED), None)
