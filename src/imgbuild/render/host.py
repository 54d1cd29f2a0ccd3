"""What the host adds to a build without leaving a trace in it: installers, and its settings."""

import base64
import gzip
import json
import os
import re
import shlex
import ssl
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from imgbuild.errors import BadInput, Unavailable
from imgbuild.fetch import settings, torch_index
from imgbuild.fetch.download import INDEX_FIX, Remote, download
from imgbuild.fetch.indexes import Search
from imgbuild.model import AMD64, Component, Indexes, Platform
from imgbuild.render.archive import make_tar
from imgbuild.render.plan import VENDOR
from imgbuild.render.user_files import UserFile
from imgbuild.support import files, secrets
from imgbuild.support.text import keep_secret

SETTINGS_ARGUMENT = "FTP_PROXY"  # vendor/settings.sh says why
_MAX_ARGUMENT = 120_000  # Linux takes 128 KiB in one variable
_CERTIFICATE = re.compile("-----BEGIN CERTIFICATE-----(.+?)-----END CERTIFICATE-----", re.S)
_MEMBERS = {"uv": "uv", "micromamba": "bin/micromamba", "certificates": "ssl/cacert.pem"}


def _list_pinned_tools(platform: Platform) -> list[list[str]]:
    lines = (VENDOR / "tools.lock").read_text(encoding="utf-8").splitlines()
    return [line.split()[1:] for line in lines if line.startswith(f"{platform.machine} ")]


def list_components(platform: Platform) -> Iterator[Component]:
    """Yield the installers, which only a builder without mounts leaves in an image."""
    for role, file, sha256 in _list_pinned_tools(platform):
        if role == "uv":
            yield Component(kind="pypi", name=role, version=file.split("==")[1], sha256=sha256)
        else:
            name, version, _ = Path(file).name.rsplit("-", 2)
            yield Component(kind="conda", name=name, version=version, sha256=sha256)


def fetch_tools(platform: Platform, *, installers: bool) -> dict[str, UserFile]:
    """Return the pinned certificates, and uv and micromamba if asked for, by their places in a
    context.
    """

    def fetched(pinned: list[str]) -> tuple[str, UserFile]:
        role, file, sha256 = pinned
        path = files.cache_dir("tools") / sha256
        with FileLock(path.with_suffix(".lock")):
            if not (path.exists() and path.stat().st_size):
                _fetch(role, file, sha256, path)
        mode = stat.S_IFREG | (0o644 if role == "certificates" else 0o755)
        return f"vendor/tools/{Path(_MEMBERS[role]).name}", UserFile(path, mode)

    wanted = [
        each for each in _list_pinned_tools(platform) if installers or each[0] == "certificates"
    ]
    with ThreadPoolExecutor() as pool:
        return dict(pool.map(fetched, wanted))


def _fetch(role: str, file: str, sha256: str, destination: Path) -> None:
    from rattler.package_streaming import extract  # slow to import, and needed once

    from imgbuild.fetch import conda, pypi

    with tempfile.TemporaryDirectory(dir=destination.parent) as name:
        folder = Path(name)
        if role == "uv":
            remote = pypi.with_hash("uv", sha256)
            if not remote:
                raise Unavailable(f"the package index does not have {file}", INDEX_FIX)
            with zipfile.ZipFile(download(remote, folder)) as wheel:
                member = next(n for n in wheel.namelist() if n.endswith("/scripts/uv"))
                Path(wheel.extract(member, folder)).replace(destination)
        else:
            url = conda.url(file)
            remote = Remote(
                source="conda", name=role, version="", file=file, url=url, sha256=sha256
            )
            extract(download(remote, folder), folder / role)
            (folder / role / _MEMBERS[role]).replace(destination)


def _read_certificates(path: Path) -> set[str]:
    text = path.read_text(encoding="ascii", errors="replace")
    return {"".join(body.split()) for body in _CERTIFICATE.findall(text)}


def pack_settings(own: Indexes | None, *, for_torch: bool = False) -> str:
    """Return the value for SETTINGS_ARGUMENT, which can hold passwords.

    With no `own`, the value has no index.
    """
    access = Search(own).access
    env = settings.network_env(access)
    if own:
        env |= Search(own).installer_env() | settings.mirror_env()
        if for_torch or os.environ.get(torch_index.VARIABLE):
            env[torch_index.VARIABLE] = torch_index.home()
    script = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    sent = {value: name for value, name in secrets.known().items() if value in unquote(script)}
    entries = {"env": script.encode(), "secrets.json": json.dumps(sent).encode()}
    system = ssl.get_default_verify_paths().cafile if access.uses_system_certificates else None
    if bundle := settings.certificate_file() or (Path(system) if system else None):
        (public,) = fetch_tools(AMD64, installers=False).values()
        extra = _read_certificates(bundle) - _read_certificates(public.path)
        lines = ("\n".join(re.findall(".{1,64}", body)) for body in sorted(extra))
        blocks = (
            f"-----BEGIN CERTIFICATE-----\n{each}\n-----END CERTIFICATE-----\n" for each in lines
        )
        entries["extra.pem"] = "".join(blocks).encode()
    packed = base64.b64encode(gzip.compress(make_tar(entries), mtime=0)).decode()
    if len(packed) > _MAX_ARGUMENT:
        fix = "Point SSL_CERT_FILE at a bundle with fewer CA certificates."
        raise BadInput(f"{bundle} is too large to pass to a build", fix)
    keep_secret(packed)
    return f"imgbuild:{packed}"
