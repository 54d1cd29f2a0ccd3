"""Running uv's resolver for an image, on any host."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from shutil import rmtree
from urllib.parse import urlsplit

import uv

from imgbuild.errors import CellFailed, Halt, Unavailable
from imgbuild.fetch import pypi
from imgbuild.fetch.download import INDEX_FIX, LOGIN_FIX
from imgbuild.fetch.git import GIT_FIX
from imgbuild.fetch.indexes import Search
from imgbuild.lock import host_code, refusals, sources, uv_config
from imgbuild.model import Index, Requirements, Targets
from imgbuild.reference.pythons import find_manylinux
from imgbuild.support import cache, cancel, files, verbose
from imgbuild.support.text import clean

# What the builds of a row's folders read when asked for their dependencies, once in each run.
_files_read: dict[tuple[object, ...], set[Path]] = {}
_INDEX_TROUBLE = re.compile(
    r"Failed to (fetch|download)(?! and build)|error sending request|could not be queried"
    r"|lack of valid authentication|HTTP status|Network connectivity|Hash mismatch"
    r"|Failed to read `--find-links` URL|returned a 40[13] "
)


@dataclass
class Resolved:
    version: str
    hashes: list[str] = field(default_factory=list)
    parents: list[str] = field(default_factory=list)
    address: str = ""
    index: str = ""  # or the page of links that it is from, without credentials

    def is_from(self, index: Index) -> bool:
        ours, theirs = urlsplit(self.index), urlsplit(index.url)
        return ours.hostname == theirs.hostname and ours.path.startswith(theirs.path.rstrip("/"))


@contextmanager
def resolving(
    wanted: Requirements,
    targets: Targets,
    python: str,
    cuda: str | None = None,
    pages: Sequence[Index] = (),
) -> Iterator["Uv"]:
    """Give a uv to resolve with.

    setuptools writes into a package's folder when asked for its dependencies, and those writes
    are undone afterwards.
    """
    paths = (
        Path(source.address) for source in wanted.packages.all_sources if source.kind == "path"
    )
    homes = [path for path in paths if path.is_dir()]

    def litter() -> set[Path]:
        patterns = ("*.egg-info", "*/*.egg-info", ".eggs")
        return {path for home in homes for pattern in patterns for path in home.glob(pattern)}

    with (
        files.in_users_folders if homes else nullcontext(),
        tempfile.TemporaryDirectory() as folder,
    ):
        before = litter()
        try:
            tool = Uv(wanted, targets, python, Path(folder), cuda or "12.4", pages)
            tool.ask_folders(homes)
            yield tool
        finally:
            for path in litter() - before:
                rmtree(path, ignore_errors=True)


class Uv:
    def __init__(
        self,
        wanted: Requirements,
        targets: Targets,
        python: str,
        folder: Path,
        cuda: str,
        pages: Sequence[Index],
    ) -> None:
        self.wanted, self.python, self.folder, self.pages = wanted, python, folder, pages
        self.targets, self.platform = targets, targets.platform
        self._old_tools: dict[str, list[str]] = {}  # for each sdist that today's tools cannot read
        self.search = Search(wanted.indexes)
        self.files_read: set[Path] = set()
        self.use_indexes()
        self.env = host_code.make_environment(wanted, targets, folder, cuda)
        if any(source.kind == "git" for source in wanted.packages.all_sources):
            self.env |= host_code.make_git_environment()
        # Metadata built against our stub is valid for one framework version, so each version
        # gets a private uv cache.
        version = "99" if wanted.floats else wanted.version
        self.env["UV_CACHE_DIR"] = str(
            cache.until_exit().entry("uv", f"{wanted.framework}-{version}")
        )
        self.options = []
        if stub := host_code.make_framework_stub(wanted.framework, folder, version):
            self.env |= {"IMGBUILD_STUB_VERSION": version, "IMGBUILD_STUB_CUDA": cuda}
            self.env["PYTHONPATH"] += f"{os.pathsep}{stub}"
            line = f"{wanted.framework} @ {stub.as_uri()}"
            self.options.append(f"--build-constraints={self.file('stub.in', [line])}")

    def use_indexes(
        self, *, with_host_default: bool = False, also_bound: Mapping[str, Index] | None = None
    ) -> None:
        self._order = [*self.pages, *self.search.order(with_host_default=with_host_default)]
        self.bound = {**(also_bound or {}), **self.search.bound()}
        self._write_config()

    def _write_config(self) -> None:
        settings = json.loads(self.wanted.project.uv_settings)
        if self._old_tools:
            key = "extra-build-dependencies"
            settings[key] = self._old_tools | settings.get(key, {})
        self.config = uv_config.write(self.folder, json.dumps(settings), self._order, self.bound)

    def allow_from_default_index(self, roots: Sequence[str], options: Sequence[str]) -> None:
        """Let what the row adds come from the host's default index.

        A project may replace the default index with one that lacks what the row adds.

        Then `roots` and their dependencies, and nothing else, may come from the host's default.
        """
        if self.wanted.project.indexes.default and roots:
            own = self.search.order()
            self.use_indexes(with_host_default=True)
            rest = [each for each in self.search.order(with_host_default=True) if each not in own]
            lacking = {
                name: index
                for name, found in self.pins(roots, (), *options).items()
                for index in rest
                if found.is_from(index) and not any(map(found.is_from, own))
            }
            self.use_indexes(also_bound=lacking)

    def row_options(
        self, constraints: Sequence[str], overrides: Sequence[str] = (), without: Sequence[str] = ()
    ) -> list[str]:
        packages = self.wanted.packages
        return [
            f"--constraints={self.file('caps.in', constraints)}",
            f"--excludes={self.file('without.in', [*without, *packages.without])}",
            f"--overrides={self.file('overrides.in', [*overrides, *packages.overrides])}",
            *(f"--no-binary={name}" for name in packages.from_source),
            *(f"--only-binary={name}" for name in packages.only_wheels),
            *(["--prerelease=allow"] if packages.prereleases else []),
        ]

    def ask_folders(self, folders: Sequence[Path]) -> None:
        """Refresh local packages' metadata, since uv misses edits to what a setup.py reads."""
        key = (self.env["UV_CACHE_DIR"], self.wanted.packages.build_env, *folders)
        if folders and key not in _files_read:
            listed = self.file("folders.in", [folder.as_uri() for folder in folders])
            self.compile("folders.txt", listed, "--no-deps", "--refresh")
            _files_read[key] = host_code.list_files_read(self.folder)
        self.files_read = _files_read.get(key, set())

    def sdist(self, folder: Path, name: str) -> Path:
        """Have a folder's own build tool make its sdist."""
        self.use_indexes(with_host_default=True)
        command = [uv.find_uv_bin(), "build", "--sdist", "--no-sources", "--quiet", "--color=never"]
        command += [f"--config-file={self.config}", f"--python={sys.executable}", *self.options]
        result = cancel.run([*command, "--out-dir=sdist", str(folder)], self.env, self.folder)
        if result.returncode:
            said = " ".join(clean(result.stderr).split())[-600:]
            if _INDEX_TROUBLE.search(said):
                raise Unavailable(f"the package index failed: {said}", INDEX_FIX)
            message = f"the version of {name} comes from git, and its sdist cannot be made"
            fix = "Correct that error. A shallow clone may lack the tag: fetch its history."
            raise CellFailed("build-failed", message, fix, (said,))
        return next((self.folder / "sdist").glob("*.tar.gz"))

    def file(self, name: str, lines: Sequence[str]) -> str:
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return name

    def pins(
        self, lines: Sequence[str], prefer: Sequence[str], *options: str
    ) -> dict[str, Resolved]:
        # uv keeps the pins that it finds in its output file, where it can.
        output, given = self.file("pins.txt", prefer), self.file("row.in", lines)
        options += ("--generate-hashes", "--annotation-style=line", "--emit-index-annotation")
        text = self.compile(output, given, *options)
        found = {}
        for entry in re.split(r"\n(?=\w)", text):
            if head := re.match(r"([\w.-]+)(?:==(\S+)| @ (\S+))", entry):
                via = re.search(r"# via (.*)", entry)
                index = re.search(r"# from (\S+)", entry)
                found[head[1]] = Resolved(
                    head[2] or "",
                    re.findall(r"--hash=sha256:(\w+)", entry),
                    [parent.strip() for parent in via[1].split(",")] if via else [],
                    head[3] or "",
                    index[1] if index else "",
                )
        return found

    def compile(self, output: str, *arguments: str) -> str:
        command = [uv.find_uv_bin(), "pip", "compile", "--no-header", "--no-sources"]
        command += [f"--config-file={self.config}"]
        command += [] if verbose.is_on() else ["--quiet"]
        command += ["--color=never", "--no-python-downloads", f"--python={sys.executable}"]
        # The newest patch of a Python is what a lockfile gets.
        python = self.python if self.python.count(".") == 2 else f"{self.python}.99"
        platform = f"{self.platform.machine}-manylinux_2_{find_manylinux(self.wanted.base)}"
        command += [f"--python-version={python}", f"--python-platform={platform}"]
        command += [*self.options, f"--output-file={output}", *arguments]
        result = cancel.run(command, self.env, self.folder)
        if result.returncode == 0:
            pins = (self.folder / output).read_text(encoding="utf-8")
            verbose.relay("uv", re.sub(r" \\\n +--hash=\S+", "", pins))
            return pins
        said = " ".join(re.sub("[×╰├│─▶]", "", clean(result.stderr)).split())  # noqa: RUF001
        if "No space left" in said:
            raise Halt("the disk that holds uv's cache is full", "Free some space and run again.")
        if "Git operation failed" in said:
            if "IMGBUILD_FOR_GIT" not in self.env:  # a package's own dependency is in git
                self.env |= host_code.make_git_environment()
                return self.compile(output, *arguments)
            raise Unavailable(f"a git repository cannot be read: {said[:600]}", GIT_FIX)
        if _INDEX_TROUBLE.search(said):
            fix = LOGIN_FIX if re.search(r"\b40[13] (Unauth|Forbid)", said) else INDEX_FIX
            raise Unavailable(f"the package index failed: {said[:600]}", fix)
        if (sdist := refusals.find_failed_sdist(said)) and self._use_tools_of_its_day(*sdist):
            return self.compile(output, *arguments)
        raise refusals.make_refusal(said, self.wanted, self.targets, self.python)

    def _use_tools_of_its_day(self, name: str, version: str) -> bool:
        """Have an sdist read with its build tools as of its release. False if that cannot help."""
        indexes = self.search.for_package(name)
        if name in self._old_tools or not (date := pypi.released(name, version, indexes)):
            return False
        self._old_tools[name] = []
        until = f"--exclude-newer={date + timedelta(days=1):%Y-%m-%d}"
        with suppress(CellFailed):
            listed = self.file("tools.in", sources.list_build_tools(name, version, indexes))
            pins = re.findall(
                r"^(\S+)==(\S+)", self.compile("tools.txt", listed, until, "--no-deps"), re.M
            )
            self._old_tools[name] = [f"{tool}<={release}" for tool, release in pins]
        self._write_config()
        return bool(self._old_tools[name])
