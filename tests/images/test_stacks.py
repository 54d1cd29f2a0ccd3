"""Real images: two cuDNN majors, any user id, and old packages that a first lock heals."""

import pytest

from support.cli import Project
from support.containers import output

pytestmark = pytest.mark.every_image

EIGHT = """import ctranslate2
for part in ("ops", "cnn"): ctypes.CDLL(f"libcudnn_{part}_infer.so.8")
assert ctypes.CDLL("libcudnn.so.8").cudnnGetVersion() // 1000 == 8"""
NINE = """import torch
ctypes.CDLL("libcudnn_cnn.so.9")
assert torch.backends.cudnn.version() // 10000 == 9"""
CACHES = """import os, torch, numba, triton.runtime.cache
from huggingface_hub import constants
assert torch.compile(lambda x: x * 2)(torch.ones(2)).sum() == 4
triton.runtime.cache.get_cache_manager("00").put(b"kernel", "file")
import colorsys
assert numba.njit(cache=True)(colorsys.rgb_to_yiq)(0.0, 0.0, 0.0)[0] == 0
os.makedirs(constants.HF_HUB_CACHE)
print("fine")"""
OLD = {
    "flask==2.0.3": "werkzeug",
    "diffusers==0.24.0": "huggingface-hub",
    "gensim==4.3.2": "scipy",
    "datasets==2.14.4": "pyarrow",
    "flask-login==0.6.2": "werkzeug",
    "flask-restx==1.0.3": "flask",
    "wandb==0.15.12": "setuptools",
    "imbalanced-learn==0.10.1": "scikit-learn",
    "openai-whisper==20240930": "setuptools",
}


@pytest.fixture
def project(tmp_path, base):
    return Project(tmp_path, "imgbuild-test-stacks", env={"IMGBUILD_BASE": base})


def test_two_cudnns_load_in_either_order_and_any_user_has_caches(client, project):
    packages = ["ctranslate2==4.4.0", "numba", "huggingface-hub"]
    row = {"framework": "torch", "version": "2.6.0", "archs": ["T4"], "packages": packages}
    image = project.rows(row).run("build").cell["image"]["id"]
    for order in ((EIGHT, NINE), (NINE, EIGHT)):
        output(client, image, ["python", "-c", "\n".join(["import ctypes", *order])])
    for user in ("1042", "0"):
        options = {"user": user, "read_only": True, "tmpfs": {"/tmp": "exec"}}
        assert output(client, image, ["python", "-c", CACHES], **options) == "fine\n"
    client.images.remove(image, force=True)


def test_an_import_that_first_stops_for_want_of_a_gpu_still_shows_a_missing_module(project):
    row = {"framework": "torch", "version": "2.6.0", "archs": ["RTX 4090"]}
    cell = project.rows(row | {"packages": ["bitsandbytes==0.45.0"]}).run("build", expect=1).cell
    assert "triton.ops" in cell["findings"][0]["evidence"][0]
    assert "Write `bitsandbytes==" in cell["findings"][0]["fix"]


@pytest.mark.parametrize(("package", "culprit"), OLD.items())
def test_an_old_package_is_healed(client, project, package, culprit):
    row = {"framework": "cuda", "version": "12.8", "archs": ["cpu"], "python": "3.11"}
    if "whisper" in package:
        row = {"framework": "torch", "version": "2.8.0", "archs": ["T4"], "python": "3.10"}
    cell = project.rows(row | {"packages": [package]}).run("build").cell
    assert culprit in [each["name"] for each in cell["held"]]
    client.images.remove(cell["image"]["id"], force=True)
