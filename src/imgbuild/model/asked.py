"""What a matrix asks for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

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
    index: str | None = field(default=None, repr=False)  # may hold a password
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
    places: tuple[str, ...] = field(default=(), repr=False)  # more indexes; flat+ pages of links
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

    @property
    def own_places(self) -> tuple[str, ...]:
        """Where it looks for packages before the host's indexes. They may hold passwords."""
        return (*filter(None, [self.index]), *self.places)

    def demanded(self, key: str) -> list[Bound]:
        return [bound for bound in self.bounds if bound.key == key]

    @property
    def floats(self) -> bool:
        return self.version == "latest" or self.version.endswith("*")
