"""The most used GPU packages pass `check`, and a build's load tests, with no noise: make sweep."""

import json

import pytest
import yaml

from support.cli import Project

pytestmark = pytest.mark.every_image

# Model-chosen, by how commonly they are used. Each key is a row whose framework and GPU the
# packages' own documentation names. The packages of one row are checked apart, and built together.
ROWS = {
    "{framework: torch, version: 2.8.0, archs: [A100], apt: [ffmpeg]}": """torchvision torchaudio
        torchcodec torchao xformers bitsandbytes triton liger-kernel deepspeed flashinfer-python
        faster-whisper ctranslate2 openai-whisper fbgemm-gpu gsplat spconv-cu126""",
    "{framework: torch, version: latest, archs: [H100], apt: [ffmpeg]}": "vllm",
    "{framework: torch, version: latest, archs: [A100], apt: [ffmpeg, libnuma1]}": "sglang",
    "{framework: torch, version: latest, archs: [RTX 4090]}": "lmdeploy unsloth",
    "{framework: cuda, version: '12.9', archs: [T4]}": """cupy-cuda12x xgboost catboost warp-lang
        faiss-gpu-cu12 onnxruntime-gpu openmm[cuda12] numba-cuda[cu12] cuda-python pycuda
        nvidia-dali-cuda120 pynvvideocodec cvcuda-cu12 nvidia-nvimgcodec-cu12""",
    "{framework: cuda, version: '12.9', archs: [A100]}": "cudf-cu12 cuml-cu12 cucim-cu12",
    "{framework: cuda, version: '12.6', archs: [V100]}": "jax[cuda12] nvmath-python[cu12]",
    "{framework: cuda, version: '11.8', archs: [V100]}": "paddlepaddle-gpu",
}
# Warnings that are true. PyCUDA alone has no kernels: it compiles the user's.
EXPECTED = {"pycuda": "unknown-build"}
# What a package imports and does not ask for. A build rightly fails without it.
UNDECLARED = {"paddlepaddle-gpu": ["setuptools"]}


def row_of(text, packages):
    undeclared = [each for name in packages for each in UNDECLARED.get(name, ())]
    return yaml.safe_load(text) | {"name": "swept", "packages": [*packages, *undeclared]}


def noise(cell, package=None):
    said = (f for f in cell["findings"] if f["severity"] != "info")
    return json.dumps([f for f in said if f["cause"] != EXPECTED.get(package)], indent=1)


def test_there_are_forty():
    assert len({name for names in ROWS.values() for name in names.split()}) == 40


@pytest.mark.parametrize(
    ("row", "package"),
    [pytest.param(row, name, id=name) for row, names in ROWS.items() for name in names.split()],
)
def test_each_passes_check(tmp_path, row, package):
    cell = Project(tmp_path).rows(row_of(row, [package])).run("check", expect=None).cell
    assert noise(cell, package) == "[]" and cell["status"] == "passed"


@pytest.mark.parametrize("row", ROWS, ids=[names.split()[0] for names in ROWS.values()])
def test_each_loads_in_an_image(building, row):
    with building(None, "swept-*", row=row_of(row, ROWS[row].split())) as project:
        assert noise(project.cell) == "[]"
        assert any(test["name"].startswith("load ") for test in project.cell["tests"])
