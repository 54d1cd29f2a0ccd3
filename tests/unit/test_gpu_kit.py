"""The half of `make test-gpu` that needs no GPU: compiling each mix, and predicting it."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy
import pytest

from gpu import kernels
from support import binaries
from support.cli import NO_ENGINE, ROOT

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")


@needs_nvcc
@pytest.mark.parametrize(
    ("sass", "ptx", "verdicts"),
    [
        (["80"], [], {"86": "native", "75": "unsupported", "90": "unsupported"}),
        ([], ["80"], {"80": "jit", "120": "jit", "75": "unsupported"}),
        (["86"], ["75"], {"89": "native", "80": "jit"}),
        (["90a"], ["90a"], {"90": "native", "100": "unsupported"}),
        (["100f"], ["100f"], {"103": "native", "107": "native", "120": "unsupported"}),
    ],
)
def test_what_nvcc_compiles_is_predicted(tmp_path, sass, ptx, verdicts):
    if (
        max(int(target.rstrip("af")) for target in sass + ptx) > 90
        and 103 not in kernels.compilable()
    ):
        pytest.skip("this nvcc is older than 12.9")
    fatbin = kernels.compile_mix(tmp_path, sass, ptx)
    assert {n: kernels.predict(fatbin, f"sm_{n}", 13030) for n in verdicts} == verdicts
    if "jit" in verdicts.values():  # a driver that is older than the PTX
        assert kernels.predict(fatbin, "sm_80", 11080) == "unsupported"


@needs_nvcc
@pytest.mark.slow
def test_the_mixes_reach_every_verdict(tmp_path):
    fatbins = (kernels.compile_mix(tmp_path, *mix) for mix in kernels.mixes("sm_86"))
    verdicts = {kernels.predict(fatbin, "sm_86", 13030) for fatbin in fatbins}
    assert verdicts == {"native", "jit", "unsupported"}


def test_with_no_gpu_it_says_so_and_fails(tmp_path):
    command = ["make", "test-gpu", f"PYTHON={sys.executable}", f"ARGS={tmp_path}/results.json"]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode and "there is no GPU to test" in done.stderr
    assert not (tmp_path / "results.json").exists()


@needs_nvcc
@pytest.mark.slow
def test_the_kit_runs_on_a_bare_python_with_a_standin_driver(tmp_path, driver):
    """All of it runs but the kernels. The stand-in torch computes on the CPU, so those checks fail."""
    site = tmp_path / "site"
    zipfile.ZipFile(binaries.torch_wheel(tmp_path)).extractall(site)
    for each in Path(numpy.__file__).parents[1].glob("numpy*"):
        (site / each.name).symlink_to(each)
    venv.create(tmp_path / "bare")
    next(tmp_path.glob("bare/lib/*/site-packages")).joinpath("site.pth").write_text(str(site))
    results = tmp_path / "results.json"
    command = ["make", "test-gpu", f"PYTHON={tmp_path}/bare/bin/python", f"ARGS={results}"]
    env = os.environ | {"LD_LIBRARY_PATH": str(driver), "STANDIN_GPUS": "86", **NO_ENGINE}
    env["STANDIN_LEVEL"] = "13050"  # a driver that knows the PTX of any nvcc
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert results.exists(), done.stderr
    report = json.loads(results.read_text())
    failed = {
        each["name"]: each["detail"] for each in report["checks"] if each["status"] == "failed"
    }
    assert set(failed) == {
        f"torch: {n}" for n in ("gpu, features", "auto, smoke tests", "gpu, smoke tests")
    }
    assert all("it ran on the CPU" in detail for detail in failed.values())
    assert not report["real_gpu"] and any("predicted jit" in str(c) for c in report["checks"])
