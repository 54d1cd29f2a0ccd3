"""Images in the shapes that other projects publish, which an audit must judge rightly."""

import io
import json
import tarfile

import pytest

from imgbuild.model import AMD64
from imgbuild.oci.description import Description
from imgbuild.render.archive import make_tar
from imgbuild.scan import readers
from imgbuild.scan.layers import read_layer
from imgbuild.seal.identity import hash_image
from support.binaries import fatbin, library
from support.cli import causes
from support.world import audit

SITE = "usr/local/lib/python3.11/site-packages"
KERNELS = {"app/libkernels.so": library(fatbin((75,)), flags=["-nostdlib"])}
CONF = {
    "etc/ld.so.conf": b"include /etc/ld.so.conf.d/*.conf\n",
    "etc/ld.so.conf.d/x86_64-linux-gnu.conf": b"# Multiarch\n/usr/local/lib/x86_64-linux-gnu\n/lib/x86_64-linux-gnu\n",
}


def audit_image(tmp_path, files, *options, env=(), expect):
    config = {"architecture": "amd64", "config": {"Env": list(env)}}
    listed = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    saved = {"manifest.json": listed, "config.json": config}
    members = {name: json.dumps(data).encode() for name, data in saved.items()}
    (tmp_path / "image.tar").write_bytes(make_tar(members | {"layer.tar": make_tar(files)}))
    return audit(tmp_path / "image.tar", "--arch=75", *options, expect=expect)


@pytest.mark.parametrize(
    ("conf", "env", "shadows"),
    [
        ("z-cuda-stubs.conf", [], False),  # as TensorFlow's images have it
        (None, [], False),  # `ldconfig FOLDER` was run once
        ("000_cuda.conf", [], True),
        (None, ["LD_LIBRARY_PATH=/stubs"], True),
    ],
)
def test_a_driver_in_the_image_counts_only_if_it_comes_before_the_hosts(
    tmp_path, conf, env, shadows
):
    files = KERNELS | CONF | {"stubs/libcuda.so.1": library(soname="libcuda.so.1")}
    files["etc/ld.so.cache"] = b"glibc-ld.so.cache1.1\0libcuda.so.1\0/stubs/libcuda.so.1\0"
    files |= {f"etc/ld.so.conf.d/{conf}": b"/stubs\n"} if conf else {}
    found = audit_image(tmp_path, files, env=env, expect=int(shadows))
    assert causes(found) == ["driver-library-mismatch"] * shadows


def test_an_empty_requirement_makes_the_toolkit_demand_the_cuda_version(tmp_path):
    env = ["CUDA_VERSION=12.8.1", "NVIDIA_REQUIRE_CUDA="]
    *_, finding = audit_image(tmp_path, KERNELS, "--driver=550", env=env, expect=1)["findings"]
    assert finding["cause"] == "driver-too-old" and "Unset" not in finding["fix"]
    audit_image(tmp_path, KERNELS, "--driver=550", env=[*env, "NVIDIA_DISABLE_REQUIRE=1"], expect=0)


@pytest.mark.parametrize(
    ("version", "beside", "passes"),
    [("1.22.0", None, True), ("1.20.1", "torch", True), ("1.20.1", None, False)],
)
def test_onnx_runtime_can_take_cuda_from_wheels(tmp_path, version, beside, passes):
    provider = library(fatbin((75,)) * 3, needed=["libcudart.so.12"])
    files = {f"{SITE}/onnxruntime/capi/libonnxruntime_providers_cuda.so": provider}
    files[f"{SITE}/nvidia/cuda_runtime/lib/libcudart.so.12"] = library(soname="libcudart.so.12")
    for name in filter(None, ("onnxruntime_gpu", beside)):
        files[f"{SITE}/{name}-{version}.dist-info/METADATA"] = (
            f"Name: {name}\nVersion: {version}\n".encode()
        )
    found = audit_image(tmp_path, files, expect=int(not passes))
    assert ("preload_dlls" in str(found["findings"])) == passes


def test_an_image_may_hold_a_file_past_the_limit_for_archives(monkeypatch):
    monkeypatch.setattr(readers, "MAX_MEMBER", 10)
    for budget in (None, readers.Budget("an image", is_image=True)):
        layer = read_layer(io.BytesIO(make_tar({"model.safetensors": bytes(100)})), budget)
        assert layer.sizes == {"/model.safetensors": 100}


def identity(*layers, **settings):
    """Each layer maps a name to its content and to its header's fields."""

    def read(members):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, (data, fields) in members.items():
                member = tarfile.TarInfo(name).replace(**fields)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        return read_layer(io.BytesIO(packed.getvalue()), None)

    return hash_image(Description(platform=AMD64, config=settings, layers=()), map(read, layers))


def test_an_images_identity_is_its_files_and_settings_without_their_times():
    one, empty = {"app/a": (b"one", {})}, (b"", {})
    same = [
        identity(one),
        identity({"app/a": (b"one", {"mtime": 5})}, Hostname="the builder's"),
        identity({"app/a": (b"two", {}), "tmp/x/y": empty}, one | {"tmp/.wh.x": empty}),
        identity({"app/b": empty}, {"app/.wh..wh..opq": empty} | one),
    ]
    others = [
        identity({"app/a": (b"two", {})}),
        identity({"app/a": (b"one", {"mode": 0o755})}),
        identity({"app/a": (b"one", {"uid": 1})}),
        identity(one, User="app"),
    ]
    assert len(set(same)) == 1 and len({*same, *others}) == 5
    compiled = (identity({"a.pyc": (bytes(8) + time + b"code", {})}) for time in (b"1234", b"5678"))
    assert len(set(compiled)) == 1
