"""Real wheels, and the outcomes that their users reported. `check` and `audit` must give those."""

import json
import subprocess
import sys

import pytest

from support.cli import NO_ENGINE, Project, imgbuild

pytestmark = pytest.mark.every_image

# The row's framework, its package, its GPU and driver, and the findings about that package.
REPORTS = [
    ("torch latest", "vllm==0.28.0", "GTX 1650", []),
    ("torch 2.5.1", "vllm==0.7.3", "P100", ["error no-kernel-for-gpu"]),
    ("torch 2.5.1", "vllm==0.7.3", "T4", []),
    ("torch 2.9.0", "vllm==0.11.2", "H100, 550", ["warning driver-too-old"]),
    ("torch 2.7.0", "xformers==0.0.30", "T4", []),
    ("torch 2.7.0", "xformers==0.0.30", "A100", []),
    ("torch 2.10.0", "xformers==0.0.35", "RTX 5090", ["error no-kernel-for-gpu"]),
    ("torch 2.8.0", "bitsandbytes==0.46.0", "RTX 5090", []),
    ("torch 2.6.0", "bitsandbytes==0.46.0", "GTX 960M", []),
    ("cuda 12.9", "bitsandbytes==0.46.0", "T4", ["error cuda-library-mismatch"]),
    ("cuda 11.8", "paddlepaddle-gpu==2.5.0", "GTX 1080", ["error no-kernel-for-gpu"]),
    ("torch 2.6.0", "torchaudio==2.11.0", "T4", ["error cuda-library-mismatch"]),
    ("torch 2.4.0", "ctranslate2==4.4.0", "T4", ["error cudnn-mismatch"]),
    ("torch 2.3.1", "ctranslate2==4.3.1", "T4", []),
    ("cuda 12.4", "cupy-cuda12x==13.4.1", "RTX 5090", ["error no-kernel-for-gpu"]),
    ("cuda 12.8", "cupy-cuda12x==13.4.1", "RTX 5090", []),
]
TOOLKIT = ("cublas", "cufft", "curand", "cusolver", "cusparse")


def about(holder, name):
    found = (f for f in holder["findings"] if f["package"] == name and f["severity"] != "info")
    # A plain environment does have NVIDIA's wheels off the path, where an image registers them.
    found = (f for f in found if "off the loader's path" not in f["message"])
    return [f"{finding['severity']} {finding['cause']}" for finding in found]


@pytest.mark.parametrize(("stack", "package", "host", "expected"), REPORTS)
def test_check_and_audit_give_the_reported_outcome(tmp_path, stack, package, host, expected):
    (framework, version), name = stack.split(), package.split("==")[0]
    gpu, _, driver = host.partition(", ")
    row = {"framework": framework, "version": version, "archs": [gpu], "packages": [package]}
    row |= {"driver": driver} if driver else {}
    row |= {"without": ["torch"]} if framework == "cuda" else {}
    cell = Project(tmp_path).rows(row).run("check", expect=None).cell
    assert about(cell, name) == expected, json.dumps(cell["findings"])

    # The same set, as someone would install it without imgbuild.
    wanted = [package, f"torch=={cell['resolved']}"]
    if framework == "cuda":
        wanted[1:] = [f"nvidia-cuda-{n}-cu{version[:2]}=={version}.*" for n in ("nvrtc", "runtime")]
        wanted += (f"nvidia-{each}-cu{version[:2]}" for each in TOOLKIT)
        wanted += ["nvidia-cudnn-cu11<9", "numpy<2"] if "paddle" in name else []
    if "bitsandbytes" in name and framework == "cuda":
        return  # only a framework tells an audit its CUDA, and that build is on PyTorch's index
    site = tmp_path / "lib/python3.10/site-packages"
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python-version=3.10"]
    install += [f"--python={sys.executable}", f"--target={site}", "--no-cache"]
    subprocess.run([*install, *wanted], check=True)
    options = [f"--arch={gpu}", f"--require={name}", *([f"--driver={driver}"] if driver else [])]
    found = imgbuild("audit", site, *options, "--json", env=NO_ENGINE, expect=None).json
    subprocess.run(["rm", "-r", site], check=True)
    assert about(found, name) == expected, json.dumps(found["findings"])
