"""This machine: its engine, container toolkit, driver and GPUs."""

import csv
import os
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from imgbuild.diagnose import smi
from imgbuild.diagnose.logs import explain_text
from imgbuild.engine.client import Connect
from imgbuild.errors import ImgbuildError
from imgbuild.model import Finding
from imgbuild.reference import tables
from imgbuild.support.text import numbers

_TOOLKIT = ("nvidia-ctk", "nvidia-container-runtime-hook", "nvidia-container-cli")


CDI_ONLY = "CDI devices"


@dataclass(kw_only=True)
class Host:
    engine: str | None = None
    toolkit: str | None = None
    driver: str | None = None
    gpus: list[smi.Gpu] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def _smi(*arguments: str) -> tuple[bool, str]:
    program = shutil.which("nvidia-smi", path=f"{os.environ.get('PATH', '')}:/usr/lib/wsl/lib")
    if not program:
        return False, ""
    try:
        done = subprocess.run(
            [program, *arguments], capture_output=True, timeout=20, errors="replace"
        )
    except subprocess.TimeoutExpired:
        return False, "nvidia-smi gave no answer in 20 s"
    return done.returncode == 0, done.stdout + done.stderr


def from_paste(text: str) -> Host:
    found = [f for f in explain_text(text) if f.severity == "error"]
    return Host(driver=smi.driver_in(text), gpus=smi.gpus_in(text), findings=found)


def local_gpus() -> Host:
    # Old drivers do not know compute_cap.
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        ok, text = _smi(f"--query-gpu={fields}", "--format=csv,noheader")
        rows = [row for row in csv.reader(text.splitlines(), skipinitialspace=True) if len(row) > 1]
        if ok and rows:
            gpus = [
                smi.Gpu(name, f"sm_{rest[0].replace('.', '')}")
                if rest and numbers(rest[0])
                else smi.Gpu.named(name)
                for name, _, *rest in rows
            ]
            return Host(driver=rows[0][1], gpus=gpus)
    if not text:
        return Host()
    fix, said = "Reboot; if it still fails, reinstall the NVIDIA driver.", text.strip()[:300]
    fallback = Finding("driver-not-mounted", "error", "nvidia-smi fails", fix, (said,))
    return Host(findings=from_paste(text).findings or [fallback])


def _has_cdi_spec() -> bool:
    specs = (path for folder in ("/etc/cdi", "/var/run/cdi") for path in Path(folder).glob("*.*"))
    return any(b"nvidia.com/gpu" in p.read_bytes() for p in specs if os.access(p, os.R_OK))


def add_engine(host: Host, connect: Connect) -> ImgbuildError | None:
    host.toolkit = next(filter(shutil.which, _TOOLKIT), None)
    try:
        engine = connect()
        info = engine.info
    except ImgbuildError as error:
        return error
    host.engine = f"{info.get('ServerVersion')} at {engine.endpoint}"
    if "nvidia" in (info.get("Runtimes") or {}):
        host.toolkit = "the engine's nvidia runtime"
    elif any("nvidia" in device.get("ID", "") for device in info.get("DiscoveredDevices") or ()):
        host.toolkit = CDI_ONLY
    elif engine.is_podman:  # it knows no other way, and does not list them
        host.toolkit = CDI_ONLY if _has_cdi_spec() else None
    if host.gpus and not host.toolkit:
        host.findings += explain_text("could not select device driver")[:1]
        host.findings[-1] = replace(
            host.findings[-1], evidence=("the engine has no NVIDIA runtime, hook or CDI device",)
        )
    return None


def add_advice(host: Host) -> None:
    host.findings += filter(None, (gpu.question() for gpu in host.gpus))
    if not host.driver and not host.findings:
        message = "no NVIDIA driver was found, so images will use the CPU"
        fix = "Nothing, unless this machine has an NVIDIA GPU: then install its driver."
        host.findings.append(Finding("driver-not-mounted", "info", message, fix))
    elif host.driver and not tables.driver_meets(host.driver, str(tables.driver_floor("12"))):
        ends = [tables.ARCHS[g.arch].last_driver for g in host.gpus if g.arch in tables.ARCHS]
        stuck = any(end and end < 525 for end in ends)
        host.findings.append(
            Finding(
                cause="driver-too-old",
                severity="warning",
                message=f"driver {host.driver} is too old for CUDA 12 builds",
                fix=(
                    "This GPU has no such driver: put"
                    if stuck
                    else f"Update it to {tables.driver_floor('12')} or newer, or put"
                )
                + f" `driver: {host.driver}` in the matrix, and `check` proposes a build for it.",
            )
        )
