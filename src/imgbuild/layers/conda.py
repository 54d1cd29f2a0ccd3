"""conda's packages as a layer, and a Python for this machine to compile bytecode with."""

import asyncio
import hashlib
import json
import os
import shutil
import stat
import subprocess
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

import rattler
from rattler.exceptions import InstallerError

from imgbuild.errors import CellFailed, Unavailable
from imgbuild.fetch import conda, store
from imgbuild.fetch.download import Remote
from imgbuild.layers import bytecode
from imgbuild.layers.case_twins import Twin, find_case_twins
from imgbuild.layers.stream import make_folder_headers, make_header
from imgbuild.lock.conda_pins import make_python_spec
from imgbuild.lock.lockfile import Lock, Pin
from imgbuild.oci.layer import file_chunks, join_chunks
from imgbuild.render.layout import CondaLayer
from imgbuild.support import cache, cancel, files
from imgbuild.support.cache import Lease
from imgbuild.support.meters import inherit_reporting

_DIGEST = "imgbuild.sha256"  # in a kept Python, to tell whether it has been damaged
# What a Python that only compiles bytecode has no use for.
_NOT_FOR_COMPILING = (
    *("share", "include", "bin/*-ld", "lib/*.a", "lib/*tcl*", "lib/*tk*", "lib/*sqlite*"),
    *(f"lib/lib{name}*" for name in ("crypto", "ssl", "stdc++", "icu", "gomp", "ncurses")),
    *(f"lib/python3*/{name}" for name in ("test", "site-packages", "ensurepip", "idlelib")),
    *(f"lib/python3*/{name}" for name in ("config-*", "lib2to3", "pydoc_data", "tkinter")),
)


def _make_remote(pin: Pin) -> Remote:
    file, sha256 = str(pin.file), pin.sha256[0]
    return Remote(
        source="conda", name=pin.name, version="", file=file, url=conda.url(file), sha256=sha256
    )


def _read_record(package: Path, scratch: Path) -> rattler.RepoDataRecord:
    """Read a package's record from its file, since a lockfile names only the file."""
    (scratch / "index.json").write_text(
        rattler.IndexJson.from_package_archive(package).to_json(), "utf-8"
    )
    about = rattler.PackageRecord.from_index_json(scratch / "index.json")
    return rattler.RepoDataRecord(about, package.name, package.as_uri(), scratch.as_uri())


def _install(
    remotes: Sequence[Remote], folder: Path, prefix: str, subdir: Any, lease: Lease
) -> list[Path]:
    """Install into `folder`, with the paths inside the files set for `prefix`. No script is run.

    Returns the packages' files.
    """
    with ThreadPoolExecutor(4, initializer=inherit_reporting()) as pool:
        paths = list(pool.map(lambda remote: store.fetch(remote, lease), remotes))

    async def install(unpacked: Path) -> None:
        records = [_read_record(path, unpacked) for path in paths]
        await rattler.install(
            records,
            folder,
            cache_dir=unpacked,
            platform=rattler.Subdir(subdir),
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=prefix,
        )

    with lease.scratch() as unpacked:
        try:
            asyncio.run(install(unpacked))
        except InstallerError as error:
            fix = "Check the free space in imgbuild's cache, and run again."
            raise Unavailable(f"conda's packages could not be unpacked: {error}", fix) from error
    return paths


def install_host_python(lock: Lock, subdir: str, lease: Lease) -> Path | None:
    """Install the lockfile's release of Python for this machine.

    Return None if no such build runs here.
    """
    version, here = lock.versions()["python"], str(rattler.Subdir.current())
    home = lease.entry("pythons", hashlib.sha256(f"{version} {here}".encode()).hexdigest()[:16])
    if files.cached(home / _DIGEST, bytes.decode) != _hash_folder(home):
        cache.discard(home)
        own = [pin for pin in lock.conda if pin.layer == "python"]
        try:
            is_bare = subdir == here and len(own) < 40  # else the row's `conda` has added much
            remotes = (
                list(map(_make_remote, own))
                if is_bare
                else conda.solve([make_python_spec(version)], here)
            )
        except CellFailed:
            return None
        with lease.scratch() as scratch:
            _install(remotes, scratch / "python", str(home), here, lease)
            _remove(scratch / "python", _NOT_FOR_COMPILING)
            (scratch / "python" / _DIGEST).write_text(_hash_folder(scratch / "python"), "utf-8")
            lease.keep(scratch / "python", home)
    try:
        subprocess.run([home / "bin/python", "-ISBc", ""], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return None  # as on Alpine, which lacks the loader of conda's programs
    return home / "bin/python"


def _hash_folder(folder: Path) -> str:
    """Return a hash of the names, permissions and content of a folder's files."""
    seen = hashlib.sha256()
    for name, path in _list_paths(folder, "").items():
        if path.is_file() and path.name != _DIGEST:
            seen.update(f"{name} {path.stat().st_mode:o} {files.sha256(path)}".encode())
    return seen.hexdigest()


def stream_tar(
    layer: CondaLayer, subdir: str, python: Path | None, minor: str, lease: Lease
) -> Iterator[bytes]:
    with lease.scratch() as scratch:
        folder = scratch / "prefix"
        packages = _install(
            list(map(_make_remote, layer.pins)), folder, layer.prefix, subdir, lease
        )
        _tidy(folder, layer.left_out)
        paths = _list_paths(folder, layer.prefix)
        sources = ((n, p.read_bytes()) for n, p in paths.items() if _is_source(n, p))
        for name, data in bytecode.compile_sources(python, minor, sources) if python else ():
            path = paths[name] = folder / name.removeprefix(f"{layer.prefix}/")
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data)
        twins = find_case_twins(packages, scratch).items()
        kept = {f"{layer.prefix}/{p}": twin for p, twin in twins if os.path.lexists(folder / p)}
        yield from join_chunks(_stream_paths(_add_twins(paths, kept)))


def _add_twins(paths: dict[str, Path], twins: dict[str, Twin]) -> dict[str, Path | Twin]:
    """Put the twins in place of whatever the disk has made of them and of their folders."""
    covered = {str(each).lower() for name in twins for each in (name, *PurePosixPath(name).parents)}
    return {name: path for name, path in paths.items() if name.lower() not in covered} | twins


def _is_source(name: str, path: Path) -> bool:
    return bytecode.is_source(name) and not path.is_symlink() and path.is_file()


def _remove(folder: Path, patterns: Sequence[str]) -> None:
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _tidy(folder: Path, left_out: Sequence[str]) -> None:
    """Remove the mirror's URL and the date from conda's records. What scanners read is kept."""
    _remove(
        folder, (*left_out, "CACHEDIR.TAG", "conda-meta/history", "lib/python3*/**/__pycache__")
    )
    for record in folder.glob("conda-meta/*.json"):
        about = dict(zip(("name", "version", "build"), record.stem.rsplit("-", 2), strict=True))
        record.write_text(json.dumps(about) + "\n", encoding="utf-8")


def _list_paths(folder: Path, prefix: str) -> dict[str, Path]:
    every = (Path(home, name) for home, *lists in os.walk(folder) for l in lists for name in l)  # noqa: E741
    return {f"{prefix}/{path.relative_to(folder).as_posix()}": path for path in sorted(every)}


def _stream_paths(paths: dict[str, Path | Twin]) -> Iterator[bytes]:
    folders = set[str]()
    for name, path in sorted(paths.items()):
        cancel.checkpoint()
        if isinstance(path, Twin):
            yield make_folder_headers(name, folders)
            yield from _stream_twin(name, path)
            continue
        status = path.lstat()
        yield make_folder_headers(f"{name}/" if stat.S_ISDIR(status.st_mode) else name, folders)
        if stat.S_ISLNK(status.st_mode):
            yield _link(name, os.readlink(path))
        elif stat.S_ISREG(status.st_mode):
            yield from _stream_file(
                name, bool(status.st_mode & 0o100), status.st_size, file_chunks(path)
            )
    yield bytes(2 * tarfile.BLOCKSIZE)


def _stream_twin(name: str, twin: Twin) -> Iterable[bytes]:
    if twin.target:
        return [_link(name, twin.target)]
    return _stream_file(name, twin.is_executable, len(twin.content), [twin.content])


def _link(name: str, target: str) -> bytes:
    return make_header(name, tarfile.SYMTYPE, 0o777, target=target)


def _stream_file(
    name: str, is_executable: bool, size: int, chunks: Iterable[bytes]
) -> Iterator[bytes]:
    yield make_header(name, tarfile.REGTYPE, 0o755 if is_executable else 0o644, size)
    yield from chunks
    yield bytes(-size % tarfile.BLOCKSIZE)
