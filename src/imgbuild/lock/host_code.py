"""The environment of the code that locking runs on the host: packages' setup.py files."""

import os
import re
import shutil
import zipfile
from pathlib import Path

from imgbuild.fetch import settings
from imgbuild.fetch.indexes import Search
from imgbuild.model import Requirements, Targets
from imgbuild.reference.tables import dotted

_HERE = Path(__file__).parent
# All that is inherited. A row's `build_env` can add more.
_NEEDED = re.compile(
    "PATH|HOME|USER|LOGNAME|TMPDIR|LANG|LC_[A-Z]+|TZ|NETRC|SSL_CERT_DIR|SSL_CLIENT_CERT"
    "|XDG_(CONFIG|DATA|CACHE)_HOME|UV_HTTP_RETRIES|UV_KEYRING_PROVIDER|UV_(NATIVE_TLS|SYSTEM_CERTS)"
    "|(DY)?LD_LIBRARY_PATH|CC|CXX|SDKROOT|PKG_CONFIG_PATH|CARGO_HOME|RUSTUP_HOME"
)
# What git and its credential helpers may use.
_FOR_GIT = re.compile(
    r"(GIT|SSH|GCM|GH|GITHUB|GITLAB)_\w+|CI_JOB_TOKEN|DBUS_SESSION_BUS_ADDRESS|XDG_RUNTIME_DIR"
)


def make_environment(
    wanted: Requirements, targets: Targets, scratch: Path, cuda: str
) -> dict[str, str]:
    """Return the variables for a setup.py.

    The script gets a stand-in nvcc, which it may ask for a version.
    """
    env = {name: value for name, value in os.environ.items() if _NEEDED.fullmatch(name)}
    env |= settings.network_env(Search(wanted.indexes).access)
    env["UV_TLS_CA_STORE"] = settings.first("UV_TLS_CA_STORE") or "system,bundled"  # as pip has it
    if certificates := settings.certificate_file():
        env["SSL_CERT_FILE"] = env["REQUESTS_CA_BUNDLE"] = str(certificates)
    nvcc = scratch / "cuda/bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {cuda}, V{cuda}.0'\n")
    nvcc.chmod(0o755)
    (scratch / "site").mkdir()
    shutil.copy(_HERE / "sitecustomize.py.txt", scratch / "site/sitecustomize.py")
    return env | {
        **wanted.packages.plain_build_env,
        "GIT_TERMINAL_PROMPT": "0",
        "CUDA_HOME": str(nvcc.parents[1]),
        "PATH": f"{nvcc.parent}{os.pathsep}{env.get('PATH', '')}",
        "TORCH_CUDA_ARCH_LIST": ";".join(map(dotted, targets.archs)),
        "PYTHONPATH": str(scratch / "site"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "IMGBUILD_READ_LOG": str(scratch / "read.log"),
    }


def make_git_environment() -> dict[str, str]:
    """Return git's credentials, for uv alone.

    sitecustomize.py removes them before a setup.py runs.
    """
    env = {name: value for name, value in os.environ.items() if _FOR_GIT.fullmatch(name)}
    return env | {"IMGBUILD_FOR_GIT": " ".join(env), "GIT_TERMINAL_PROMPT": "0"}


def list_files_read(scratch: Path) -> set[Path]:
    log = scratch / "read.log"
    paths = log.read_bytes().split(b"\0") if log.exists() else ()
    return {Path(os.fsdecode(path)) for path in paths if path}


def make_framework_stub(name: str, scratch: Path, version: str) -> Path | None:
    """Return a wheel that a setup.py can import in place of the framework."""
    if name not in ("torch", "tensorflow"):
        return None
    wheel, info = scratch / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{name}/__init__.py", (_HERE / "framework_stub.py.txt").read_bytes())
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        archive.writestr(f"{info}/METADATA", metadata)
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return wheel
