"""GPU features, variables and the project's own GPU code, on stand-ins of the real files' shape."""

import shutil
import zipfile

import pytest

from imgbuild.audit.dockerfile_image import audit_dockerfile_image
from imgbuild.scan.environment import Environment
from imgbuild.scan.readers import read_path
from imgbuild.spec.expand import load
from support import binaries
from support.binaries import fatbin, library
from support.cli import Project

SITE = "usr/local/lib/python3.11/site-packages"
CUDNN, CUDA = f"{SITE}/nvidia/cudnn/lib", f"{SITE}/nvidia/cu12/lib"
CONDITION = "cuda>=12.8 brand=tesla,driver>=535,driver<536 brand=tesla,driver>=550,driver<551"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    root, wheels = tmp_path_factory.mktemp("image"), tmp_path_factory.mktemp("wheels")
    for wheel in binaries.featured_torch_wheels(wheels):
        zipfile.ZipFile(wheel).extractall(root / SITE)
    for path in ("usr/bin/gcc", "usr/local/include/python3.11/Python.h"):
        (root / path).parent.mkdir(parents=True)
        (root / path).write_text("a stand-in")
    (root / "lib64").mkdir()
    (root / "lib64/libc.so.6").write_bytes(library(soname="libc.so.6", flags=["-nostdlib"]))
    return root


@pytest.fixture
def root(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "root")


def audit(root, env=(), **keys):
    """Judge a folder as the image of a Dockerfile row, all of whose files the Dockerfile added."""
    row = {"name": "app", "dockerfile": "Dockerfile", "archs": ["T4", "H100"], **keys}
    project = Project(root.parent / "project").write({"Dockerfile": "FROM scratch"}).rows(row)
    (cell,) = load(project.folder / "matrix.yaml").cells
    tree = read_path(root)
    tree.kind, tree.env = "image", {"PATH": "/usr/bin", **dict(env)}
    for table in (tree.files, tree.links, tree.sizes):
        moved = {path.removeprefix(str(root)): entry for path, entry in table.items()}
        table.clear()
        table |= {p: binaries.moved(entry, p) for p, entry in moved.items()}
    python = Environment(program="python", version="3.11", site=f"/{SITE}", folders=(f"/{SITE}",))
    return audit_dockerfile_image(cell, tree, python, (), set(tree.sizes)).assessment


def errors(assessment):
    return [finding.cause for finding in assessment.findings if finding.severity == "error"]


def broken(assessment):
    return {name for name, feature in assessment.features.items() if feature.status == "broken"}


def test_a_sound_image_has_every_feature(root):
    assessment = audit(root, features={"compile": True})
    assert not errors(assessment) and len(assessment.features) == 10
    assert {feature.status for feature in assessment.features.values()} == {"ok"}


@pytest.mark.parametrize("how", ["removed", "emptied", "cut short"])
@pytest.mark.parametrize(
    ("path", "cause", "features"),
    [
        (f"{CUDNN}/libcudnn_heuristic.so.9", "cudnn-mismatch", {"convolution", "attention"}),
        (f"{CUDNN}/libcudnn_adv.so.9", "cudnn-mismatch", {"rnn"}),
        (
            f"{CUDA}/libnvrtc-builtins.so.12.4",
            "cuda-library-mismatch",
            {"runtime-kernels", "attention"},
        ),
        (f"{CUDA}/libnvrtc.so.12", "cuda-library-mismatch", {"runtime-kernels", "attention"}),
        (f"{CUDA}/libcusolver.so.11", "cuda-library-mismatch", {"linalg"}),
        (f"{SITE}/torch/lib/libtorch_cuda_linalg.so", "cuda-library-mismatch", {"linalg"}),
    ],
)
def test_a_lost_library_breaks_its_features(root, path, cause, features, how):
    content = (root / path).read_bytes()
    (root / path).unlink()
    if how != "removed":
        (root / path).write_bytes(content[:2000] if how == "cut short" else b"")
    assessment = audit(root)
    assert broken(assessment) == features
    assert [each for each in errors(assessment) if each != "unknown-build"] == [cause]
    if how == "removed":
        excused = audit(root, features=dict.fromkeys(features, False))
        assert not errors(excused) and broken(excused) == features


def test_a_package_that_is_gone_with_its_record(root):
    for path in (*root.glob(f"{CUDA}/libnvrtc*"), *root.glob(f"{SITE}/nvidia_cuda_nvrtc*/*")):
        path.unlink()
    assert errors(audit(root)) == ["cuda-library-mismatch"]


def test_a_system_cudnn_needs_its_parts_too(root):
    shutil.rmtree(next(root.glob(f"{SITE}/nvidia_cudnn*")))
    shutil.move(root / CUDNN, root / "usr/lib")
    assert not errors(audit(root))
    (root / "usr/lib/libcudnn_adv.so.9").unlink()
    assert (errors(audit(root)), broken(audit(root))) == (["cudnn-mismatch"], {"rnn"})


def test_an_older_cudnn_in_front_gives_one_finding(root):
    for path in shutil.copytree(root / CUDNN, root / "opt").iterdir():
        path.rename(f"{path}.0.1")
        path.symlink_to(f"{path.name}.0.1")
    found = audit(root, {"LD_LIBRARY_PATH": "/opt"}).findings
    assert [f.severity for f in found if f.cause == "cudnn-mismatch"] == ["error"]


@pytest.mark.parametrize(
    ("lost", "env", "cause"),
    [
        (f"{SITE}/triton/backends/nvidia/bin/ptxas", {}, "ptxas-missing"),
        ("usr/local/include/python3.11/Python.h", {}, "compiler-missing"),
        ("usr/bin/gcc", {}, "compiler-missing"),
        ("nothing", {"CC": ""}, "compiler-missing"),
        (f"{SITE}/triton*/**/*", {}, "python-dependency"),
    ],
)
def test_compile_is_shown_as_broken_and_fails_only_if_it_is_asked_for(root, lost, env, cause):
    for path in filter(lambda path: path.is_file(), list(root.glob(lost))):
        path.unlink()
    assert not errors(audit(root, env)) and broken(audit(root, env)) == {"compile"}
    assert errors(audit(root, env, features={"compile": True})) == [cause]


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "gpus-hidden"),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, "gpus-hidden"),
        ({"IMGBUILD_DEVICE": "cpu"}, "gpus-hidden"),
        ({"CUDA_FORCE_PTX_JIT": "1"}, "no-kernel-for-gpu"),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, None),
        ({"JAX_PLATFORMS": "cpu"}, None),
    ],
)
def test_a_variable_that_keeps_the_gpus_from_being_used(root, env, cause):
    assessment = audit(root, env)
    assert errors(assessment) == [cause] * bool(cause)
    assert assessment.archs["sm_90"].verdict == ("unsupported" if cause else "native")


@pytest.mark.parametrize(
    ("card", "driver", "starts"),
    [
        ("T4", "550", True),
        ("T4", "545", False),
        ("RTX 2080", "550", False),
        ("RTX 2080", "570", True),
    ],
)
def test_the_start_condition_depends_on_the_card(root, card, driver, starts):
    assessment = audit(root, {"NVIDIA_REQUIRE_CUDA": CONDITION}, archs=[card], driver=driver)
    assert errors(assessment) == ["driver-too-old"] * (not starts)
    assert [assessment.archs[a].min_driver[:3] for a in ("sm_75", "sm_90")] == ["570", "535"]


def test_loose_gpu_code_must_support_the_targets_unless_it_is_optional(root):
    (root / "usr/bin/libops.so").write_bytes(library(fatbin((75,))))
    (finding,) = (f for f in audit(root).findings if f.severity == "error")
    assert (finding.cause, finding.package, finding.arch) == (
        "no-kernel-for-gpu",
        "libops",
        "sm_90",
    )
    assert not errors(audit(root, optional=["libops"]))


def test_programs_that_differ_by_an_architecture_count_as_one(root):
    note = b"Cuda compilation tools, release 13.0, V13.0.88\0\0"
    for number in (75, 90):
        code = binaries.wrap(binaries.entry(2, number, payload=note))
        (root / f"usr/bin/server-{number}").write_bytes(library(code))
    assessment = audit(root)
    assert not errors(assessment) and assessment.archs["sm_90"].min_driver.startswith("580")


@pytest.mark.parametrize(
    ("name", "tag", "is_a_dependency", "is_refused"),
    [
        ("ops", "py3-none-any", False, True),
        ("ops", "cp311-cp311-linux_x86_64", True, True),
        ("ops", "cp311-cp311-manylinux_2_28_x86_64", True, False),
        ("flash-attn", "cp311-cp311-linux_x86_64", False, False),
    ],
)
def test_which_added_packages_are_required(root, tmp_path, name, tag, is_a_dependency, is_refused):
    files = {"ops/__init__.py": "", "ops/_C.so": binaries.extension(fatbin((75,)))}
    wheels = [binaries.wheel(tmp_path, name, "1", files, tag=tag)]
    wheels += [binaries.wheel(tmp_path, "app", "1", {}, [name])] * is_a_dependency
    for wheel in wheels:
        zipfile.ZipFile(wheel).extractall(root / SITE)
    assert errors(audit(root)) == ["no-kernel-for-gpu"] * is_refused
