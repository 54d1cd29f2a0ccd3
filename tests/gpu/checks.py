"""Everything that only a real GPU can show."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gpu import frameworks, kernels
from imgbuild import __version__
from imgbuild.guest import driver

ROOT = Path(__file__).parents[2]


class Skipped(Exception):
    pass


def skip(reason):
    raise Skipped(reason)


def kernel(folder, arch, level, sass, ptx):
    fatbin = kernels.compile_mix(folder, sass, ptx)
    predicted = kernels.predict(fatbin, arch, level)
    if not driver.has_device_node():
        skip(f"predicted {predicted}, and a stand-in driver runs no kernel")
    observed, said = kernels.observe(fatbin)
    assert predicted == observed, f"predicted {predicted}, observed {observed} {said}"
    return f"{observed} {said}".strip()


def images():
    program = shutil.which("imgbuild", path=f"{ROOT}/.venv/bin:{os.environ['PATH']}")
    if not program:
        skip("imgbuild is not installed, so no image was built here")
    command = [program, "matrix", "test", "--device=gpu", "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    report = json.loads(done.stdout)
    built = [cell for cell in report.get("cells", ()) if cell["image"]["id"]]
    if not built:
        skip(report.get("error", "no image is built; `make build` builds them"))
    assert all(cell["status"] == "passed" for cell in built), [c["findings"] for c in built]
    return ", ".join(cell["id"] for cell in built)


def all_checks(folder, found):
    archs = [gpu["arch"] for gpu in found["gpus"]]
    if shutil.which("nvcc"):
        for mix in kernels.mixes(archs[0]):
            check = partial(kernel, folder, archs[0], found["level"], *mix)
            yield f"rule: {kernels.name_of(*mix)}", check
    else:
        yield "rule", partial(skip, "there is no nvcc on PATH")
    for framework in frameworks.installed():
        for name, check in frameworks.checks(folder, framework, archs).items():
            yield f"{framework}: {name}", check
    if not frameworks.installed():
        yield "launcher", partial(skip, "this Python has none of torch, JAX and CuPy")
    yield "images", images


def attempt(named):
    name, check = named
    try:
        status, detail = "passed", check()
    except Skipped as reason:
        status, detail = "skipped", str(reason)
    except (AssertionError, subprocess.SubprocessError) as error:
        status, detail = "failed", str(error)
    print(f"{status:<8}{name:<46}{detail}", flush=True)
    return {"name": name, "status": status, "detail": detail}


def main(results="gpu-results.json"):
    found = driver.probe(os.environ, print)
    if not found.get("gpus"):
        why = found.get("detail") or "no NVIDIA driver was found"
        sys.exit(f"test-gpu: there is no GPU to test: {why}. Run it where `nvidia-smi` lists one.")
    machine = {
        "imgbuild": __version__,
        "gpus": [{key: gpu[key] for key in ("name", "arch")} for gpu in found["gpus"]],
        "driver_cuda": found["level"],
        "real_gpu": driver.has_device_node(),
        **{name: frameworks.read_version(name) for name in frameworks.installed()},
    }
    print(json.dumps(machine))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        checks = list(pool.map(attempt, all_checks(Path(folder), found)))
    Path(results).write_text(json.dumps({"schema": 1, **machine, "checks": checks}, indent=1))
    counts = Counter(check["status"] for check in checks)
    print(f"wrote {results}")
    print(", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped")))
    return int(bool(counts["failed"]) or not counts["passed"])
