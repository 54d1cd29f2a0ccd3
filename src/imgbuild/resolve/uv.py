"""Running uv's resolver for an image, on any host."""

import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from shutil import rmtree

import uv

from imgbuild import frameworks
from imgbuild.compat.tables import dotted
from imgbuild.errors import CellFailed, Halt, Unavailable
from imgbuild.model import Cell
from imgbuild.sources import settings
from imgbuild.sources.conda import GLIBC
from imgbuild.sources.download import INDEX_FIX
from imgbuild.sources.git import GIT_FIX
from imgbuild.support import cancel, files, verbose
from imgbuild.support.text import clean

_INDEX_TROUBLE = re.compile(
    r"Failed to (fetch|download)(?! and build)|error sending request|could not be queried"
    r"|lack of valid authentication|HTTP status|Network connectivity|Hash mismatch"
)


@dataclass
class Resolved:
    version: str
    hashes: list[str] = field(default_factory=list)
    parents: list[str] = field(default_factory=list)
    address: str = ""


@contextmanager
def resolving(
    cell: Cell, python: str, cuda: str | None = None, pages: Sequence[str] = ()
) -> Iterator["Uv"]:
    """Asked for its dependencies, setuptools writes into a package's folder. That is undone."""
    homes = [Path(source.address) for source in cell.sources if source.kind == "path"]

    def litter() -> set[Path]:
        patterns = ("*.egg-info", "*/*.egg-info", ".eggs")
        return {path for home in homes for pattern in patterns for path in home.glob(pattern)}

    before = litter()
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Uv(cell, python, Path(folder), cuda or "12.4", pages)
        finally:
            for path in litter() - before:
                rmtree(path, ignore_errors=True)


class Uv:
    def __init__(
        self, cell: Cell, python: str, folder: Path, cuda: str, pages: Sequence[str]
    ) -> None:
        self.cell, self.python, self.folder = cell, python, folder
        # Settings that would change the answer are not inherited: a lock is the same everywhere.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("UV_", "PIP_"))}
        self.env = inherited | settings.installer_env([*pages, *cell.own_places])
        self.env |= {"UV_HTTP_RETRIES": os.environ.get("UV_HTTP_RETRIES", "3")}
        self.env |= {"GIT_TERMINAL_PROMPT": "0", **dict(cell.build_env)}
        if certificates := settings.certificate_file():
            self.env["SSL_CERT_FILE"] = str(certificates)
        self.options = self._understudy(cuda)

    def _understudy(self, cuda: str) -> list[str]:
        """So that a setup.py can import the framework and ask nvcc its version."""
        framework = frameworks.ALL[self.cell.framework]
        version = "99" if self.cell.floats else self.cell.version
        # What a setup.py says with it depends on these, and is not for the user's own uv to reuse.
        self.env["UV_CACHE_DIR"] = str(files.cache_dir("uv") / f"{framework.name}-{version}")
        nvcc = self.folder / "cuda/bin/nvcc"
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {cuda}, V{cuda}.0'\n")
        nvcc.chmod(0o755)
        self.env |= {
            "CUDA_HOME": str(nvcc.parents[1]),
            "PATH": f"{nvcc.parent}{os.pathsep}{os.environ.get('PATH', '')}",
        }
        self.env["TORCH_CUDA_ARCH_LIST"] = ";".join(map(dotted, self.cell.archs))
        if framework.name not in ("torch", "tensorflow"):
            return []
        self.env |= {"IMGBUILD_UNDERSTUDY_VERSION": version, "IMGBUILD_UNDERSTUDY_CUDA": cuda}
        stem = f"{framework.name}-{version}"
        wheel = self.folder / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr(
                f"{framework.name}/__init__.py",
                Path(__file__).with_name("understudy.py.txt").read_bytes(),
            )
            archive.writestr(
                f"{stem}.dist-info/METADATA",
                f"Metadata-Version: 2.1\nName: {framework.name}\nVersion: {version}\n",
            )
            archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
            archive.writestr(f"{stem}.dist-info/RECORD", "")
        self.env["PYTHONPATH"] = str(wheel)
        line = f"{framework.name} @ {wheel.as_uri()}"
        return [f"--build-constraints={self.file('understudy.in', [line])}"]

    def file(self, name: str, lines: Sequence[str]) -> str:
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return name

    def pins(
        self, wanted: Sequence[str], prefer: Sequence[str], *options: str
    ) -> dict[str, Resolved]:
        # uv keeps the pins that it finds in its output file, where it can.
        output, given = self.file("pins.txt", prefer), self.file("row.in", wanted)
        text = self.compile(output, given, "--generate-hashes", "--annotation-style=line", *options)
        found = {}
        for entry in re.split(r"\n(?=\w)", text):
            if head := re.match(r"([\w.-]+)(?:==(\S+)| @ (\S+))", entry):
                via = re.search(r"# via (.*)", entry)
                found[head[1]] = Resolved(
                    head[2] or "",
                    re.findall(r"--hash=sha256:(\w+)", entry),
                    [parent.strip() for parent in via[1].split(",")] if via else [],
                    head[3] or "",
                )
        return found

    def compile(self, output: str, *arguments: str) -> str:
        command = [uv.find_uv_bin(), "pip", "compile", "--no-config", "--no-header"]
        command += [] if verbose.is_on() else ["--quiet"]
        command += ["--color=never", "--no-python-downloads", f"--python={sys.executable}"]
        # The newest patch of a Python is what a lock gets.
        command += [f"--python-version={self.python}{'.99' * (self.python.count('.') == 1)}"]
        command += [f"--python-platform=x86_64-manylinux_{GLIBC.replace('.', '_')}", "--no-sources"]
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
            raise Unavailable(f"a git repository cannot be read: {said[:600]}", GIT_FIX)
        if _INDEX_TROUBLE.search(said):
            raise Unavailable(f"the package index failed: {said[:600]}", INDEX_FIX)
        said = re.sub(r" hint: This usually indicates.*", "", said)
        lists = " or ".join(("`packages`", *self.cell.files))
        stale = " If uv.lock is older than pyproject.toml, run `uv lock`." * ("uv.lock" in lists)
        raise CellFailed(
            "python-dependency",
            f"the packages of {self.cell.id} cannot be resolved for Python {self.python}",
            f"Correct or loosen {lists}, or choose another `python` or `version`.{stale}",
            (said if len(said) < 900 else f"{said[:450]} ... {said[-450:]}",),  # the upshot is last
        )
