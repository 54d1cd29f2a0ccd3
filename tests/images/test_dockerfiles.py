"""Dockerfiles as projects write them, with real frameworks, from `init` to a published release.

Their bases are stand-ins, made of Debian, NVIDIA's wheels and conda-forge. So is the driver.
"""

import os
import shutil
import uuid

import pytest
import requests
import yaml

from imgbuild.render import host
from support.cli import HERE, Project, causes, imgbuild
from support.containers import derive, said, shell
from support.servers import Registry

pytestmark = pytest.mark.every_image

CUDA = """FROM {python} AS wheels
RUN pip install -q --target /w nvidia-cuda-runtime-cu12==12.6.77 nvidia-cuda-nvrtc-cu12==12.6.85 \\
    nvidia-cublas-cu12==12.6.4.1 nvidia-cufft-cu12==11.3.0.4 nvidia-curand-cu12==10.3.7.77 \\
    nvidia-nvjitlink-cu12==12.6.85 nvidia-cudnn-cu12==9.5.1.17 \\
 && mkdir -p /cuda/lib64 /cuda/compat && mv /w/nvidia/*/lib/*.so* /cuda/lib64
COPY libcuda.so.1 /cuda/compat/
FROM {python}
COPY --from=wheels /cuda /usr/local/cuda
ENV LD_LIBRARY_PATH=/usr/local/cuda/lib64 NVIDIA_REQUIRE_CUDA="cuda>=12.6 brand=tesla,driver>=470"
RUN pip install -q onnxruntime-gpu==1.22.0
CMD ["python3", "-c", "import onnxruntime"]
"""
VENV = """FROM {python} AS deps
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install -q torch==2.6.0 numpy flask
FROM {python}
RUN useradd -m app
COPY --from=deps /opt/venv /opt/venv
WORKDIR /app
COPY serve.py .
USER app
CMD ["/opt/venv/bin/python", "serve.py"]
"""
UV = """FROM {python}
COPY uv /usr/local/bin/
WORKDIR /app
RUN uv venv -q && uv pip install -q jax==0.4.38
COPY serve.py .
CMD ["uv", "run", "--no-sync", "python", "serve.py"]
"""
CONDA = """FROM {python}
COPY micromamba /usr/local/bin/
RUN MAMBA_SSL_VERIFY=$SSL_CERT_FILE micromamba create -qy -p /opt/envs/app -c conda-forge \\
    python=3.11 'onnxruntime=*=*cpu'
ENTRYPOINT ["micromamba", "run", "-p", "/opt/envs/app"]
CMD ["python", "-c", "import onnxruntime"]
"""
NO_SHELL = """FROM {python}
RUN pip install -q tensorflow-cpu==2.18.0
RUN ["rm", "/bin/sh", "/bin/dash", "/bin/bash"]
USER 65532
CMD ["python3", "-c", "import tensorflow"]
"""
# Red Hat's Python installs compiled packages under lib64, and others, such as NVIDIA's, under lib.
RED_HAT = """FROM {python} AS python
COPY micromamba /usr/local/bin/
RUN MAMBA_SSL_VERIFY=$SSL_CERT_FILE micromamba create -qy -p /opt/rh -c conda-forge python=3.9 pip \\
 && mkdir /opt/rh/lib64 && mv /opt/rh/lib/python3.9 /opt/rh/lib64
FROM {python}
COPY --from=python /opt/rh /opt/rh
ENV PATH=/opt/rh/bin:$PATH PYTHONPLATLIBDIR=lib64
"""
RED_HAT_TORCH = """RUN pip install -q torch==2.6.0 torchvision==0.21.0
RUN cd /opt/rh && test -d lib64/*/site-packages/torch -a -d lib/*/site-packages/nvidia
USER 1001
CMD ["python", "-c", "import torchvision"]
"""
# JAX's kernels for linear algebra look for CUDA only beside themselves, and on the loader's path.
RED_HAT_JAX = """RUN pip install -q 'jax[cuda12]==0.4.30'
RUN ls -d /opt/rh/lib/*/site-packages/nvidia/*/lib >/etc/ld.so.conf.d/cuda.conf && ldconfig
CMD ["python", "-c", "import jax"]
"""


@pytest.fixture(scope="module")
def python_base(client, base):
    with open(os.environ.get("SSL_CERT_FILE") or requests.certs.where(), "rb") as bundle:
        files = {"ca.pem": bundle.read()}
    steps = """RUN apt-get update && apt-get install -y --no-install-recommends python3-pip python3-venv
COPY ca.pem /etc/ssl/
ENV SSL_CERT_FILE=/etc/ssl/ca.pem PIP_CERT=/etc/ssl/ca.pem PIP_NO_CACHE_DIR=1 PIP_BREAK_SYSTEM_PACKAGES=1"""
    derive(client, base, steps, files).tag(name := f"imgbuild-test-python:{uuid.uuid4().hex[:8]}")
    yield name
    client.images.remove(name)


@pytest.fixture
def release(client, tmp_path, python_base, driver):
    """Runs the README's commands on a Dockerfile, and gives the project and the published cell."""
    folder, tools = tmp_path / "app", host.fetch_tools(HERE, installers=True)

    def run(dockerfile, arch, serve=""):
        project = Project(folder, env={"IMGBUILD_NETWORK": "host"})
        project.write({"Dockerfile": dockerfile.format(python=python_base), "serve.py": serve})
        shutil.copy(driver / "libcuda.so.1", folder)
        for name in ("uv", "micromamba"):
            shutil.copyfile(tools[f"vendor/tools/{name}"].path, folder / name)
            (folder / name).chmod(0o755)
        imgbuild("init", f"--arch={arch}", f"--repository={registry.host}/ml", cwd=folder)
        project.run("build", "--release=1.0.0")
        cell = project.run("publish", "--release=1.0.0").cell
        assert registry.tags()["1.0.0"] == cell["image"]["digest"]
        assert {"conv2d", "start"} <= {t["name"] for t in cell["tests"] if t["status"] == "passed"}
        return project, cell

    with Registry(tmp_path / "registry") as registry:
        yield run
        for image in client.images.list(f"{registry.host}/ml"):
            client.images.remove(image.id, force=True)
    imgbuild("prune", cwd=folder)
    shutil.rmtree(registry.storage)


def locked_twin_agrees(project, cell):
    image = cell["image"]["id"]
    imgbuild("init", "--from", image, cwd=project.folder)
    twin = project.run("build", "--file=matrix.locked.yaml").cell
    assert {t["name"] for t in cell["tests"]} <= {t["name"] for t in twin["tests"]}
    changes = imgbuild("diff", image, twin["image"]["id"], "--json").json["packages"]
    tools = ("pip", "setuptools", "wheel")  # of which Debian's Python has copies of its own
    return not [each for each in changes if each["kind"] == "pypi" and each["name"] not in tools]


def test_cuda_under_usr_local(release, driver):
    project, cell = release(CUDA, "T4")
    assert cell["archs"]["sm_75"]["verdict"] == "native"
    assert {"driver-too-old", "driver-library-mismatch"} <= {*causes(cell, "warning")}
    with shell(cell["image"]["id"], driver) as run:
        done = run("python3 -c 'import onnxruntime'", gpus="35")
        assert done.status == 0 and "using the CPU" in said(done)[0]
    matrix = yaml.safe_load((project.folder / "matrix.yaml").read_text())
    project.repository, (row,) = matrix["repository"], matrix["images"]
    refused = project.rows(row | {"archs": ["sm_35"]}).run("build", expect=1).cell
    assert causes(refused)[0] == "no-kernel-for-gpu"
    with (project.folder / "Dockerfile").open("a") as file:
        file.write("RUN rm /usr/local/cuda/lib64/libcudnn*\n")
    assert "cudnn-mismatch" in causes(project.rows(row).run("build", expect=1).cell)


def test_a_venv_from_another_stage_and_a_user(release):
    assert locked_twin_agrees(*release(VENV, "A100", "import flask, torch"))


def test_uvs_environment(release):
    assert locked_twin_agrees(*release(UV, "cpu", "import jax"))


def test_condas_environment(release):
    assert release(CONDA, "cpu")[1]["framework"] == "onnxruntime"


def test_no_shell(release):
    assert release(NO_SHELL, "cpu")[1]["framework"] == "tensorflow"


@pytest.mark.parametrize("steps", [RED_HAT_TORCH, RED_HAT_JAX], ids=["torch", "jax"])
def test_a_python_laid_out_as_red_hats(release, steps):
    cell = release(RED_HAT + steps, "A100")[1]
    assert cell["archs"]["sm_80"]["verdict"] == "native"
    assert not {"cuda-library-mismatch", "cudnn-mismatch"} & {*causes(cell, "warning")}
