"""Runs the smoke tests on the device that the launcher chose, and checks values and device."""

import importlib
import json
import os
import subprocess
import sys
import traceback
from functools import partial
from typing import Callable, Dict, List, Optional

from .. import driver, launcher
from ..decide import Json
from . import feature_checks, features, reference, toolchain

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
    """Run a test in the compiled test program.

    The program reads the rate and then each tensor as rank, shape and values.
    """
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
    """Run a test, and return its result.

    A test raises to fail, and returns a reason to be skipped.
    """
    try:
        skipped = test()
    except Exception as error:
        traceback.print_exc()
        return {"status": "failed", "detail": f"{type(error).__name__}: {error}"[:1000]}
    return {"status": "skipped" if skipped else "passed", "detail": skipped}


def _check_features(known: Json, skip: List[str]) -> Dict[str, Json]:
    """Check each feature as far as that can be done with no GPU."""
    checks: Dict[str, Callable[[], Optional[str]]] = {
        name: partial(feature_checks.check_libraries, known, libraries)
        for name, libraries in known["features"].items()
        if libraries  # with no library to load, only a GPU can tell
    }
    if "compile" in known["features"]:
        checks["compile"] = partial(toolchain.check_compile_feature, known)
    if "runtime-kernels" in known["features"] and known["framework"] == "cuda":
        checks["runtime-kernels"] = partial(feature_checks.compile_with_cupy, known["targets"])
    return {name: _attempt(check) for name, check in checks.items() if name not in skip}


def _run_features(known: Json, capability: int) -> Dict[str, Json]:
    """Run the job of each feature that has one."""
    names = [name for name in known["features"] if name != "compile"]
    jobs = {name: features.find_job(known["framework"], name) for name in names}
    return {
        n: _attempt(partial(features.run_job, job, capability)) for n, job in jobs.items() if job
    }


def main(as_json: bool, skip: List[str], runs_jobs: bool = False) -> int:
    """Run the tests. With `runs_jobs`, the features' jobs run even where there is no GPU."""
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a framework prints stays out of the report
    known = launcher.facts()
    decision = launcher.settle(known)
    gpu = next((gpu for gpu in decision.gpus if not gpu.get("refusal")), {})
    on_device = {"device": decision.device, "gpu": gpu.get("name"), "arch": gpu.get("arch")}
    tests: Dict[str, Callable[[], Optional[str]]] = {
        name: partial(_check, known, name, decision.device) for name in known["tests"]
    }
    results = [dict(on_device, name=name, **_attempt(test)) for name, test in tests.items()]
    # If the framework does not work at all, its features would only repeat that.
    works = known["language"] == "python" and all(each["status"] == "passed" for each in results)
    if works and known.get("features"):
        capability = int(gpu["arch"][3:]) if gpu else 0
        tried = (
            _run_features(known, capability) if gpu or runs_jobs else _check_features(known, skip)
        )
        results += (
            dict(on_device, name=name, kind="feature", **each) for name, each in tried.items()
        )
    for name, test in toolchain.on_gpu(known, gpu["arch"]).items() if gpu else ():
        results.append(dict(on_device, name=name, **_attempt(test)))
    skip = [*skip, *known.get("untested", ())]
    for name, test in (item for item in toolchain.tests(known).items() if item[0] not in skip):
        results.append({"device": "cpu", "gpu": None, "arch": None, "name": name, **_attempt(test)})
    packages = {"load " + each["name"]: each["name"] for each in known.get("packages", ())}
    for result in results:
        package = packages.get(result["name"])
        result.update(kind=result.get("kind", "load" if package else "smoke"), package=package)
    excused = [*known.get("excused", ())]
    excused += (
        toolchain.on_gpu(known, gpu["arch"]).keys() - {"numba"}
        if gpu and "compile" in excused
        else ()
    )
    ok = all(result["status"] != "failed" or result["name"] in excused for result in results)
    if as_json:
        has_node = driver.has_device_node()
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
