"""The half of `make test-gpu` that needs no GPU: compiling each mix, and predicting it."""

import os
import shutil
import subprocess
import sys

import pytest

from gpu import kernels
from support.cli import ROOT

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
