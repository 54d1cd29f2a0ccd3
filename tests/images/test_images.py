"""Real frameworks with no driver, and with a stand-in driver. Nothing here runs on a GPU."""

import json
import os
import shutil
from pathlib import Path

import pytest
import requests

from support.cli import causes, imgbuild
from support.containers import derive, said, shell
from support.servers import PrivateEngine, Registry

every_image = pytest.mark.every_image
SITE = "/opt/conda/lib/python3.11/site-packages"
LISTS = "python -c \"import tensorflow as tf; print(len(tf.config.list_physical_devices('GPU')))\""


def verdicts(cell):
    return {
        (p["name"], p["version"], p["required"]): [s["verdict"] for s in p["archs"].values()]
        for p in cell["packages"]
    }


def check_image(project, driver, unserved="35"):
    """What every image promises."""
    cell = project.cell
    predicted = project.run("check", "--only", cell["id"]).cell
    assert {a: {**s, "basis": "measured"} for a, s in predicted["archs"].items()} == cell["archs"]
    for key in ("built_for", "installed"):
        assert predicted["stacks"][0][key] == cell["stacks"][0][key]
    assert set(causes(cell, "warning")) == set(causes(predicted, "warning"))
    assert verdicts(predicted) == verdicts(cell)
    statuses = {test["name"]: test["status"] for test in cell["tests"] if test["device"] == "cpu"}
    names = [f"load {p['name']}" for p in cell["packages"][1:] if p["required"]]
    names += ["conv2d", "embedding"] if cell["framework"] != "cuda" else []
    names += ["triton", "torch-compile"] if cell["framework"] == "torch" else []
    assert {statuses[name] for name in (*names, "cuda-libraries")} == {"passed"}
    with shell(cell["image"]["id"], driver) as run:
        for world, lines in (({}, 0), ({"gpus": unserved}, 1), ({"fault": "crash"}, 1)):
            done = run("imgbuild-smoke --json", **world)
            assert (done.status, len(said(done))) == (0, lines), done.err
            assert {test["device"] for test in json.loads(done.out)["tests"]} == {"cpu"}
            assert run("imgbuild-smoke", **world, IMGBUILD_DEVICE="gpu").status == 1
        major = int(cell["stacks"][0]["built_for"]["cuda"].split(".")[0])
        level = f"{max(major, 12)}090"  # a late driver for its CUDA
        between = ["sm_75"] if cell["archs"]["sm_75"]["verdict"] == "native" else []
        script = "imgbuild-exec sh -c 'echo ${CUDA_VISIBLE_DEVICES-all}'"
        for arch in {*cell["targets"], *between}:
            gpus = arch.removeprefix("sm_")
            assert run(script, gpus=gpus, STANDIN_LEVEL=level).out == "all", arch
            hidden = run(script, gpus=gpus, STANDIN_LEVEL="9000")
            assert hidden.out == "", arch
            assert cell["archs"][arch]["min_driver"] in hidden.err
    print(cell["id"], cell["image"]["size"], statuses)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry
    shutil.rmtree(registry.storage)


class TestTensorFlow:
    @pytest.fixture(scope="class")
    @classmethod
    def project(cls, building, registry):
        with building(None, "tensorflow-2.15.1", f"{registry.host}/ml") as project:
            yield project

    def test_the_image(self, project, driver):
        check_image(project, driver)
        assert {"name": "ptxas", "status": "passed"}.items() <= project.cell["tests"][4].items()

    def test_tensorflow_lists_the_gpus_that_it_serves(self, project, driver):
        with shell(project.cell["image"]["id"], driver) as run:
            assert run(LISTS, gpus="50,75,86").out == "3"
            assert run(LISTS, gpus="35,86").out == "1"
            assert run("pip check && tensorboard --version").status == 0

    @every_image
    def test_audit_finds_each_fault_in_a_real_image(self, client, project, driver):
        steps = f"""RUN cd {SITE} && rm -r nvidia/cufft nvidia/cuda_nvcc && mv nvidia/cusolver /opt \\
  && cp -rL nvidia/cuda_runtime /opt && mv /opt/cuda/wheels/nvidia_cudnn* /tmp \\
  && sed -i 's/^Version: .*/Version: 8.6.0.163/' nvidia_cudnn*/METADATA \\
  && cp -r nvidia_cudnn* /opt/cuda/wheels
COPY libcuda.so.1 /usr/lib/
ENV CUDA_VERSION=12.2.0"""
        files = {"libcuda.so.1": (driver / "libcuda.so.1").read_bytes()}
        image = derive(client, project.cell["image"]["id"], steps, files)
        found = imgbuild("audit", image.id, "--arch=50", "--json", expect=1).json
        image.remove()
        messages = " ".join(finding["message"] for finding in found["findings"])
        for words in (
            "absent",
            "off the loader",
            "reject cuDNN",
            "find libdevice",
            "find ptxas",
            "shadow",
            "twice",
            "from starting",
        ):
            assert words in messages

    @every_image
    def test_pick_then_run_on_a_clean_engine(self, base, project):
        project.run("publish", "--only", "tensorflow-*")
        picked = imgbuild(
            "pick", project.repository, "--gpu", "GTX 960M", "--driver", "550", "--json"
        )
        with PrivateEngine(base) as engine:
            done = imgbuild(
                "run", picked.json["tags"][0]["image"], "imgbuild-smoke", env=engine.env
            )
        assert done.out.count("cpu  passed") == 5


@every_image
@pytest.mark.parametrize(
    ("example", "cell_id", "unserved"),
    [
        (None, "torch-2.6.0", "35"),
        ("tensorflow-legacy", "tensorflow-2.0.0", "86"),
        ("tensorflow-legacy", "tensorflow-2.2.0", "86"),
        ("tensorflow-legacy", "tensorflow-2.3.0", "50"),
        ("libtensorflow", "libtensorflow-2.15.1", "35"),
        ("jupyterhub", "notebook-2.12.0", "120"),
        ("tfjs-node", "tfjs-node-4.22.0", "35"),
        ("linked-driver", "tensorflow-1.13.1", "86"),
        ("jax", "jax-0.10.2", "35"),
        ("onnxruntime", "onnxruntime-1.23.2", "35"),
        ("fine-tuning", "fine-tuning-2.6.0", "35"),
        ("faster-whisper", "whisper-12.8", "35"),
        ("vllm", "vllm-latest", "35"),
    ],
)
def test_examples(building, driver, example, cell_id, unserved):
    with building(example, cell_id) as project:
        check_image(project, driver, unserved)


@every_image
def test_unpinned_extensions_step_back_to_their_torch(building, driver):
    row = {"framework": "torch", "version": "2.6.0", "archs": ["T4"]}
    row |= {"packages": ["torchaudio", "torchvision"]}
    row |= {"tests": ["python -c 'import torchaudio, torchvision; torchvision.ops.nms'"]}
    with building(None, "torch-2.6.0", row=row) as project:
        check_image(project, driver)
        assert "chose torchaudio 2.6.0" in project.cell["changes"][0]


@every_image
def test_a_plain_pip_image_lacks_cuda(client, base):
    steps = """RUN apt-get update -qq && apt-get install -qq --no-install-recommends python3-pip
COPY ca.pem /
RUN pip install -q --cert /ca.pem --break-system-packages --no-cache-dir --no-deps tensorflow==2.15.1"""
    trusted = Path(os.environ.get("SSL_CERT_FILE") or requests.certs.where())
    image = derive(client, base, steps, {"ca.pem": trusted.read_bytes()})
    found = imgbuild("audit", image.id, "--arch=86", "--json", expect=1).json
    image.remove()
    assert set(causes(found)) == {
        "cuda-library-mismatch",
        "cudnn-mismatch",
        "libdevice-missing",
        "ptxas-missing",
    }
