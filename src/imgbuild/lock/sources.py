"""The packages that come from no index, or that must be compiled: pinning, fetching and reading."""

import re
import tarfile
import tomllib
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from imgbuild import catalogue
from imgbuild.choose.finder import Finder
from imgbuild.choose.measure import measure_wheel
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.fetch import git, pypi, store
from imgbuild.fetch.download import Remote
from imgbuild.fetch.indexes import Search
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.lock.lockfile import UNKNOWN_VERSION, Pin, SourcePin, list_nvcc_users
from imgbuild.model import Artifact, Index, Requirements, Source
from imgbuild.scan.readers import undamaged
from imgbuild.spec.project.pyproject import Project
from imgbuild.support import cache, files, secrets
from imgbuild.support.text import without_credentials

_BUILD_FILES = ("pyproject.toml", "setup.py", "CMakeLists.txt")
_NOT_SOURCE = re.compile(
    r"(^|/)(\.[^/]+|build|dist|images/[^/]+/(files|fetched)|site-packages|[^/]+\.egg-info)/"
)


@dataclass(frozen=True)
class Contents:
    has_cuda: bool
    texts: dict[str, str]  # its build files

    @property
    def uses_framework(self) -> bool:
        return bool(
            re.search(r"(import|from) +(torch|tensorflow)\b", self.texts.get("setup.py", ""))
        )

    @property
    def stated_tools(self) -> list[str]:
        """What pyproject.toml lists for its build."""
        with suppress(ValueError, KeyError, TypeError):
            return list(tomllib.loads(self.texts["pyproject.toml"])["build-system"]["requires"])
        return []

    @property
    def build_requirements(self) -> list[str]:
        """The stated tools, and those that builds often need without saying so."""
        stated = self.stated_tools
        stated += ["setuptools", "wheel", "packaging"]
        if self.has_cuda:
            stated += ["ninja", "psutil"]
        return [*stated, "cmake", "ninja"] if "CMakeLists.txt" in self.texts else stated


def read_contents(path: Path, subdirectory: str | None) -> Contents:
    def found(names: Sequence[str], top: str, read: Any) -> Contents:
        home = "".join(f"{part}/" for part in (top, subdirectory) if part)
        inside = [name.removeprefix(home) for name in names if name.startswith(home)]
        texts = {n: read(home + n).decode(errors="replace") for n in _BUILD_FILES if n in inside}
        return Contents(any(n.endswith(".cu") and not _NOT_SOURCE.search(n) for n in inside), texts)

    if path.is_dir():
        paths = (each for name in ("*.cu", *_BUILD_FILES) for each in path.rglob(name))
        names = [each.relative_to(path).as_posix() for each in paths if each.is_file()]
        return found(names, "", lambda name: (path / name).read_bytes())
    with undamaged(path.name):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                return found(zipped.namelist(), zipped.namelist()[0].split("/")[0], zipped.read)
        with tarfile.open(path) as tar:
            names = [member.name for member in tar if member.isfile()]
            return found(names, names[0].split("/")[0], lambda n: tar.extractfile(n).read())  # type: ignore[union-attr]


def make_requirement(source: Source, kept: Sequence[SourcePin]) -> str:
    """Return the requirement to give to uv.

    A git branch stays at the commit that it was locked at.
    """
    address = Path(source.address).as_uri() if source.kind == "path" else source.address
    for pin in kept:
        if pin.commit and pin.place == source.place:
            address = f"git+{git.split(address)[0]}@{pin.commit}"
    if source.subdirectory:
        address += f"#subdirectory={source.subdirectory}"
    extras = f"[{','.join(source.extras)}]" if source.extras else ""
    text = f"{source.name}{extras} @ {address}" if source.name else address + extras
    return f"{text} ; {source.marker}" if source.marker else text


def pin_source(known: Sequence[Source], entry: dict[str, Any], scratch: Path) -> SourcePin:
    """Make a pin from a package of the pylock.toml that uv wrote in `scratch`."""
    found = entry.get("vcs") or entry.get("archive") or entry["directory"]
    pin: dict[str, Any] = {"name": entry["name"], "version": entry.get("version", UNKNOWN_VERSION)}
    pin |= {"subdirectory": found.get("subdirectory"), "commit": found.get("commit-id")}
    if "url" not in found:
        path = (scratch / found["path"]).resolve()
        own = (s.place for s in known if s.kind == "path" and Path(s.address) == path)
        if not (place := next(own, None)):
            message = f"a package depends on {entry['name']} by a path on this machine"
            raise CellFailed("python-dependency", message, "Name that path under `packages` too.")
        is_file = {"file": path.name, "sha256": files.sha256(path)} if path.is_file() else {}
        return SourcePin(kind="path", place=place, **pin, **is_file)
    url = found["url"]
    shown = url if "ssh" in urlsplit(url).scheme else secrets.public(url)
    if "vcs" in entry:
        own = (
            s.place
            for s in known
            if s.kind == "git" and s.name in (None, entry["name"])
            if _parse_repository(s.address) == _parse_repository(url)
            if s.subdirectory == (pin["subdirectory"] or "")
        )
        return SourcePin(kind="git", place=next(own, f"git+{shown}"), **pin)
    file = re.sub(r"[^\w.+!-]|^\W", "_", unquote(urlsplit(url).path.rpartition("/")[2]))
    own = (s.place for s in known if unquote(s.place) == unquote(shown))
    return SourcePin(
        kind="url", place=next(own, shown), file=file, sha256=found["hashes"]["sha256"], **pin
    )


def _parse_repository(address: str) -> str:
    return without_credentials(git.split(address)[0]).removesuffix(".git")


def fetch(wanted: Requirements, pin: SourcePin, finder: Finder) -> Path:
    """Return the package's file or folder on this machine, fetching it if need be."""
    place = str(pin.place)
    address = next((s.address for s in wanted.packages.all_sources if s.place == place), place)
    if pin.kind == "path":
        return (wanted.project.folder / place).resolve()
    if pin.kind == "git":
        return git.checkout(git.split(address)[0], str(pin.commit))
    remote = Remote(
        source="pypi",
        name=pin.name,
        version=pin.version,
        file=str(pin.file),
        url=address,
        sha256=pin.sha256,
        unverified_hosts=Search(wanted.indexes).access.unverified_hosts,
    )
    if pin.kind == "index" and not store.find(str(pin.sha256), cache.until_exit()):
        if not (listed := pypi.sdist(pin.name, pin.version, finder.indexes(pin.name))):
            fix = "Check the index. If it was withdrawn, run `imgbuild matrix lock --upgrade`."
            raise Unavailable(f"the index no longer has {pin.file}", fix)
        remote = replace(remote, url=listed.url)
    return store.fetch(remote, cache.until_exit())


def pin_for_compiling(
    wanted: Requirements, pin: Pin, python: str, finder: Finder
) -> SourcePin | None:
    """Pin an index's sdist if its build needs nvcc or the framework. uv builds any other."""
    asked = pin.name in wanted.packages.from_source
    if not asked and finder.locked(pin.name, pin.version, pin.sha256, python).file.endswith(".whl"):
        return None
    if not (remote := pypi.sdist(pin.name, pin.version, finder.indexes(pin.name))):
        fix = "Name its git repository under `packages`, or take it out of `from_source`."
        raise CellFailed("python-dependency", f"{pin.name} {pin.version} has no sdist", fix)
    path = store.fetch(remote, cache.until_exit())
    found = read_contents(path, None)
    if not (asked or found.has_cuda or found.uses_framework or list_nvcc_users([pin])):
        return None
    return SourcePin(
        name=pin.name, version=pin.version, kind="index", file=path.name, sha256=path.parent.name
    )


def list_build_tools(name: str, version: str, indexes: Sequence[Index]) -> list[str]:
    """Return the requirements for building an index's sdist."""
    remote = pypi.sdist(name, version, indexes)
    path = store.fetch(remote, cache.until_exit()) if remote else None
    return (read_contents(path, None).stated_tools if path else []) or ["setuptools"]


def check_git_settings(
    wanted: Requirements, pin: SourcePin, finder: Finder, names: Collection[str]
) -> None:
    """Refuse a git package that names its own sources for dependencies, which uv would follow.

    `names` were resolved from the row's indexes, with nothing to say that this is right.
    """
    file = fetch(wanted, pin, finder) / (pin.subdirectory or "") / "pyproject.toml"
    if file.is_file():
        project = Project(file)
        for name in sorted({*project.names_with_sources()} & {*names} - {*OWN_PACKAGES}):
            if project.source_of(name, ())[0]:
                raise CellFailed(
                    "python-dependency",
                    f"{pin.name} takes {name} from a source of its own, and not from your indexes",
                    f"Run `uv lock` and name uv.lock under `requirements`, or add {name} to your "
                    "dependencies with its source.",
                )


def read(wanted: Requirements, pin: SourcePin, finder: Finder) -> SourcePin:
    if pin.is_wheel:
        return pin
    has_cuda = read_contents(fetch(wanted, pin, finder), pin.subdirectory).has_cuda
    return pin.model_copy(update={"has_cuda": has_cuda})


def list_artifacts(
    wanted: Requirements, pins: Sequence[SourcePin], finder: Finder
) -> Iterator[Artifact]:
    for pin in pins:
        if pin.is_wheel:
            known = catalogue.remembered(pin.name, str(pin.sha256))
            yield known or measure_wheel(fetch(wanted, pin, finder), finder.platform)
        else:
            yield Artifact(
                source="pypi", name=pin.name, version=pin.version, has_cuda_source=pin.has_cuda
            )
