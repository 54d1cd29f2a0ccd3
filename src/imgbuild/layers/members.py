"""Where each file of a wheel goes in an image. `installer` decides, and nothing is unpacked."""

import base64
import configparser
import hashlib
import io
import os
import posixpath
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, InvalidRecordEntry, RecordEntry, parse_record_file
from installer.scripts import Script
from installer.sources import WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang

from imgbuild.errors import CellFailed
from imgbuild.render.layout import PREFIX, WHEELS, Place
from imgbuild.scan.readers import BROKEN

_INVALID = (
    *BROKEN,
    configparser.Error,
    InstallerError,
    InvalidRecordEntry,
    ValueError,
    KeyError,
    AssertionError,
)
_PYTHON = f"{PREFIX}/bin/python"
warnings.filterwarnings("ignore", "Skip installing .*__pycache__", RuntimeWarning)


class Member(NamedTuple):
    path: str  # in the image
    content: zipfile.ZipInfo | bytes
    is_executable: bool = False

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.file_size

    @property
    def crc(self) -> int:
        return zlib.crc32(self.content) if isinstance(self.content, bytes) else self.content.CRC


def refuse_wheel(wheel: Path, problem: object) -> CellFailed:
    fix = "Pin another release, or build the wheel again."
    return CellFailed("build-failed", f"{wheel.name} cannot be installed: {problem}", fix)


def list_members(wheel: Path, place: Place) -> list[Member]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            source = _Wheel(archive)
            destination = _Listing(archive, source, place)
            installer.install(source, destination, {})
    except _INVALID as error:
        raise refuse_wheel(wheel, error.args[-1] if error.args else repr(error)) from error
    return sorted(destination.members.values(), key=lambda member: member.path)


class _Wheel(WheelFile):
    """A wheel as pip reads it, which is less strictly than `installer` does."""

    @cached_property
    def data_dir(self) -> str:
        """Its name need not be spelt as the wheel's is. `installer` asks once for each file."""
        tops = {name.partition("/")[0] for name in self._zipfile.namelist() if "/" in name}
        own = (top for top in sorted(tops) if re.fullmatch(r"[^-]+-[^-]+\.data", top))
        return next(own, super().data_dir)

    def read_dist_info(self, filename: str) -> str:
        text = super().read_dist_info(filename)
        if filename == "entry_points.txt":
            return _list_scripts(text)
        if filename == "RECORD":  # some tools write `sha256:` before a hash
            lines = filter(str.strip, text.splitlines())
            return "".join(
                re.sub(r",sha256:[^,]*,(?=[0-9]*$)", ",,", line) + "\n" for line in lines
            )
        return text


def _list_scripts(entry_points: str) -> str:
    """Return the lines of an entry_points.txt that name a script, each name once."""
    sections: dict[str, dict[str, str]] = {"[console_scripts]": {}, "[gui_scripts]": {}}
    section = None
    for line in map(str.strip, entry_points.splitlines()):
        if line.startswith("["):
            section = sections.get(line)
        elif section is not None and "=" in line and not line.startswith(("#", ";")):
            section[line.partition("=")[0].strip()] = line
    return "\n".join(line for name, lines in sections.items() for line in (name, *lines.values()))


class _Listing(WheelDestination):
    def __init__(self, archive: zipfile.ZipFile, source: WheelFile, place: Place) -> None:
        self.archive, self.place = archive, place
        self.members: dict[str, Member] = {}
        rows = parse_record_file(filter(None, source.read_dist_info("RECORD").splitlines()))
        self.hashes = {path: digest for path, digest, _ in rows if "=" in digest}
        root, name = place.root or PREFIX, source.distribution.replace("_", "-").lower()
        include = "include" if place.root else f"include/python{place.python}"
        self.folders = {"purelib": place.site, "platlib": place.site, "data": root}
        self.folders |= {"scripts": f"{root}/bin", "headers": f"{root}/{include}/{name}"}

    def _add(self, scheme: Scheme, path: str, member: Member) -> None:
        parts = path.split("/")
        if (
            not parts[0]
            or ".." in parts
            or "\\" in path
            or any(p.startswith(".wh.") for p in parts)
        ):
            raise ValueError(f"its member {path!r} would leave its folder, or hide a file")
        whole = posixpath.normpath(f"{self.folders[scheme]}/{path}")
        inside = whole.removeprefix(f"{self.place.site}/")
        if self.place.shares_nvidia and inside.startswith("nvidia/"):
            whole = f"{WHEELS}/{inside}"
        if not (self.place.left_out and re.match(self.place.left_out, inside)):
            self.members[whole] = member._replace(path=whole)

    def _write(self, scheme: Scheme, path: str, data: bytes) -> RecordEntry:
        self._add(scheme, path, Member("", data, True))
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
        return RecordEntry(path, Hash("sha256", digest.decode()), len(data))

    def write_script(
        self, name: str, module: str, attr: str, section: Literal["console", "gui"]
    ) -> RecordEntry:
        script = Script(name, module, attr, section).generate(_PYTHON, "posix")
        return self._write(Scheme("scripts"), *script)

    def write_file(
        self, scheme: Scheme, path: str | os.PathLike[str], stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        path, info = os.fspath(path), self.archive.getinfo(stream.name)
        if scheme == "scripts" and stream.read(8) == b"#!python":
            with fix_shebang(io.BytesIO(self.archive.read(info)), _PYTHON) as fixed:
                return self._write(scheme, path, fixed.read())
        # Some tools set the bits for running a file, and not the bit that says it is a file.
        is_executable = scheme == "scripts" or bool(info.external_attr >> 16 & 0o111)
        self._add(scheme, path, Member("", info, is_executable))
        stated = self.hashes.get(info.filename)
        return RecordEntry(path, Hash.parse(stated) if stated else None, info.file_size)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        def prefix(of: Scheme) -> str | None:
            relative = posixpath.relpath(self.folders[of], self.place.site)
            return None if relative == "." else f"{relative}/"

        with construct_record_file(records, prefix) as record:
            self._add(scheme, record_file_path, Member("", record.read()))
