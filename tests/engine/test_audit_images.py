"""Real images that imgbuild did not make: Debian's Python and pip, then one fault each."""

import io
import json

import pytest

from imgbuild.oci.registry import RawManifest
from imgbuild.oci.registry import Registry as Repository
from support import binaries
from support.binaries import library
from support.cli import NO_ENGINE, causes, imgbuild
from support.containers import derive
from support.servers import Registry

SITE = "/usr/local/lib/python3.11/dist-packages"
PIP = "pip install -q --break-system-packages --no-deps --no-index --force-reinstall"
STUB = "COPY libcuda.so.1 /usr/local/cuda/{}/"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for name in ("sound", "old", "linked", "cpu"):
        (folder / name).mkdir()
    binaries.tensorflow_wheels(folder / "sound")
    binaries.cudnn_wheel(folder / "old", "8.6.0.163")
    binaries.tensorflow_wheels(folder / "linked", needed=["libcuda.so.1"])
    binaries.wheel(
        folder / "cpu", "tensorflow", "2.15.1", {"tensorflow/libtensorflow_cc.so.2": library()}
    )
    wheels = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.whl")}
    return wheels | {
        "libcuda.so.1": library(soname="libcuda.so.1"),
        "ptxas": binaries.ptxas("11.0"),
    }


@pytest.fixture(scope="module")
def sound(client, base, files):
    steps = f"""RUN apt-get update -qq && apt-get install -qq --no-install-recommends python3-pip
COPY . /wheels/
RUN {PIP} /wheels/sound/* && rm /wheels/libcuda.so.1"""
    image = derive(client, base, steps, files)
    image.tag("imgbuild-test-plain")  # or removing a child would remove it too
    yield image
    client.images.remove("imgbuild-test-plain")


def test_a_sound_image_has_no_finding(sound):
    found = imgbuild("audit", sound.id, "--arch", "50", "--arch", "86", "--json").json
    assert found["findings"] == [] and found["libraries"][-1]["sass"]["sm_50"] == 3


FAULTS = {
    "absent": (
        f"RUN rm -r {SITE}/nvidia/cufft",
        "error",
        "cuda-library-mismatch",
        "libcufft.so.11, which is absent",
    ),
    "off-path": (
        f"RUN mv {SITE}/nvidia/cublas /opt",
        "error",
        "cuda-library-mismatch",
        "off the loader's path",
    ),
    "cudnn": (f"RUN {PIP} /wheels/old/*", "error", "cudnn-mismatch", "reject cuDNN 8.6"),
    "cpu-only": (f"RUN {PIP} /wheels/cpu/*", "error", "cpu-only-build", "no GPU code"),
    "linked": (
        f"RUN {PIP} /wheels/linked/tensorflow*",
        "warning",
        "driver-not-mounted",
        "links libcuda",
    ),
    "stub": (
        STUB.format("stubs") + "\nENV LD_LIBRARY_PATH=/usr/local/cuda/stubs",
        "error",
        "driver-library-mismatch",
        "shadow",
    ),
    "compat": (STUB.format("compat"), "warning", "driver-library-mismatch", "compat"),
    "ptxas": (
        f"RUN rm {SITE}/nvidia/cuda_nvcc/bin/ptxas",
        "error",
        "ptxas-missing",
        "will not find",
    ),
    "old-ptxas": (
        "COPY ptxas /usr/local/cuda/bin/",
        "error",
        "ptxas-missing",
        "does not know sm_86",
    ),
    "libdevice": (
        f"RUN rm -r {SITE}/nvidia/cuda_nvcc/nvvm",
        "error",
        "libdevice-missing",
        "will not find",
    ),
    "twice": (f"RUN cp -r {SITE}/nvidia/cublas /opt", "warning", "cuda-library-mismatch", "twice"),
    "require": ("ENV NVIDIA_REQUIRE_CUDA=cuda>=12.8", "error", "driver-too-old", "from starting"),
    "legacy": ("ENV CUDA_VERSION=12.2.0", "warning", "driver-too-old", "CUDA_VERSION"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_gives_its_finding(client, sound, files, fault):
    steps, severity, cause, words = FAULTS[fault]
    image = derive(client, sound.id, steps, files)
    try:
        done = imgbuild(
            "audit",
            image.id,
            "--arch=86",
            "--driver=550",
            "--json",
            expect=int(severity == "error"),
        )
    finally:
        image.remove()
    (finding,) = done.json["findings"]
    assert (finding["severity"], finding["cause"]) == (severity, cause) and words in finding[
        "message"
    ]


def test_a_library_that_a_package_loads_only_to_compute(client, sound, tmp_path):
    kernels = {"paddle/libphi.so": library(binaries.fatbin((70, 80)))}
    wheel = binaries.wheel(tmp_path, "paddlepaddle-gpu", "2.6.2", kernels)
    steps = f"COPY . /more/\nRUN {PIP} /more/*.whl"
    image = derive(client, sound.id, steps, {wheel.name: wheel.read_bytes()})
    options = ["--arch=80", "--require=paddlepaddle-gpu", "--json"]
    found = imgbuild("audit", image.id, *options, expect=1).json
    image.remove()
    assert causes(found) == ["cuda-library-mismatch"]
    assert "needs libcurand.so, which the image lacks" in str(found["findings"])


def test_the_loaders_cache_counts(client, sound):
    steps = f"RUN mv {SITE}/nvidia/cublas /opt && echo /opt/cublas/lib >/etc/ld.so.conf.d/x.conf && ldconfig"
    image = derive(client, sound.id, steps)
    assert imgbuild("audit", image.id, "--json").json["findings"] == []
    image.remove()


def test_a_remote_image_is_read_without_an_engine_and_with_its_deletions(client, sound, tmp_path):
    image = derive(client, sound.id, FAULTS["absent"][0])
    with Registry(tmp_path) as registry:
        name = f"{registry.host}/ml:broken"
        image.tag(*name.rsplit(":", 1))
        client.images.push(name)
        local = imgbuild("audit", name, "--json", expect=1).json
        client.images.remove(name)
        assert imgbuild("audit", name, "--json", env=NO_ENGINE, expect=1).json == local
        imgbuild("audit", f"{registry.host}/ml:absent", expect=2)
    assert causes(local) == ["cuda-library-mismatch"]


@pytest.mark.parametrize("asked", ["amd64", "arm64"])
def test_the_platform_that_is_asked_for_is_read_from_an_index(registry, tmp_path, asked):
    """Both in a registry and in an OCI layout."""
    remote, layout = Repository(f"{registry.host}/ml"), tmp_path / "layout"
    (layout / "blobs/sha256").mkdir(parents=True)

    def add(kind, document):
        data = json.dumps({"mediaType": f"application/vnd.oci.image.{kind}.v1+json", **document})
        blob = RawManifest(data.encode())
        (layout / "blobs" / blob.digest.replace(":", "/")).write_text(data)
        if kind == "config":
            remote.upload(blob.digest, io.BytesIO(blob.content))
        else:
            remote.put("both" if kind == "index" else blob.digest, blob)
        return {"mediaType": blob.data["mediaType"], "digest": blob.digest, "size": len(data)}

    entries = []
    for platform in ({"os": "linux", "architecture": cpu} for cpu in ("amd64", "arm64")):
        image = {"schemaVersion": 2, "config": add("config", platform), "layers": []}
        entries.append({**add("manifest", image), "platform": platform})
    index = add("index", {"schemaVersion": 2, "manifests": entries})
    (layout / "index.json").write_text(json.dumps({"manifests": [index]}))
    (layout / "oci-layout").write_text("{}")
    for target in (f"{remote.name}:both", layout):
        options = ("--platform", f"linux/{asked}", "--json")
        found = imgbuild("audit", target, *options, env=NO_ENGINE, expect=1).json
        assert (found["platform"], causes(found)) == (f"linux/{asked}", ["cpu-only-build"])
