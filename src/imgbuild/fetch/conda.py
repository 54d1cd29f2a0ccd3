"""Finding and solving conda-forge packages."""

import asyncio
import re
import threading
from collections.abc import Coroutine, Sequence
from functools import cache
from typing import Any, TypeVar

import rattler
from rattler.exceptions import GatewayError, InvalidMatchSpecError, SolverError

from imgbuild.errors import CellFailed, Unavailable
from imgbuild.fetch import settings
from imgbuild.fetch.download import INDEX_FIX, Remote
from imgbuild.support import files

GLIBC = "2.28"  # the oldest that a base may have
_T = TypeVar("_T")
_one_at_a_time = threading.Lock()


def channel() -> rattler.Channel:
    return rattler.Channel(settings.conda_channel() or "conda-forge")


def url(file: str) -> str:
    """Return the address of `subdir/filename`."""
    return f"{channel().base_url.rstrip('/')}/{file}"


@cache
def gateway() -> rattler.Gateway:
    return rattler.Gateway(cache_dir=files.cache_dir("conda"))


def wait(work: Coroutine[Any, Any, _T]) -> _T:
    try:
        with _one_at_a_time:
            return asyncio.run(work)
    except GatewayError as error:
        raise Unavailable(f"cannot read conda-forge: {error}", INDEX_FIX) from error


def records(name: str, subdir: Any) -> list[rattler.RepoDataRecord]:
    found = wait(gateway().query([channel()], [subdir, "noarch"], [name], recursive=False))
    return [record for listed in found for record in listed]


def as_remote(record: rattler.RepoDataRecord) -> Remote:
    toolkits = (
        re.match(r"(?:cudatoolkit|cuda-version) \D*([0-9.]*[0-9])", d) for d in record.depends
    )
    cuda = min((match[1] for match in toolkits if match), key=len, default=None)
    file = f"{record.subdir}/{record.file_name}"
    return Remote(
        source="conda",
        name=record.name.normalized,
        version=str(record.version),
        file=file,
        url=url(file),
        sha256=record.sha256.hex() if record.sha256 else None,
        cuda=cuda,
        needs_python=any(each.split()[0] == "python" for each in record.depends),
    )


def releases(name: str, subdir: str) -> list[Remote]:
    """Return every build of a package, oldest first."""
    found = sorted(records(name, subdir), key=lambda r: (r.version, r.build_number))
    return list(map(as_remote, found))


def solve(
    specs: Sequence[str], subdir: Any, prefer: Sequence[str] = (), limits: Sequence[str] = ()
) -> list[Remote]:
    """Solve for an image, keeping the files in `prefer` where the specs allow."""
    names = {file.rpartition("/")[2].rsplit("-", 2)[0] for file in prefer}
    kept = [
        r for name in names for r in records(name, subdir) if f"{r.subdir}/{r.file_name}" in prefer
    ]
    system = {"__glibc": GLIBC, "__linux": "4.18", "__unix": "0"}
    if subdir.startswith("osx"):  # this machine's own Python, which compiles bytecode
        system = {"__osx": "13", "__unix": "0"}
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in system.items()
    ]
    try:
        solved = wait(
            rattler.solve(
                [channel()],
                [rattler.MatchSpec(spec, strict=False) for spec in specs],  # as conda reads them
                gateway=gateway(),
                platforms=[subdir, "noarch"],
                locked_packages=kept,
                constraints=limits,
                virtual_packages=virtual,
            )
        )
    except (SolverError, InvalidMatchSpecError) as error:
        raise CellFailed(
            "python-dependency",
            f"conda-forge cannot provide {', '.join(specs)}",
            "Correct or loosen `conda`, or choose another `python`.",
            tuple(str(error).splitlines()[:8]),
        ) from error
    return [as_remote(record) for record in solved]
