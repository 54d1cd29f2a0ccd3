"""Packages beside each other and on their base, judged by `check` and by `audit`."""

import os

import pytest

from imgbuild.reference import facts
from support import binaries
from support.binaries import extension, fatbin, library
from support.cli import OFFLINE, causes
from support.world import audit

WIDE, NEW = fatbin((50, 60, 70, 75, 80, 90)), fatbin((80, 90, 100))
MODULE = "void PyInit__C(void) {}"
STACK = ["-Wl,-z,execstack"]
LLVM = "void _ZN4llvm2cl6Option11addArgumentEv(void) {}"
CUDA = {"framework": "cuda", "version": "12.4"}


def holding(*texts, code=b"", source="", **options):
    """A library with these strings among its constants."""
    constants = "".join(f'const char text{n}[] = "{text}";' for n, text in enumerate(texts))
    return library(code, source=constants + source, **options)


def required(cell):
    return [package["name"] for package in cell["packages"] if package["required"]]


def test_the_kernels_that_a_plain_package_runs_on_are_required(world):
    kit = world.add("kit", "1", {"_C.so": library(NEW)})
    between = world.add("between", "1", {}, ["kit"])
    app = world.add("app", "1", {}, ["between"])
    site = world.install(world.torch, app, between, kit)
    found = audit(site, "--arch=75", "--require=app", expect=1)
    for cell in (found, world.check(1, packages=["app"])):
        assert required(cell) == ["torch", "kit"] and causes(cell) == ["no-kernel-for-gpu"]
    assert required(world.check(0, packages=["app"], optional=["kit"])) == ["torch"]


def test_only_the_extras_that_are_asked_for_count(world):
    world.add("kit", "1", {"_C.so": library(NEW)})
    world.add("other", "1", {"_C.so": library(WIDE)}, ["kit"])
    world.add("app", "1", {}, ["kit; extra == 'gpu'"])
    assert "kit" in required(world.check(1, packages=["app[gpu]"]))
    assert "kit" not in required(world.check(0, packages=["app", "other"]))


def test_an_accelerator_among_the_dependencies_is_not_required(world):
    world.add("kit", "1", {"_C.so": library(WIDE)})
    world.add("hopper", "1", {"_C.so": library(fatbin(("90a",)))})
    world.add("app", "1", {}, ["kit", "hopper"])
    cell = world.check(0, packages=["app"])
    assert required(cell) == ["torch", "kit"]
    assert {finding["severity"] for finding in cell["findings"]} <= {"info"}


def test_a_package_that_works_without_its_libraries(world):
    files = {"_C.so": extension(fatbin(("90a",)), "_ZN2at5otherEv")}
    assert world.both(world.add("torchao", "1", files), 80, expect=0)["findings"] == []


def test_a_package_opens_the_nvrtc_of_the_rows_cuda(world):
    world.add("kit", "1", {"_C.so": holding(*(f"libnvrtc.so.{n}" for n in (11, 12, 13)))})
    world.add("nvidia-cuda-nvrtc-cu12", "12.4.1", {})
    cell = world.check(0, **CUDA, archs=[70], packages=["kit"])
    assert cell["packages"][0]["needs"] == ["libnvrtc.so.12"]


@pytest.mark.parametrize(
    ("calls", "driver"),
    [(["nvrtcGetPTX"], "550.54.14"), (["nvrtcGetPTX", "nvrtcGetCUBIN"], "525.60.13")],
)
def test_ptx_from_nvrtc_needs_a_driver_as_new(world, calls, driver):
    world.add("kit", "1", {"_C.so": holding("libnvrtc.so.12", *calls)})
    world.add("nvidia-cuda-nvrtc-cu12", "12.4.1", {})
    assert world.check(0, **CUDA, packages=["kit"])["archs"]["sm_75"]["min_driver"] == driver


def test_bindings_need_the_driver_of_their_cuda(world):
    for version in ("12.9", "13.0"):
        world.add("cuda-bindings", version, {"_C.so": library(source=MODULE)})
    cell = world.check(1, packages=["cuda-bindings==13.0"], driver=550)
    assert causes(cell) == ["driver-too-old"] and "==12.9`" in cell["findings"][0]["fix"]


def test_nvidias_wheels_for_two_cudas(world):
    wheels = [world.add(f"nvidia-nccl-cu{major}", "2.29", {}) for major in (12, 13)]
    world.add("app", "1", {}, ["nvidia-nccl-cu13"])
    site = world.install(world.torch, *wheels)
    named = world.check(1, packages=["nvidia-nccl-cu12", "nvidia-nccl-cu13"])
    for cell in (named, audit(site, expect=1)):
        (finding,) = cell["findings"]
        assert (
            finding["cause"] == "cuda-library-mismatch" and "[nvidia-nccl-cu13]" in finding["fix"]
        )
    brought = world.check(0, packages=["nvidia-nccl-cu12", "app"])
    assert brought["changes"][0].startswith("left out nvidia-nccl-cu13")


def test_a_second_framework_needs_its_cudnn_minor(world):
    binaries.tensorflow_wheels(world.folder)
    binaries.cudnn_wheel(world.folder, "8.6.0")
    cell = world.check(1, packages=["tensorflow==2.15.1", "nvidia-cudnn-cu12==8.6.0"])
    (finding,) = (each for each in cell["findings"] if each["cause"] == "cudnn-mismatch")
    assert 'cudnn: "8.9"' in finding["fix"]


def test_an_extension_from_before_numpy_2(world):
    world.add("numpy", "2.0", {})
    old = ("_ARRAY_API", "numpy.core._multiarray_umath")
    for name, texts in (("old", old), ("new", (*old, "numpy._core._multiarray_umath"))):
        world.add(name, "1", {"_C.so": holding(*texts, source=MODULE)}, ["numpy"])
    world.add("app", "1", {}, ["old"])
    assert world.check(0, packages=["new", "numpy==2.0"])["findings"] == []
    assert causes(world.check(1, packages=["app", "numpy==2.0"])) == ["python-dependency"]
    assert world.check(0, packages=["app"])["changes"] == ["chose numpy<2 for old"]


@pytest.mark.parametrize(("flags", "expected"), [([], ["symbol-clash"]), (["-Wl,-Bsymbolic"], [])])
def test_a_library_that_would_call_tensorflows_llvm(world, flags, expected):
    world.add("tensorflow", "2.21.0", {"libtensorflow_cc.so.2": library(WIDE)})
    world.add("kit", "1", {"_C.so": library(WIDE, source=MODULE + LLVM, flags=flags)})
    assert causes(world.check(packages=["tensorflow", "kit"])) == expected


def test_an_executable_stack(world):
    wheel = world.add("kit", "1", {"_C.so": library(WIDE, flags=STACK)})
    row = {"packages": ["kit"], "base": "debian:trixie-slim"}
    assert causes(world.check(1, **row)) == ["executable-stack"]
    assert world.check(0, packages=["kit"])["findings"] == []
    assert world.check(0, **row, env={"GLIBC_TUNABLES": "glibc.rtld.execstack=2"})["findings"] == []
    assert causes(audit(wheel, expect=0), "warning") == ["executable-stack"]


def test_a_newer_glibc_than_the_base_has(world):
    calls = "int getpid(void), close_range(int, int, int); void *entry[] = {getpid, close_range};"
    world.add("kit", "1", {"_C.so": library(WIDE, source=calls)})
    cell = world.check(1, packages=["kit"], base="ubuntu:20.04")
    assert causes(cell) == ["glibc-too-old"] and "2.34" in cell["findings"][0]["message"]
    assert world.check(0, packages=["kit"], base="ubuntu:22.04")["findings"] == []


@pytest.mark.parametrize(
    ("base", "glibc"),
    [
        ("python:3.10-slim", "2.41"),
        ("python:3.10-slim-bookworm", "2.36"),
        ("nvidia/cuda:12.4.1-runtime-ubuntu22.04", "2.35"),
        ("debian:12-slim@sha256:13", "2.36"),
        ("example.com/team/base:1", None),
    ],
)
def test_the_glibc_of_a_base(base, glibc):
    assert facts.glibc_of(base) == glibc


def test_a_package_that_runs_nvcc_needs_the_compiler(world):
    world.add("pycuda", "1", {})
    binaries.wheel(world.folder, "nvidia-curand-cu12", "10.3", {})
    assert causes(world.check(1, packages=["pycuda"], compiler=False)) == ["nvcc-missing"]


def test_the_cpu_build_of_a_gpu_package(world):
    world.add("lightgbm", "1", {"lib_lightgbm.so": library()})
    world.add("lightgbm", "2", {"lib_lightgbm.so": library(WIDE)})
    assert causes(world.check(1, **CUDA, packages=["lightgbm==1"])) == ["cpu-only-build"]
    assert causes(world.check(0, packages=["lightgbm==1"]), "warning") == ["cpu-only-build"]
    assert world.check(0, **CUDA, packages=["lightgbm==2"])["findings"] == []


def test_drivers_that_are_too_new(world):
    world.add("warp-lang", "1.7.1", {"warp.so": library(WIDE, needed=["libcuda.so.1"])})
    assert causes(world.check(1, packages=["warp-lang"], driver=580)) == ["driver-too-new"]
    assert causes(world.check(1, archs=["GTX 1080"], driver=590)) == ["driver-too-new"]


def test_a_fault_of_one_card_spares_its_architecture(world):
    def check(card, expect):
        row = {"version": "2.3.1", "archs": [card]}
        return world.project.rows(row).run("check", env=OFFLINE, expect=expect).cell

    assert check("H100", 0)["findings"] == []
    assert "version: 2.5.1" in check("NVIDIA H20", 1)["findings"][0]["fix"]


def test_an_extension_is_found_between_releases_that_do_not_fit(world):
    for number in range(1, 21):
        code = extension() if number == 11 else extension(WIDE, "_ZN2at5otherEv")
        world.add("codec", str(number), {"_C.so": code})
    assert "chose codec 11," in world.check(0, packages=["codec"])["changes"][0]


def test_a_search_that_reaches_its_limit_says_so(world):
    other = extension(WIDE, "_ZN2at5otherEv")
    for number in range(1, 200):
        world.add("kit", str(number), {"_C.so": other})
    row = {"packages": ["kit"]}
    done = world.project.rows(row).run("check", env={"IMGBUILD_SEARCH_RELEASES": "3"}, expect=1)
    assert "within 3 releases or 6000 MB" in done.cell["findings"][0]["fix"]
    assert "was built for another torch; looking" in done.err


def test_a_small_wheel_is_searched_for_before_a_large_one(world):
    other = extension(WIDE, "_ZN2at5otherEv")
    for name, data in (("big", os.urandom(1 << 20)), ("small", b"")):
        world.add(name, "1", {"_C.so": extension(WIDE)})
        world.add(name, "2", {"_C.so": other, "table.bin": data})
    changes = world.check(0, packages=["big", "small"])["changes"]
    assert [each.split(",")[0] for each in changes[:2]] == ["chose small 1", "chose big 1"]


def test_a_refusal_from_the_catalogue_downloads_nothing(world):
    for version in ("1.4.0", "2.7.0", "2.8.1"):
        binaries.torch_wheel(world.folder, version)
    (world.folder / world.torch.name).unlink()
    world.add("kit", "1", {})
    cell = world.check(1, version="latest", archs=["GTX 1080", "RTX 5090"], packages=["kit"])
    assert "Split the row" in cell["findings"][0]["fix"]
    assert not [path for path in world.index.asked if path.startswith("/files/")]


@pytest.mark.parametrize(
    ("name", "is_warned_of"), [("libcurand.so.10", False), ("libcusparse.so.12", True)]
)
def test_one_library_in_the_wheels_of_two_cudas(world, name, is_warned_of):
    site = world.install(world.torch)
    for folder in ("cu13", name[3:].partition(".")[0]):
        (site / "nvidia" / folder / "lib").mkdir(parents=True, exist_ok=True)
        (site / "nvidia" / folder / "lib" / name).write_bytes(library(soname=name))
    assert ("present twice" in str(audit(site, "--arch=75", expect=0)["findings"])) == is_warned_of


@pytest.mark.parametrize(
    ("folders", "is_warned_of"),
    [
        (("kit/lib/cu12", "kit/lib/cu13"), False),
        (("kit/cuda12/lib", "kit/cuda13/lib"), False),
        (("kit/lib/cu12", "other/lib/cu13"), True),
        (("kit/lib/cu12", "kit/lib"), True),
    ],
)
def test_a_package_may_hold_one_build_for_each_cuda(world, folders, is_warned_of):
    site, name = world.install(world.torch), "libnccl_ep.so.0"
    for folder in folders:
        (site / folder).mkdir(parents=True, exist_ok=True)
        (site / folder / name).write_bytes(library(soname=name))
    assert ("present twice" in str(audit(site, "--arch=75", expect=0)["findings"])) == is_warned_of


def test_a_package_under_a_linked_nvidia_folder_owns_its_kernels(world):
    files = {"nvidia/kit/__init__.py": "", "nvidia/kit/libkit.so": library(NEW)}
    site = world.install(world.torch, binaries.wheel(world.folder, "nvidia-dali-kit", "1", files))
    (site / "nvidia").rename(world.folder / "env/wheels")
    (site / "nvidia").symlink_to("../../../wheels")
    found = audit(world.folder / "env", "--arch=75", "--require=nvidia-dali-kit", expect=1)
    assert "nvidia-dali-kit" in required(found) and causes(found) == ["no-kernel-for-gpu"]


def test_a_release_for_another_torch_that_only_a_row_tells_of(world):
    for version in ("0.9.1", "0.12.0"):
        world.add("torchcodec", version, {"_C.so": extension()})
    cell = world.both(world.folder / "torchcodec-0.9.1-py3-none-any.whl", 75, expect=1)
    assert causes(cell) == ["python-dependency"] and "torchcodec==0.12.0" in str(cell["findings"])


def test_a_package_that_needs_a_newer_torch_steps_back(world):
    binaries.torch_wheel(world.folder, "2.9.9", sass=(75,))
    for version in ("0.17.0", "0.18.0"):
        world.add("torchao", version, {"_C.so": extension(NEW)})
    cell = world.check(0, version="2.9.9", packages=["torchao"])
    assert "chose torchao 0.17.0" in cell["changes"][0]


def test_cusolver_is_held_back_to_its_cublas(world):
    binaries.wheel(world.folder, "nvidia-cublas-cu12", "12.8.4.1", {})
    for version in ("11.7.3.90", "11.7.5.82"):
        newest = binaries.wheel(world.folder, "nvidia-cusolver-cu12", version, {})
    named = ["nvidia-cublas-cu12", "nvidia-cusolver-cu12"]
    assert "nvidia-cusolver-cu12<11.7.4" in world.check(0, packages=named)["changes"][0]
    pinned = world.check(1, packages=[named[0], f"{named[1]}==11.7.5.82"])
    site = world.install(world.torch, newest, *world.folder.glob("nvidia_cublas*"))
    for found in (pinned, audit(site, "--arch=75", expect=1)):
        assert causes(found) == ["cuda-library-mismatch"]


def test_a_jit_target_is_told_of_allow_jit(world):
    world.add("kit", "1", {"_C.so": library(fatbin((50,), (50,)))})
    assert "allow_jit" in world.check(1, packages=["kit"])["findings"][0]["fix"]


def test_a_lone_wheel_with_no_kernels_is_named(world):
    found = audit(world.add("codec", "1", {"_C.so": extension()}), expect=1)
    assert required(found) == ["codec"] and found["findings"][0]["package"] == "codec"


def test_a_named_package_is_settled_before_the_frameworks_companions(world):
    world.add("numpy", "2.0", {})
    for version, requires in (("1", []), ("2", ["numpy<2"])):
        world.add("kit", version, {"_C.so": library(WIDE)}, requires)
    assert world.check(0, packages=["kit"])["packages"][1]["version"] == "2"
