"""Packages that nobody has listed, judged from their files by `check` and by `audit`."""

import hashlib
import json
import os
import tarfile

import pytest

from support import binaries
from support.binaries import extension, fatbin, library
from support.cli import OFFLINE, causes
from support.world import audit

WIDE, NEW = fatbin((50, 60, 70, 75, 80, 90)), fatbin((80, 90))


def versions(holder):
    return {package["name"]: package["version"] for package in holder["packages"]}


def refused(holder):
    return [f["arch"] for f in holder["findings"] if f["severity"] == "error"]


@pytest.mark.parametrize(
    ("files", "unserved"),
    [
        ({"_C.so": WIDE * 2, "_fast.so": fatbin(("90a",)) * 40}, []),
        ({"libmain.so": NEW * 30, "libkit.so": fatbin((75, 80, 90)) * 50, "small.so": WIDE}, [50]),
        ({"_ops.so": WIDE, "_tuned.so": fatbin(("90a", "100f", "120f")) * 9}, []),
        ({"kernels.bin": fatbin((75, 80, 90)) * 2}, [50]),
        ({"libkit_cuda124.so": NEW, "libkit_cuda118.so": WIDE}, [50, 75]),
        ({"ops_sm50.so": fatbin((50,)), "ops_sm75.so": fatbin((75,))}, []),
    ],
    ids=["the largest is optional", "nor the widest", "tuned", "any name", "by CUDA", "by GPU"],
)
def test_which_library_decides(world, files, unserved):
    wheel = world.add("kit", "1", {name: library(code) for name, code in files.items()})
    found = world.both(wheel, 50, 75, expect=int(bool(unserved)))
    assert refused(found) == [f"sm_{arch}" for arch in unserved]
    assert all(found["archs"][arch]["verdict"] == "unsupported" for arch in refused(found))


@pytest.mark.parametrize(
    ("files", "cause", "words"),
    [
        (
            {"_C.so": lambda: extension(WIDE, "_ZN2at5otherEv")},
            "python-dependency",
            "another torch",
        ),
        (
            {"_C.so": lambda: extension(WIDE, needed=["libcudart.so.13"])},
            "cuda-library-mismatch",
            ".13",
        ),
        (
            {f"libkit_cuda{n}.so": lambda: library(WIDE) for n in (118, 121)},
            "cuda-library-mismatch",
            "no library for CUDA 12.4",
        ),
    ],
)
def test_what_cannot_load(world, files, cause, words):
    wheel = world.add("kit", "1", {name: make() for name, make in files.items()})
    (finding,) = world.both(wheel, 75, expect=1)["findings"]
    assert (finding["cause"], finding["package"]) == (cause, "kit") and words in finding["message"]
    assert causes(world.check(0, packages=["kit"], optional=["kit"]), "warning") == [cause]


def test_a_system_library_names_its_debian_package(world):
    module = library(source="void PyInit_view(void) {}", needed=["libGL.so.1"])
    world.add("viewer", "1", {"view.so": module})
    (finding,) = world.check(1, packages=["viewer"])["findings"]
    assert finding["cause"] == "system-library-missing" and "apt: [libgl1]" in finding["fix"]
    assert world.check(0, packages=["viewer"], apt=["libgl1"])["findings"] == []


def test_a_dependency_may_do_without_a_plain_library(world):
    builds = {f"libcore{n}.so": library(WIDE, needed=[f"libavcodec.so.{n}"]) for n in (58, 59)}
    world.add("codec", "1", builds)
    world.add("app", "1", {}, ["codec"])
    assert causes(world.check(0, packages=["app"]), "warning") == ["system-library-missing"]
    assert causes(world.check(1, packages=["codec"])) == ["system-library-missing"]


def test_a_gpu_packages_dependency_warns_once_and_does_not_limit(world):
    world.add("kit", "1", {"_C.so": library(NEW)})
    world.add("app", "1", {"_C.so": library(WIDE)}, ["kit"])
    cell = world.check(0, packages=["app"], archs=[50, 75])
    assert causes(cell, "warning") == ["no-kernel-for-gpu"]
    assert cell["archs"]["sm_50"]["verdict"] == "native"
    assert world.check(0, packages=["app"], without=["kit"], archs=[50])["findings"] == []


def test_the_step_back_does_not_download_every_release(world):
    fitting, other = extension(WIDE), extension(WIDE, "_ZN2at5laterEv")
    for number in range(1, 61):
        world.add("kit", str(number), {"_C.so": fitting if number <= 17 else other})
    cell = world.check(0, packages=["kit"])
    assert versions(cell)["kit"] == "17" and "chose kit 17, since kit 60" in cell["changes"][0]
    assert len(list(world.folder.glob("cache/measured-*/kit_*"))) < 20
    assert "`kit==17`" in world.check(1, packages=["kit==60"])["findings"][0]["fix"]


def test_a_package_steps_back_for_the_targets_and_latest_for_the_package(world):
    world.add("kit", "1", {"_C.so": library(WIDE)}, ["torch<10"])
    world.add("kit", "2", {"_C.so": library(NEW)})
    binaries.torch_wheel(world.folder, "10.0", sass=(75, 80, 90))
    assert versions(world.check(0, packages=["kit"]))["kit"] == "1"
    for version, archs, resolved in (
        ("latest", 75, "10.0"),
        ("latest", 50, "9.9"),
        ("9.*", 75, "9.9"),
    ):
        cell = world.check(0, version=version, archs=archs, index=world.index.url)
        assert (cell["version"], cell["resolved"]) == (version, resolved)
    cell = world.check(0, version="latest", packages=["kit==1"], index=world.index.url)
    assert (cell["id"], cell["resolved"]) == ("torch-latest", "9.9")


def test_a_library_that_is_opened_by_name_is_added(world):
    opens = 'const char name[] = "libcurand.so.10";'
    world.add("kit", "1", {"_C.so": library(WIDE, source=opens, needed=["libcudart.so.12"])})
    for name, version in (
        ("curand", "10.3"),
        ("cuda-runtime", "12.4.1"),
        ("cuda-runtime", "12.9.1"),
    ):
        world.add(f"nvidia-{name}-cu12", version, {})
    cell = world.check(0, framework="cuda", version="12.4", packages=["kit"])
    assert cell["packages"][0]["needs"] == ["libcudart.so.12", "libcurand.so.10"]
    assert "nvidia-curand-cu12" in cell["changes"][0] and "cuda-runtime" in cell["changes"][0]
    without = {"packages": ["kit"], "without": ["nvidia-curand-cu12"]}
    assert causes(world.check(1, framework="cuda", version="12.4", **without)) == [
        "cuda-library-mismatch"
    ]


def test_a_package_that_compiles_is_judged_by_its_compiler(world):
    wheel = world.add("jitter", "1", {"bin/ptxas": binaries.ptxas("11.4")})
    assert refused(world.both(wheel, 75, 90, expect=1)) == ["sm_90"]


def test_packages_that_overwrite_each_other(world):
    for name in ("one", "two"):
        binaries.wheel(world.folder, name, "1", {"shared/core.py": name})
    (finding,) = world.check(1, packages=["one", "two"])["findings"]
    assert "overwrite" in finding["message"] and "without: [two]" in finding["fix"]


def test_stray_files_and_builds_for_other_releases_are_no_fault(world):
    for name in ("one", "two"):
        files = {"build_backend.py": name, f"{name}/a.py": "a", f"{name}/b.py": "b"}
        binaries.wheel(world.folder, name, "1", files, ["addon"])
    other = extension(symbol="_ZN2at5otherEv")
    world.add("addon", "1", {"libaddon_torch24.so": other, "libaddon_torch25.so": other})
    assert world.check(0, packages=["one", "two"])["findings"] == []


def test_offline_what_is_not_measured_is_named(world):
    world.add("kit", "1", {"_C.so": library(NEW)})
    world.check(1, packages=["kit==1"])
    cell = (
        world.project.rows({"packages": ["kit==1", "other"]})
        .run("check", env=OFFLINE, expect=1)
        .cell
    )
    assert refused(cell) == ["sm_75"] and "other and its packages" in str(cell["findings"])


def test_the_oldest_driver_of_a_lone_wheel(world):
    named = library(WIDE, source='const char name[] = "libcublas.so.12";')
    found = audit(world.add("kit", "1", {"_C.so": named}), "--arch=75", "--driver=410", expect=1)
    assert causes(found) == ["driver-too-old"]
    silent = world.add("kit", "2", {"_C.so": library(fatbin((50, 75)))})
    assert causes(audit(silent, "--arch=75", "--driver=410", expect=0), "warning") == [
        "unknown-build"
    ]
    caller = world.add("kit", "3", {"_C.so": library(source='const char n[] = "libcuda.so.1";')})
    assert audit(caller, "--arch=75", expect=1)["archs"]["sm_75"]["verdict"] == "unknown"


def test_platforms(world):
    code = library(WIDE)
    arm = world.add("kit", "1", {"_C.so": code[:18] + b"\xb7" + code[19:]})
    found = audit(arm, "--arch=H100", expect=1)
    assert (found["platform"], causes(found)) == ("linux/arm64", ["platform-mismatch"])
    assert audit(arm, "--arch=GH200", expect=0)["findings"] == []
    assert causes(audit(world.torch, "--arch=GH200", expect=1)) == ["platform-mismatch"]
    assert causes(world.check(1, archs=["GH200"])) == ["platform-mismatch"]


@pytest.mark.parametrize("cache", [".cache/uv/archive-v0/abc", "pkgs/libcublas-12.2-h0_0"])
def test_a_cache_is_not_an_installation(world, cache):
    site = world.install(*binaries.tensorflow_wheels(world.folder))
    home, cublas = world.folder / "env", "nvidia/cublas/lib/libcublas.so.12"
    (home / cache / cublas).parent.mkdir(parents=True)
    os.link(site / cublas, home / cache / cublas)
    assert audit(home, "--arch=50", expect=0)["findings"] == []
    (site / cublas).unlink()
    assert causes(audit(home, "--arch=50", expect=1)) == ["cuda-library-mismatch"]


def test_an_oci_layout_with_a_deleted_file(world, tmp_path):
    site = world.install(world.torch, world.add("kit", "1", {"_C.so": library(NEW)}))
    blobs = tmp_path / "layout/blobs/sha256"
    blobs.mkdir(parents=True)
    with tarfile.open(blobs / "a", "w:gz") as first, tarfile.open(blobs / "b", "w") as second:
        first.add(site, "usr/lib/python3.11/site-packages")
        second.addfile(tarfile.TarInfo("usr/lib/python3.11/site-packages/.wh.kit"))
    (blobs / "c").write_text('{"architecture": "amd64"}')
    (tmp_path / "layout/oci-layout").write_text("{}")
    (tmp_path / "layout/index.json").write_text('{"manifests": [{"digest": "sha256:m"}]}')
    for layers, names in (("a", ["torch", "kit"]), ("ab", ["torch"])):
        listed = [{"digest": f"sha256:{name}"} for name in layers]
        (blobs / "m").write_text(json.dumps({"config": {"digest": "sha256:c"}, "layers": listed}))
        assert list(versions(audit(tmp_path / "layout", expect=None))) == names
    (blobs / "b").unlink()
    assert "not a whole image" in audit(tmp_path / "layout", expect=2)["error"]


def test_an_index_that_states_no_hashes(world):
    wheel = world.add("kit", "1", {})
    world.index.states_hashes = False
    (world.project.folder / "r.txt").write_text(f"-f {world.index.url}/kit/\nkit")
    assert world.check(0, requirements=["r.txt"])["findings"] == []
    kept = (world.folder / "cache").rglob(f"*{hashlib.sha256(wheel.read_bytes()).hexdigest()}*")
    assert list(kept)


def test_compiling_is_proposed_only_where_there_is_an_sdist(world):
    world.add("kernels", "1.0", {"_C.so": binaries.extension(fatbin((80,)))})
    assert "from_source" not in world.check(1, packages=["kernels"])["findings"][0]["fix"]
    files = {"PKG-INFO": "Metadata-Version: 2.2\nName: kernels\nVersion: 1.0\n", "k.cu": ""}
    with tarfile.open(world.folder / "kernels-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(binaries.package_folder(world.folder / "src", "kernels", files), "kernels-1.0")
    assert "`from_source: [kernels]`" in world.check(1, packages=["kernels"])["findings"][0]["fix"]
    for tool in ("wheel", "packaging", "ninja", "psutil"):
        world.add(tool, "1", {})
    cell = world.check(0, packages=["kernels"], from_source=["kernels"])
    assert cell["archs"]["sm_75"]["verdict"] == "unknown"
