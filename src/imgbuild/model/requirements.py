"""The software that a cell must hold. With its targets, this decides its lockfile."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from imgbuild.model.indexes import Index, Indexes

DEFAULT_BASE = "debian:bookworm-slim"
RELEASE = "{release}"  # in a tag, a variable or a label


@dataclass(frozen=True, kw_only=True)
class Source:
    """A package that comes from no index."""

    kind: Literal["path", "git", "url"]
    place: str  # a path from the matrix, or an address without its credentials
    address: str = field(repr=False)  # an absolute path, or the address with its credentials
    name: str | None = None  # None if only its build can tell
    extras: tuple[str, ...] = ()
    marker: str = ""
    subdirectory: str = ""


@dataclass(frozen=True, kw_only=True)
class Packages:
    """The packages that a row and its dependency files ask for, besides the framework."""

    named: tuple[str, ...] = ()  # requirements for an index, or for npm
    sources: tuple[Source, ...] = ()
    indirect_sources: tuple[Source, ...] = ()  # where local packages get their own dependencies
    conda: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    hashes: tuple[tuple[str, tuple[str, ...]], ...] = ()  # a requirement, and its sha256s
    transitive: tuple[str, ...] = ()  # names that a project's lockfile lists only as dependencies
    optional: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    from_source: tuple[str, ...] = ()
    only_wheels: tuple[str, ...] = ()
    prereleases: bool = False
    build_env: tuple[tuple[str, str], ...] = ()
    needs_torch_index: bool = False  # a file pins one of PyTorch's own builds by its hashes

    @property
    def plain_build_env(self) -> dict[str, str]:
        """The part of `build_env` that does not hold the release's name."""
        return {name: value for name, value in self.build_env if RELEASE not in value}

    @property
    def all_sources(self) -> tuple[Source, ...]:
        return (*self.sources, *self.indirect_sources)


class Bound(NamedTuple):
    """The versions of `python`, `framework` or `cuda` that a dependency file allows."""

    key: str
    specifier: str
    origin: str  # the file and line, for messages
    is_from_file: bool  # and not from the row's own `packages`


@dataclass(frozen=True, kw_only=True)
class ProjectSettings:
    """What a row's dependency files say besides their packages."""

    folder: Path = Path()  # the one that holds the matrix
    files: tuple[str, ...] = ()  # as the row names them
    indexes: Indexes = field(default_factory=Indexes)
    uv_settings: str = "{}"  # as JSON
    bounds: tuple[Bound, ...] = ()
    notes: tuple[str, ...] = ()  # on how the files were read
    stale_lock: tuple[str, str] | None = (
        None  # a message and a fix, if the project's lockfile is stale
    )
    origins: tuple[tuple[str, str], ...] = ()  # each package that a file gives a version, and where

    def origin_of(self, name: str) -> str:
        """Return the file that holds a package's pin, or else the row's key."""
        return dict(self.origins).get(name, "`packages`")


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """The software that an image must hold. imgbuild chooses a version that is None."""

    framework: str  # empty except in a locked row
    version: str  # a release, `latest`, or a prefix such as 2.7.*
    cuda: str | None = None
    cudnn: str | None = None
    python: str | None = None
    index: Index | None = None
    wheel: Path | None = None
    packages: Packages = Packages()
    project: ProjectSettings = field(default_factory=ProjectSettings)
    # These decide which system libraries the packages will find.
    base: str = DEFAULT_BASE
    apt: tuple[str, ...] = ()
    cuda_from: str | None = None
    has_run_lines: bool = False  # or a Dockerfile of its own
    has_no_compiler: bool = False
    keeps_nvcc: bool = False  # for the project's own Dockerfile to compile with
    allows_executable_stack: bool = False

    @property
    def floats(self) -> bool:
        return self.version == "latest" or self.version.endswith("*")

    @property
    def indexes(self) -> Indexes:
        """The row's `index`, and then its project's indexes."""
        own, first = self.project.indexes, (self.index,) if self.index else ()
        return replace(own, searched=(*first, *own.searched))

    def bounds_on(self, key: str) -> list[Bound]:
        return [bound for bound in self.project.bounds if bound.key == key]
