"""Runs the probe under a deadline."""

import ast
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any, Callable, Dict, List, Mapping, Optional

HERE = os.path.dirname(os.path.abspath(__file__))
HOME = os.path.dirname(os.path.dirname(HERE))  # /opt/imgbuild, in an image
NULL_FOLDER = HOME + "/null"
MOUNTED = "/usr/local/nvidia/lib64"
# Without persistence mode a driver takes up to 3 s for each GPU, and a host may have sixteen.
_DEFAULT_DEADLINE = 60.0
_PATIENCE = 5.0


def without_null_driver(path: str) -> str:
    return ":".join(folder for folder in path.split(":") if folder != NULL_FOLDER)


def probe(env: Mapping[str, str], say: Callable[[str], None]) -> Dict[str, Any]:
    stated = env.get("IMGBUILD_PROBE_TIMEOUT", "")
    deadline = float(stated) if re.fullmatch(r"[0-9]*\.?[0-9]+", stated) else _DEFAULT_DEADLINE
    path = without_null_driver(env.get("LD_LIBRARY_PATH", ""))
    child = subprocess.Popen(
        [sys.executable, "-I", "-S", HERE + "/probe.py", str(os.getpid())],
        env={**env, "LD_LIBRARY_PATH": ":".join(filter(None, [path, MOUNTED]))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    output = None
    try:
        with suppress(subprocess.TimeoutExpired):
            output = child.communicate(timeout=min(deadline, _PATIENCE))[0]
        if output is None and deadline > _PATIENCE:
            say(
                f"waiting up to {deadline:g} s for the NVIDIA driver to start. "
                "`nvidia-smi -pm 1` on the host keeps it started."
            )
            with suppress(subprocess.TimeoutExpired):
                output = child.communicate(timeout=deadline - _PATIENCE)[0]
    finally:
        if output is None:  # and no wait: a process stuck in the kernel's driver never ends
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
    if output is None:
        return {"state": "hung", "detail": f"{deadline:g} s"}
    if not output:
        return {"state": "crashed", "detail": f"status {child.returncode}"}
    return dict(ast.literal_eval(output.decode().splitlines()[-1]))


def has_device_node() -> bool:
    """Say whether the container has a real GPU. A stand-in for the driver has no device."""
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def read_version() -> Optional[str]:
    """Return the version of the host's driver, if its kernel module tells."""
    with suppress(OSError), open("/proc/driver/nvidia/version") as file:
        return next(iter(re.findall(r" ([0-9]{3}\.[0-9.]+) ", file.read())), None)
    return None


def list_mounted_libraries() -> List[str]:
    """Return the driver's libraries if a host has only mounted them, as GKE does."""
    if MOUNTED in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        return []
    names = ("libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1")
    return list(filter(os.path.exists, (f"{MOUNTED}/{name}" for name in names)))
