"""What a matrix asks for."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from imgbuild.model.indexes import Index, Indexes

Compression = Literal["gzip", "zstd"]

DEFAULT_BASE = "debian:bookworm-slim"
IMAGE_PLATFORM = "linux/amd64"


@dataclass(frozen=True, kw_only=True)
class Copy:
    source: Path
    destination: str


@dataclass(frozen=True, kw_only=True)
class Source:
    """A package that comes from no index."""

    kind: Literal["path", "git", "url"]
    place: str  # relative to the matrix, or an address less its login
    address: str = field(repr=False)  # absolute, or with its login
    name: str | None = None  # where it can be told without running anything
    extras: tuple[str, ...] = ()
    marker: str = ""
    subdirectory: str = ""


class Bound(NamedTuple):
    """What a dependency file demands of `python`, `framework` or `cuda`, and where it says so."""

    key: str
    specifier: str
    origin: str


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One expanded row of the matrix. `None` in cuda, cudnn or python means chosen for the user."""

    id: str
    framework: str
    version: str  # as typed: a release, `latest`, or a prefix such as 2.7.*
    archs: tuple[str, ...]
    arm_targets: tuple[str, ...] = ()  # those that were named by a GPU that only Arm hosts have
    line: int = field(default=0, compare=False)
    cuda: str | None = None
    cudnn: str | None = None
    python: str | None = None
    driver: str | None = None
    allow_jit: bool = False
    base: str = DEFAULT_BASE
    packages: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    hashes: tuple[tuple[str, tuple[str, ...]], ...] = ()  # a requirement, and its sha256s
    apt: tuple[str, ...] = ()
    copy: tuple[Copy, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    labels: tuple[tuple[str, str], ...] = ()
    user: str | None = None
    workdir: str | None = None
    command: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    index: Index | None = field(default=None, repr=False)
    wheel: Path | None = None
    devel: bool = False
    optional: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    compiler: bool | None = None
    folder: Path = field(default=Path(), repr=False, compare=False)  # the matrix's
    sources: tuple[Source, ...] = ()
    from_source: tuple[str, ...] = ()
    only_wheels: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    prereleases: bool = False
    brought: tuple[str, ...] = ()  # packages that a user's lock lists only as dependencies
    indexes: Indexes = field(default=Indexes(), repr=False)  # those of its project's files
    # Where its folders take their own dependencies from. Each is used only if something needs it.
    indirect_sources: tuple[Source, ...] = field(default=(), repr=False)
    uv_settings: str = field(default="{}", repr=False)  # the project's own, as JSON
    # A message and a fix for each of the project's locks that is behind its pyproject.toml.
    behind: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    bounds: tuple[Bound, ...] = field(default=(), repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)  # on how its dependency files were read
    files: tuple[str, ...] = field(default=(), repr=False)  # those files, as the row names them
    conda: tuple[str, ...] = ()
    cuda_from: str | None = None
    build_env: tuple[tuple[str, str], ...] = ()
    secrets: tuple[str, ...] = ()
    run: tuple[str, ...] = ()
    entrypoint: tuple[str, ...] = ()
    expose: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    healthcheck: tuple[str, ...] = ()
    skips_start_test: bool = False

    @property
    def own_indexes(self) -> Indexes:
        """The row's `index`, and then its project's."""
        first = (self.index,) if self.index else ()
        return replace(self.indexes, searched=(*first, *self.indexes.searched))

    @property
    def all_sources(self) -> tuple[Source, ...]:
        return (*self.sources, *self.indirect_sources)

    def demanded(self, key: str) -> list[Bound]:
        return [bound for bound in self.bounds if bound.key == key]

    @property
    def floats(self) -> bool:
        return self.version == "latest" or self.version.endswith("*")
