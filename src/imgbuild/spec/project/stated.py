"""What a row and its dependency files ask for, gathered in one place."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from imgbuild.errors import BadInput
from imgbuild.frameworks.base import Framework
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.model import (
    AMD64,
    HOST_DEFAULT,
    Bound,
    Index,
    Packages,
    Platform,
    ProjectSettings,
    Source,
)
from imgbuild.scan.metadata import linux
from imgbuild.spec.project import indexes, places
from imgbuild.spec.project.indexes import Declared, IndexList
from imgbuild.support import secrets
from imgbuild.support.text import clean

_NPM = re.compile(r"((?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)(?:@([\w .^~<>=|*+-]+))?", re.ASCII)
_LOCATED = re.compile(
    r"(?:(?P<name>[\w.-]+)\s*(?:\[(?P<before>[^]]*)\])?\s*@\s*(?=[./]|[\w+]+:))?"
    r"(?P<place>.+?)(?:\[(?P<after>[^]]*)\])?(?:\s*;\s+(?P<marker>.*)|\s+;(?P<close>.*))?"
)
_IS_PLACE = re.compile(
    r"[./~]|[\w+]+://|file:|[^@;=<>]*([/\\]|\.(whl|zip|tar\.gz|tgz)(\[|$))|[^;]*@"
)
TORCH_INDEX = re.compile(
    r"(?:/whl|pytorch-wheels)/(cu[0-9]+|cpu|rocm[0-9.]+|xpu)(/|/torch_stable\.html)?$"
)
_ROW = "`packages`"
PYTHONS = [f"3.{minor}" for minor in range(8, 15)]


@dataclass
class Stated:
    folder: Path  # the one that holds the matrix
    framework: Framework | None  # None while `init` is still finding it
    platform: Platform = AMD64  # which markers are judged for
    has_own_build: bool = False  # the row has `index` or `wheel`, so a +cu118 means that one
    is_for_cpu: bool = False
    origin: str = _ROW  # the file and line that is being read
    wanted: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    hashes: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    from_source: list[str] = field(default_factory=list)
    only_wheels: list[str] = field(default_factory=list)
    direct: set[str] = field(default_factory=set)
    transitive: set[str] = field(default_factory=set)
    indirect_sources: list[Source] = field(default_factory=list)
    indexes: IndexList = field(default_factory=IndexList)
    uv_settings: dict[str, Any] = field(default_factory=dict)
    projects: set[Path] = field(default_factory=set)  # each pyproject.toml whose settings are read
    locked_projects: set[Path] = field(default_factory=set)  # and each that a lockfile covers
    stale_lock: tuple[str, str] | None = None
    env: dict[str, str] = field(default_factory=dict)
    conda: list[str] = field(default_factory=list)
    bounds: list[Bound] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    prereleases: bool = False
    needs_torch_index: bool = False

    def packages(self) -> Packages:
        return Packages(
            named=tuple(sorted(set(self.wanted))),
            sources=tuple(dict.fromkeys(self.sources)),
            indirect_sources=tuple(self.indirect_sources),
            conda=tuple(sorted(set(self.conda))),
            constraints=tuple(sorted(set(self.constraints))),
            overrides=tuple(sorted(set(self.overrides))),
            hashes=tuple(sorted(set(self.hashes))),
            transitive=tuple(sorted(self.transitive - self.direct)),
            only_wheels=tuple(sorted(set(self.only_wheels))),
            prereleases=self.prereleases,
            needs_torch_index=self.needs_torch_index,
        )

    def settings(self, files: list[str]) -> ProjectSettings:
        return ProjectSettings(
            folder=self.folder,
            files=tuple(files),
            indexes=self.indexes.finish(),
            uv_settings=json.dumps(self.uv_settings, sort_keys=True, default=str),
            bounds=tuple(dict.fromkeys(self.bounds)),
            notes=tuple(dict.fromkeys(self.notes)),
            stale_lock=self.stale_lock,
            origins=tuple(self.origins.items()),
        )

    def note(self, text: str) -> None:
        self.notes.append(f"{self.origin}: {text}")

    def bound(self, key: str, specifier: str) -> None:
        if specifier:
            self.bounds.append(Bound(key, specifier, self.origin, self.origin != _ROW))

    def is_framework(self, name: str) -> bool:
        framework = self.framework
        if not framework or not framework.wheel_names or framework.runtime_differs:
            return False
        return name in (framework.known_as, f"{framework.known_as}-gpu")

    def add(
        self,
        text: str,
        beside: Path,
        *,
        constrains: bool = False,
        direct: bool = True,
        hashes: tuple[str, ...] = (),
    ) -> None:
        """Add a requirement, or a package by its path or address."""
        if _IS_PLACE.match(text):
            with _reading_address(text):
                return self._add_source(text, beside, direct)
        wanted = parse(text)
        name, applies = canonicalize_name(wanted.name), self._applies(wanted.marker)
        if not self.has_own_build and name in OWN_PACKAGES and (plain := _strip_build(wanted)):
            if any(applies):
                self.torch_build(str(wanted.specifier).rpartition("+")[2])
            is_for_gpus = "+cu" in text and not self.is_for_cpu
            # Those hashes are of the files on PyTorch's index, though another has the same CUDA.
            self.needs_torch_index |= bool(hashes) and is_for_gpus and any(applies)
            wanted, hashes = plain, hashes if is_for_gpus else ()
        if all(applies) and self.is_framework(name):
            self.bound("framework", re.sub(r"\+[\w.]+", "", str(wanted.specifier)))
        (self.constraints if constrains else self.wanted).append(str(wanted))
        if wanted.specifier and self.origin != _ROW:
            self.origins[name] = self.origin
        if not constrains:
            (self.direct if direct else self.transitive).add(name)
        if hashes:
            self.hashes.append((str(wanted), hashes))
        return None

    def torch_build(self, tag: str) -> None:
        """Take the name of a build on PyTorch's index, such as cu126, as the row's CUDA."""
        cuda = re.fullmatch("cu([0-9]+)([0-9])", tag)
        if self.framework and tag.startswith(("rocm", "xpu")):
            maker = "AMD" if tag.startswith("rocm") else "Intel"
            raise BadInput(
                f"PyTorch's {tag} build is for {maker}'s GPUs, which imgbuild does not support",
                "Name a file, extra or group that has a CUDA or a CPU build. For that image, use "
                "your `dockerfile` with no `framework`, and `archs: [none]`.",
            )
        if not self.framework or self.framework.name != "torch":
            self.note(f"PyTorch's {tag} build is ignored, since the row is not torch's")
        elif cuda:
            self.bound("cuda", f"{cuda[1]}.{cuda[2]}")
        elif not self.is_for_cpu:
            self.note(f"PyTorch's {tag} build is ignored: the image has a CUDA one")

    def locate(self, declared: Declared, beside: Path) -> Index:
        url = secrets.expand(declared.url)
        index = indexes.locate(url, beside, self.folder, name=declared.name, flat=declared.flat)
        return replace(index, uv_settings=declared.uv_settings)

    def add_index(self, declared: Declared, beside: Path) -> None:
        """Add an index.

        PyTorch's index only chooses the framework's build: its other packages are old.
        """
        url, build = declared.url, TORCH_INDEX.search(declared.url)
        is_torch = self.framework and self.framework.name == "torch" and not self.has_own_build
        if build and declared.role == "explicit":
            return
        if build and (is_torch or build[1] == "cpu"):
            self.torch_build(build[1])
        elif re.search(r"(torch_stable|jax_(cuda\w*_)?releases)\.html$", url):
            self.note("that page of builds is ignored, since the row's `cuda` chooses one")
        elif build:
            for name in OWN_PACKAGES[:3]:
                page = Declared(f"{url.rstrip('/')}/{name}/", flat=True)
                self.indexes.add(self.locate(page, beside), "extra")
        else:
            self.indexes.add(self.locate(declared, beside), declared.role)

    def bind_locked(self, pin: str, url: str, beside: Path) -> None:
        """Take a package of a project's lockfile from the index that the lockfile names for it."""
        wanted = parse(pin)
        if TORCH_INDEX.search(url) or not any(self._applies(wanted.marker)):
            return
        name = canonicalize_name(wanted.name)
        is_flat = "://" not in url and url != indexes.PYPI and not (beside / url / name).is_dir()
        index = self.locate(Declared(url, flat=is_flat), beside)
        if index == HOST_DEFAULT:
            self.indexes.add(index, "default")
        else:
            self.indexes.bind(name, self.indexes.declared_as(index.url) or index)

    def keep_locked_versions(self, pins: list[str]) -> None:
        """Make each override allow the locked version.

        The override has already had its effect on the lockfile.
        """
        locked = {name_of(pin) for pin in pins}
        overridden = locked & {name_of(text) for text in self.overrides}
        self.overrides = [text for text in self.overrides if name_of(text) not in locked]
        self.overrides += (pin for pin in pins if name_of(pin) in overridden)

    def _applies(self, marker: Marker | None) -> list[bool]:
        """Say whether a marker holds in the image, for each Python that the image may have."""
        every = ({**linux(self.platform, python), "extra": ""} for python in PYTHONS)
        return [not marker or marker.evaluate(each) for each in every]

    def _add_source(self, text: str, beside: Path, direct: bool) -> None:
        parts = _LOCATED.fullmatch(text)
        assert parts, "any line matches"
        place, _, fragment = parts["place"].partition("#")
        options = {key: values[0] for key, values in parse_qs(fragment).items()}
        egg, _, egg_extras = options.get("egg", "").rstrip("]").partition("[")
        marker = parse(f"x;{m}").marker if (m := parts["marker"] or parts["close"]) else None
        if not any(self._applies(marker)):
            return
        source = places.locate(place, beside, self.folder)
        name = parts["name"] or egg.partition("=")[0] or source.name
        if name and self.is_framework(canonicalize_name(name)):
            fix = "Take it out, and give the row's `version` and `cuda`, or your own `wheel`."
            raise BadInput(
                f"{name} is the row's framework, so it cannot come from a path or URL", fix
            )
        extras = re.findall(r"[\w.-]+", parts["before"] or parts["after"] or egg_extras)
        subdirectory = options.get("subdirectory", "").strip("/")
        if not re.fullmatch(r"[\w./-]*", subdirectory) or ".." in subdirectory.split("/"):
            raise BadInput(f"'{subdirectory}' is not a folder inside the package", "Correct it.")
        name = name and canonicalize_name(parse(name).name)
        source = replace(source, name=name, extras=tuple(sorted(extras)), marker=str(marker or ""))
        self.sources.append(replace(source, subdirectory=subdirectory))
        if name:
            (self.direct if direct else self.transitive).add(name)
        if digest := options.get("sha256"):
            self.hashes.append((name or "", (digest.lower(),)))


@contextmanager
def _reading_address(text: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise BadInput(f"'{clean(text)}' is not a path or a URL", "Correct it.") from error


def parse(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        fix = 'Write one like pandas or "pandas>=2,<3"; in a [list], commas need the quotes.'
        raise BadInput(f"'{text}' is not a package requirement", fix) from None


def name_of(text: str) -> str:
    return canonicalize_name(parse(text).name)


def list_allowed_pythons(specifier: str) -> list[str]:
    return [python for python in PYTHONS if f"{python}.99" in SpecifierSet(specifier)]


def make_marker_environment(platform: Platform, python: str) -> dict[str, str]:
    """Return the values that markers see in an image, which has the newest patch of its Python."""
    return {**linux(platform, python), "python_full_version": f"{python}.99", "extra": ""}


def _strip_build(wanted: Requirement) -> Requirement | None:
    plain = re.sub(r"\+(cu[0-9]+|cpu|rocm|xpu)[\w.]*", "", str(wanted))
    return Requirement(plain) if plain != str(wanted) else None


def parse_npm_requirement(text: str) -> str:
    match = _NPM.fullmatch(text)
    if not match:
        raise BadInput(f"'{text}' is not an npm package", "Write one like express or express@4.")
    return f"{match[1]}@{match[2] or '*'}"
