"""A cell: one image that a matrix asks for. A row with two platforms gives two, with one id."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Literal, NamedTuple

from imgbuild.model import placeholders
from imgbuild.model.platform import AMD64, Platform
from imgbuild.model.requirements import RELEASE, Requirements
from imgbuild.model.versions import stable_version_of

Compression = Literal["gzip", "zstd", "single-gzip"]

NO_RELEASE = "dev"
Script = str | tuple[str, ...]  # a line for a shell, or a command that is run with no shell
# The kinds of GPU work for which a framework loads a library late.
FEATURES = (
    *("matmul", "convolution", "rnn", "attention", "linalg", "fft", "sparse"),
    *("runtime-kernels", "collectives", "compile"),
)


class RowKind(Enum):
    """Where a cell's image comes from. spec/row.py decides this, and workflow/rows/ acts on it."""

    LOCKED = auto()  # imgbuild assembles the image from a lockfile
    DOCKERFILE = auto()  # the project's Dockerfile is built unchanged
    IMAGE = auto()  # the project's own pipeline has built the image


@dataclass(frozen=True, kw_only=True)
class Targets:
    """The hosts that an image must support."""

    platform: Platform = AMD64
    archs: tuple[str, ...] = ()
    arm_targets: tuple[str, ...] = ()  # GPUs that come only with an Arm CPU, as they were typed
    cards: tuple[str, ...] = ()  # the cards among them that have faults of their own
    datacenter_archs: tuple[str, ...] = ()  # those for which only data center cards were named
    driver: str | None = None
    allow_jit: bool = False
    cpu: bool = False  # no GPU at all, so the image has the framework's CPU build

    @property
    def makes_no_claim(self) -> bool:
        """Whether the row has `archs: [none]`, so that its image is not judged for any GPU."""
        return not (self.archs or self.cpu)


class Secret(NamedTuple):
    """An item of a row's `secrets`: a variable's name, `id=ID,env=NAME` or `id=ID,src=FILE`."""

    id: str
    variable: str | None
    file: str | None = None

    @staticmethod
    def parse(text: str) -> "Secret":
        if "=" not in text:
            return Secret(text, text)
        keys = dict(item.split("=", 1) for item in text.split(","))
        return Secret(keys["id"], keys.get("env"), keys.get("src"))

    @property
    def origin(self) -> str:
        return self.variable or str(self.file)


class Copy(NamedTuple):
    source: Path
    destination: str


@dataclass(frozen=True, kw_only=True)
class ImageConfig:
    """How an image is put together, started and tested. None of it changes the lockfile.

    Each field is filled from the matrix key of the same name, except those of the start test.
    """

    copy: tuple[Copy, ...] = ()
    run: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    compiler: bool | None = None
    devel: bool = False
    env: tuple[tuple[str, str], ...] = ()
    labels: tuple[tuple[str, str], ...] = ()
    user: str | None = None
    workdir: str | None = None
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    expose: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    healthcheck: tuple[str, ...] = ()
    tests: tuple[Script, ...] = ()
    gpu_tests: tuple[Script, ...] = ()
    features: tuple[tuple[str, bool], ...] = ()  # those that the row demands, or excuses
    ready: tuple[str, ...] = ()  # a command, or one http:// address
    start_test: bool = True
    start_args: tuple[str, ...] = ()
    start_env: tuple[tuple[str, str], ...] = ()
    start_period: int = 0  # in seconds, of the image's own HEALTHCHECK
    dockerfile: str | None = None  # its path from the matrix
    context: str | None = None  # the same for its context, if that is not the matrix's folder
    target: str | None = None
    build_args: tuple[tuple[str, str], ...] = ()
    require: tuple[str, ...] = ()
    tested_on: tuple[str, ...] = ()  # the architectures that the GPU gate waits for
    image: str | None = None
    cache_from: tuple[str, ...] = ()
    cache_to: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Cell:
    id: str
    targets: Targets
    requirements: Requirements
    config: ImageConfig
    kind: RowKind = RowKind.LOCKED
    name: str = ""  # the start of its id
    repository: str = "imgbuild"
    mirrors: tuple[str, ...] = ()  # more repositories, which get the same digests and tags
    tags: tuple[str, ...] = ()  # the project's own, as the row has them
    nightly_tags: tuple[str, ...] = ()  # those that only a run with no release moves
    platforms: tuple[Platform, ...] = (AMD64,)  # of all the cells with this id
    release: str | None = None
    commit: str | None = None  # of the project; known only where a tag or a release needs it
    values: tuple[tuple[str, str], ...] = ()  # of the placeholders that are stored with an image

    @property
    def platform(self) -> Platform:
        return self.targets.platform

    @property
    def has_lockfile(self) -> bool:
        return self.kind is RowKind.LOCKED

    @property
    def dockerfile_name(self) -> str:
        """What messages call the Dockerfile that makes this cell's image."""
        return self.config.dockerfile or "the image's Dockerfile"

    @property
    def is_part(self) -> bool:
        """Whether it is published in an index, beside the images for other platforms."""
        return len(self.platforms) > 1

    @property
    def key(self) -> str:
        """What tells it from every other cell, in its logs, its records and its tags."""
        return f"{self.id}-{self.platform.architecture}" if self.is_part else self.id

    @property
    def tag(self) -> str:
        return f"{self.repository}:{self.key}"

    @property
    def release_tags(self) -> list[str]:
        """The row's tags that hold {release}, as the row has them."""
        return [tag for tag in self.tags if RELEASE in tag]

    def own_tags(self, version: str) -> dict[str, str]:
        """Return the project's tags that this run may write, each as the row has it and as it
        reads.
        """
        return self.spelt_out((*self.tags, *(() if self.release else self.nightly_tags)), version)

    def spelt_out(self, tags: tuple[str, ...], version: str) -> dict[str, str]:
        """Return each of these tags whose placeholders all have values, with what it reads now."""
        values: dict[str, str | None] = {"id": self.id, "version": version, "release": self.release}
        if stable := stable_version_of(self.release):
            values |= {"major": str(stable.major), "minor": str(stable.minor)}
        # A version may hold + or ~, which a tag cannot.
        values |= {k: re.sub("[+~:!]", "-", v) if "version:" in k else v for k, v in self.values}
        whole = (t for t in tags if all(map(values.get, placeholders.list_names([t]))))
        return {tag: placeholders.fill(tag, values) for tag in whole}

    def fill(self, text: str) -> str:
        """Replace the placeholders in a label, a build argument or an image's name."""
        return placeholders.fill(text, dict(self.values) | {"release": self.release or NO_RELEASE})

    @property
    def texts_in_image(self) -> list[str]:
        """The row's values whose placeholders can change the image, and not only its tags."""
        config = self.config
        return [config.image or "", *(text for _, text in (*config.labels, *config.build_args))]

    @property
    def stored_names(self) -> list[str]:
        """The placeholders of this row whose values are stored with its image."""
        names = placeholders.list_names([*self.texts_in_image, *self.tags, *self.nightly_tags])
        return list(filter(placeholders.is_stored, names))
