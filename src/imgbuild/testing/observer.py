"""Watching which Python a shell line or a start script really starts, and with which variables.

A container of the image gets a hook in each site-packages folder, and is started as it ships, with
no network. The program's Python is the first that imports a framework, or else the last to start.
"""

import io
import json
import posixpath
import re
import tarfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from imgbuild import frameworks
from imgbuild.engine.client import EngineImage
from imgbuild.engine.containers import Containers, Running
from imgbuild.scan.environment import Observed
from imgbuild.scan.tree import NULL_DRIVER
from imgbuild.support import cancel
from imgbuild.support.limits import timeout
from imgbuild.testing.command_line import TOOL

_HOOK = Path(__file__).with_name("observer_hook.py.txt")
_SCRIPT, _REPORT = "/.imgbuild-observer/hook.py", "/.imgbuild-observer/report"
_SITE = re.compile(r".*/(python3[.0-9]*t?|pypy3[.0-9]*)/(site|dist)-packages")
# The variables that decide which packages and libraries a Python finds.
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
_OTHER_VARIABLES = (
    *("PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("CUDA_HOME", "CUDA_PATH", "XLA_FLAGS"),
)
_POLL_SECONDS, _IDLE_SHARE = 0.25, 0.05  # of a core


def observe_python(
    containers: Containers, image: EngineImage, paths: Iterable[str]
) -> Observed | None:
    """Start an image with these paths, and return the program's Python if one starts."""
    sites = [path for path in paths if path.endswith("-packages") and _SITE.fullmatch(path)]
    if not sites:
        return None
    with containers.started(image.id, {"IMGBUILD_DEVICE": "auto"}, _pack_hook(sites)) as program:
        events = _watch(containers, program)
    importing = (event for event in events if event["event"] == "framework")
    if not (chosen := next(importing, events[-1] if events else None)) or not chosen["python"]:
        return None
    return Observed(chosen["python"], _changed_variables(image.env, chosen["env"], chosen["cwd"]))


def _pack_hook(sites: Iterable[str]) -> bytes:
    modules = [module for each in frameworks.ALL.values() for module in each.modules]
    settings = f"REPORT, MODULES, TOOL = {(_REPORT, modules, TOOL.pattern)!a}\n"
    contents = {_SCRIPT: settings + _HOOK.read_text(encoding="utf-8"), _REPORT: ""}
    for site in sites:
        contents[f"{site}/imgbuild-observer.pth"] = (
            f"import os; exec(open({_SCRIPT!a}).read(), {{}})\n"
        )
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, text in contents.items():
            member = tarfile.TarInfo(path[1:])
            member.size, member.mode = len(text), 0o666
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def _watch(containers: Containers, program: Running) -> list[dict[str, Any]]:
    """Read the hook's notes until a framework is imported, or the program ends or only waits."""
    limit, began = timeout("START", containers.slowdown), time.monotonic()
    busy_at, cpu_seconds = began, 0.0
    while True:
        has_ended = program.status() is not None
        with containers.open_file(program.container, _REPORT) as file:
            lines = file.read().splitlines(keepends=True) if file else []
        events = [json.loads(line) for line in lines if line.endswith(b"\n")]
        now, used = time.monotonic(), program.cpu_seconds()
        if used - cpu_seconds > _IDLE_SHARE * _POLL_SECONDS:
            busy_at = now
        cpu_seconds = used
        is_waiting = now - busy_at > (1.5 if events else limit / 4)
        is_decided = any(event["event"] == "framework" for event in events)
        if has_ended or is_decided or is_waiting or now - began > limit:
            return events
        time.sleep(_POLL_SECONDS)
        cancel.checkpoint()


def _changed_variables(
    of_image: Mapping[str, str], of_process: Mapping[str, str], folder: str
) -> dict[str, str]:
    values = {name: of_process[name] for name in _OTHER_VARIABLES if name in of_process}
    for name in (name for name in _SEARCH_PATHS if of_process.get(name)):
        # The launcher adds the null driver's folder again wherever it is needed.
        items = [f for f in of_process[name].split(":") if f != posixpath.dirname(NULL_DRIVER)]
        if ":".join(items) != of_image.get(name, ""):
            values[name] = ":".join(posixpath.normpath(posixpath.join(folder, f)) for f in items)
    return {name: value for name, value in values.items() if value != of_image.get(name)}
