"""Runs the smoke tests on the device that the launcher chose, and checks values and device."""

import importlib
import json
import os
import subprocess
import sys
import traceback
from functools import partial
from typing import Callable, Dict, List, Optional

from .. import launcher
from ..decide import Json
from . import reference, toolchain

_HERE = os.path.dirname(__file__)
_PROGRAMS = {
    "c": ["/opt/imgbuild/c-smoke"],
    "node": ["/opt/conda/bin/node", os.path.join(_HERE, "tfjs_node.js")],
}


def _in_python(known: Json, name: str) -> reference.Result:
    script = importlib.import_module("." + known["framework"], __package__)
    result: reference.Result = getattr(script, name.replace("-", "_"))()
    return result


def _in_program(known: Json, name: str) -> reference.Result:
    """The program reads the rate and then each tensor as rank, shape and values."""
    r = reference
    numbers: List[float] = [r.RATE]
    for shape, values in (
        (r.IMAGE_SHAPE, r.IMAGE),
        (r.FILTER_SHAPE, r.FILTER),
        (r.TABLE_SHAPE, r.TABLE),
        ([len(r.IDS)], r.IDS),
    ):
        numbers += [len(shape), *shape, *values]
    command = [*_PROGRAMS[known["language"]], name]
    output = subprocess.check_output(command, input=" ".join(map(str, numbers)).encode())
    device, *answer = output.decode().splitlines()[-1].split()
    return [float(value) for value in answer], device


def _check(known: Json, name: str, device: str) -> None:
    values, ran_on = (_in_python if known["language"] == "python" else _in_program)(known, name)
    expected = reference.expected()[name]
    close = (abs(a - b) <= 0.01 for a, b in zip(values, expected))
    if len(values) != len(expected) or not all(close):
        raise AssertionError(f"wrong values: got {values[:6]}..., expected {expected[:6]}...")
    if ran_on != device:
        raise AssertionError(f"it ran on the {ran_on.upper()}, not on the {device.upper()}")


def _attempt(test: Callable[[], Optional[str]]) -> Json:
    """A test raises to fail, and returns a reason to be skipped."""
    try:
        skipped = test()
    except Exception as error:
        traceback.print_exc()
        return {"status": "failed", "detail": f"{type(error).__name__}: {error}"[:1000]}
    return {"status": "skipped" if skipped else "passed", "detail": skipped}


def main(as_json: bool, skip: List[str]) -> int:
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a framework prints stays out of the report
    known = launcher.facts()
    decision = launcher.settle(known)
    gpu = next((gpu for gpu in decision.gpus if not gpu.get("refusal")), {})
    on_device = {"device": decision.device, "gpu": gpu.get("name"), "arch": gpu.get("arch")}
    tests: Dict[str, Callable[[], Optional[str]]] = {
        name: partial(_check, known, name, decision.device) for name in known["tests"]
    }
    skip = [*skip, *known.get("untested", ())]
    compiling = toolchain.on_gpu(known, gpu["arch"]) if gpu else {}
    tests.update(item for item in compiling.items() if item[0] not in known.get("untested", ()))
    results = [dict(on_device, name=name, **_attempt(test)) for name, test in tests.items()]
    for name, test in (item for item in toolchain.tests(known).items() if item[0] not in skip):
        results.append({"device": "cpu", "gpu": None, "arch": None, "name": name, **_attempt(test)})
    packages = {"load " + each["name"]: each["name"] for each in known.get("packages", ())}
    for result in results:
        package = packages.get(result["name"])
        result.update(kind="load" if package else "smoke", package=package)
    ok = all(result["status"] != "failed" for result in results)
    if as_json:
        has_node = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))
        print(
            json.dumps({"schema": 1, "ok": ok, "device_node": has_node, "tests": results}),
            file=report,
        )
    else:
        for result in results:
            line = "{name:<22} {device}  {status}".format(**result)
            print(line, result["gpu"] or "", result["detail"] or "", file=report)
    report.flush()
    sys.stderr.flush()
    return int(not ok)
