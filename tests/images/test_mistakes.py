"""Sound images of real torch and JAX get one ordinary mistake each. No GPU is used.

Each of these mistakes was seen to fail at real work on an H100.
"""

import os
import random
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
import requests

from imgbuild.reference.features import explain_unused
from support.binaries import wheel
from support.cli import Project, causes
from support.containers import derive, output
from support.turns import prune

pytestmark = pytest.mark.every_image

SITE = "/venv/lib/python3.11/site-packages"
CUDNN, CUDA = f"{SITE}/nvidia/cudnn/lib", f"{SITE}/nvidia/cu13/lib"
SLIM = """RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY ca.pem /
ENV PATH=/venv/bin:$PATH PIP_CERT=/ca.pem
RUN python3 -m venv /venv && pip install -q --no-cache-dir {}"""
COMPILER = "RUN apt-get install -y --no-install-recommends gcc libc6-dev python3-dev\nENV CC=gcc"
OLD_CUDNN = """RUN pip install -q --no-cache-dir --no-deps --target /w nvidia-cudnn-cu13==9.14.0.64 \\
 && mv /w/nvidia/cudnn/lib /opt/cudnn && rm -r /w
ENV LD_LIBRARY_PATH=/opt/cudnn"""
STUB = "RUN mkdir /stubs && gcc -shared -xc /dev/null -o /stubs/libcuda.so.1\nENV LD_LIBRARY_PATH=/stubs"
CUDA_FAULT, CUDNN_FAULT = "cuda-library-mismatch", "cudnn-mismatch"
ONLY_COMPILE = {
    "no-ptxas": (f"RUN rm {SITE}/triton/backends/nvidia/bin/ptxas", "ptxas-missing"),
    "no-python-h": ("RUN rm /usr/include/python3.11/Python.h", "compiler-missing"),
    "empty-cc": ('ENV CC=""', "compiler-missing"),
    "no-triton": ("RUN pip uninstall -qy triton", "python-dependency"),
}
TORCH = ONLY_COMPILE | {
    "no-precompiled": (f"RUN rm {CUDNN}/libcudnn_engines_precompiled.*", CUDNN_FAULT),
    "no-runtime-compiled": (f"RUN rm {CUDNN}/libcudnn_engines_runtime_compiled.*", CUDNN_FAULT),
    "no-heuristic": (f"RUN rm {CUDNN}/libcudnn_heuristic.*", CUDNN_FAULT),
    "no-adv": (f"RUN rm {CUDNN}/libcudnn_adv.*", CUDNN_FAULT),
    "old-cudnn": (OLD_CUDNN, CUDNN_FAULT),
    "no-builtins": (f"RUN rm {CUDA}/libnvrtc-builtins.*", CUDA_FAULT),
    "no-nvrtc": (f"RUN rm {CUDA}/libnvrtc.*", CUDA_FAULT),
    "no-linalg": (f"RUN rm {SITE}/torch/lib/libtorch_cuda_linalg.so", CUDA_FAULT),
    "no-cusolver": (f"RUN rm {CUDA}/libcusolver.*", CUDA_FAULT),
    "extension": ("COPY ops*.whl /\nRUN pip install -q /ops*.whl", "no-kernel-for-gpu"),
    "loose": ("COPY libops.so /app/", "no-kernel-for-gpu"),
    "hidden": ('ENV CUDA_VISIBLE_DEVICES=""', "gpus-hidden"),
    "second-gpu": ("ENV CUDA_VISIBLE_DEVICES=1", None),  # a host may have two, so this only warns
    "force-jit": ("ENV CUDA_FORCE_PTX_JIT=1", "no-kernel-for-gpu"),
    "stub": (STUB, "driver-library-mismatch"),
}
JAX = {
    "no-runtime-compiled": TORCH["no-runtime-compiled"],
    "no-cusolver": TORCH["no-cusolver"],
    "no-cupti": ("RUN pip uninstall -qy nvidia-cuda-cupti", CUDA_FAULT),
    "no-ptxas": (f"RUN find {SITE} -name ptxas -delete", "ptxas-missing"),
    "no-libdevice": (f"RUN find {SITE} -name 'libdevice*.bc' -delete", "libdevice-missing"),
    "on-cpu": ("ENV JAX_PLATFORMS=cpu", "gpus-hidden"),
}


class Trials:
    """Builds variants of one sound image as Dockerfile rows."""

    def __init__(self, client, folder, image):
        self.client, self.name = client, f"imgbuild-test-sound:{uuid.uuid4().hex[:8]}"
        image.tag(*self.name.split(":"))
        repository = f"imgbuild-test-{uuid.uuid4().hex[:8]}"
        self.project = Project(folder, repository, env={"IMGBUILD_NETWORK": "host"})

    def build(self, steps, **keys):
        self.project.write(
            {f"{name}.df": f"FROM {self.name}\n{step}\n" for name, step in steps.items()}
        )
        rows = ({"name": n, "dockerfile": f"{n}.df", "archs": ["H100"], **keys} for n in steps)
        return self.project.rows(*rows).run("build", expect=None, timeout=3600).cells

    def remove(self):
        for image in self.client.images.list(self.project.repository):
            self.client.images.remove(image.id, force=True)
        prune(self.project)
        self.client.images.remove(self.name)


@pytest.fixture(
    scope="module", params=["torch==2.11.0 numpy", "'jax[cuda13]'"], ids=["torch", "jax"]
)
def trials(request, client, base, tmp_path_factory):
    bundle = Path(os.environ.get("SSL_CERT_FILE") or requests.certs.where()).read_bytes()
    image = derive(client, base, SLIM.format(request.param), {"ca.pem": bundle})
    trials = Trials(client, tmp_path_factory.mktemp("mistakes"), image)
    trials.is_torch = "torch" in request.param
    yield trials
    trials.remove()


def broken(cell):
    return {name for name, feature in cell["features"].items() if feature["status"] == "broken"}


def test_a_plain_install_on_a_slim_base_passes_and_its_jobs_run_on_the_cpu(client, trials):
    cell = trials.build({"slim": ""})["slim"]
    assert (cell["status"], causes(cell, "warning")) == ("passed", []), cell["findings"]
    # NVRTC 13.0 does not find its builtins unless torch has loaded them. Later wheels have an RPATH.
    script = f"grep -lF '$ORIGIN' {CUDA}/libnvrtc.so.13; true"
    has_rpath = output(client, trials.name, ["sh", "-c", script])
    in_jax = set() if has_rpath else {"attention", "runtime-kernels"}
    assert broken(cell) == ({"compile"} if trials.is_torch else in_jax)
    said = output(
        client, cell["image"]["id"], ["sh", "-c", "imgbuild-doctor; imgbuild-smoke --jobs"]
    )
    assert all(f"{name} is broken" in said for name in broken(cell)) and "sm_122" not in said
    assert "linalg                 cpu  passed" in said and "failed" not in said


def test_each_mistake_is_refused_with_its_cause(trials):
    folder, mistakes = trials.project.folder, TORCH if trials.is_torch else JAX
    (folder / "ops.cu").write_text("__global__ void twice(float *x) { *x *= 2; }")
    nvcc = [
        shutil.which("nvcc"),
        "-shared",
        "-Xcompiler=-fPIC",
        "-gencode=arch=compute_80,code=sm_80",
    ]
    subprocess.run([*nvcc, "ops.cu", "-o", "libops.so"], cwd=folder, check=True)
    wheel(
        folder,
        "ops",
        "1",
        {"ops/__init__.py": "", "ops/_C.so": (folder / "libops.so").read_bytes()},
    )
    before = COMPILER if trials.is_torch else ""
    steps = {name: f"{before}\n{step}" for name, (step, _) in mistakes.items()}
    cells = trials.build(steps, features={"compile": True} if trials.is_torch else {})
    found = {name: sorted({*causes(cell)}) for name, cell in cells.items()}
    assert found == {name: [cause] * bool(cause) for name, (_, cause) in mistakes.items()}
    if trials.is_torch:
        assert causes(cells["second-gpu"], "warning") == ["gpus-hidden"]
        assert causes(cells["old-cudnn"], "warning") == []
        for cell in trials.build({name: steps[name] for name in ONLY_COMPILE}).values():
            assert (cell["status"], broken(cell)) == ("passed", {"compile"})


def test_a_random_library_is_missed_unless_it_is_known_to_be_unused(client, trials):
    folders = " ".join(f"{SITE}/{name}" for name in ("torch/", "triton/", "nvidia/", "jax*/"))
    listed = output(
        client,
        trials.name,
        ["sh", "-c", f"find {folders} -regex '.*[.]so[.0-9]*' 2>/dev/null; true"],
    )
    chance = random.Random(42)
    paths = {f"lost-{n}": path for n, path in enumerate(chance.sample(sorted(listed.split()), 6))}
    steps = {
        name: f"RUN {chance.choice(['rm', 'truncate -s 0'])} {path}" for name, path in paths.items()
    }
    asked = {"features": {"compile": True}} if trials.is_torch else {}
    before = COMPILER if trials.is_torch else ""
    for name, cell in trials.build(
        {n: f"{before}\n{s}" for n, s in steps.items()}, **asked
    ).items():
        is_shown = (
            not trials.is_torch and "nvrtc" in paths[name] and "runtime-kernels" in broken(cell)
        )
        assert cell["status"] == "failed" or explain_unused(paths[name]) or is_shown, paths[name]
