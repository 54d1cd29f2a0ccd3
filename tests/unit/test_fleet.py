"""Platforms, CPU images and the project's own tags, as far as no engine is needed."""

import re

import pytest
import yaml

from imgbuild import catalogue
from imgbuild.errors import BadInput
from imgbuild.model import AMD64, ARM64, ImageRef, ReleaseState, RunRecord, Support
from imgbuild.report.tags_page import render_tags_page
from imgbuild.spec.expand import load
from support import binaries
from support.cli import NO_ENGINE, OFFLINE, Project, causes, imgbuild
from support.servers import Index

BOTH = ["linux/amd64", "linux/arm64"]
TORCH = {"framework": "torch", "version": "2.6.0", "archs": ["T4"]}


def cells(folder, *rows, release=None):
    Project(folder, defaults=TORCH).rows(*rows)
    return load(folder / "matrix.yaml", release).cells


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"archs": ["T4", "cpu"]}, {AMD64: ("sm_75",)}),
        ({"archs": ["CPU"]}, {AMD64: ()}),
        ({"archs": ["DGX Spark"]}, {ARM64: ("sm_121",)}),
        ({"archs": ["GH200", "T4"]}, {AMD64: ("sm_75",), ARM64: ("sm_90",)}),
        ({"platforms": BOTH}, {AMD64: ("sm_75",), ARM64: ()}),
        ({"platforms": "aarch64"}, {ARM64: ("sm_75",)}),
        ({"archs": {"arm64": ["L4"], "linux/amd64": "cpu"}}, {AMD64: (), ARM64: ("sm_89",)}),
        ({"archs": {"arm64": ["L4"]}, "platforms": BOTH}, {AMD64: (), ARM64: ("sm_89",)}),
    ],
)
def test_each_card_goes_to_its_platform_and_one_with_none_is_for_the_cpu(tmp_path, row, expected):
    made = cells(tmp_path, row)
    assert {cell.platform: cell.targets.archs for cell in made} == expected
    assert all(c.id == "torch-2.6.0" and c.targets.cpu != bool(c.targets.archs) for c in made)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([{"platforms": ["linux/s390x"]}], "not a platform"),
        ([{"archs": {"arm64": ["L4"]}, "platforms": ["amd64"]}], "not among `platforms`"),
        ([{"tags": ["{day}"]}], "is not a tag"),
        ([{"tags": ["a-20260101-0123456789ab"]}], "cannot be a tag"),
        ([{"version": ["2.5.1", "2.6.0"], "tags": ["{release}"]}], "both have the tag"),
        ([{"name": "a"}, {"name": "b", "tags": ["a-2.6.0"]}], "both have the tag"),
    ],
)
def test_what_is_refused(tmp_path, rows, said):
    with pytest.raises(BadInput, match=said):
        cells(tmp_path, *rows)


def test_a_tag_is_left_out_until_it_has_all_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", "c0ffee" * 6 + "abcd")
    row = {"tags": ["{release}-cpu", "{id}-{commit}", "torch{version}"]}
    (nightly,), (released,) = cells(tmp_path, row), cells(tmp_path, row, release="1.2.3")
    always = ["torch-2.6.0-c0ffeec0ffee", "torch2.6.0"]
    assert [*nightly.own_tags("2.6.0").values()] == always
    assert [*released.own_tags("2.6.0").values()] == ["1.2.3-cpu", *always]
    two = cells(tmp_path, {"name": "a", "tags": "x"}, {"repository": "other", "tags": "x"})
    assert [cell.repository for cell in two] == ["imgbuild", "other"]


def test_markers_in_a_projects_files_are_read_for_each_platform(tmp_path):
    (tmp_path / "requirements.txt").write_text(
        "torch==2.6.0; platform_machine == 'x86_64'\ntorch==2.5.1; platform_machine == 'aarch64'"
    )
    made = cells(tmp_path, {"platforms": BOTH, "requirements": ["requirements.txt"]})
    bounds = [cell.requirements.bounds_on("framework")[0].specifier for cell in made]
    assert bounds == ["==2.6.0", "==2.5.1"]


def test_a_fleet_too_wide_for_one_build_gets_two_rows_that_pass(tmp_path):
    project = Project(tmp_path, env=OFFLINE)
    row = TORCH | {"name": "asr", "version": "latest"}
    row["archs"] = ["GTX 1080", "T4", "H100", "RTX 5090"]
    (fix,) = {f["fix"] for f in project.rows(row).run("check", expect=1).cell["findings"]}
    rows = list(map(yaml.safe_load, re.findall(r"\{[^{}]+\}", fix)))
    served = {id_: cell["targets"] for id_, cell in project.rows(*rows).run("check").cells.items()}
    assert served == {"asr-latest": ["sm_75", "sm_90", "sm_120"], "asr-legacy-latest": ["sm_61"]}


def test_init_writes_the_rows_for_such_a_fleet(tmp_path):
    cards = ["--arch=GTX 1080", "--arch=T4,RTX 5090", "--driver=580"]
    done = imgbuild("init", "--json", *cards, cwd=tmp_path, env=OFFLINE)
    assert list(done.cells) == ["torch-latest", "torch-legacy-latest"]
    assert {cell.targets.driver for cell in load(tmp_path / "matrix.yaml").cells} == {"580"}


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"framework": "tensorflow", "version": "2.19.1", "archs": ["GH200"]}, "torch, jax"),
        ({"archs": ["GH200"]}, "2.11 or later"),
        ({"version": "2.11.0", "archs": ["Jetson Orin"]}, "JetPack"),
        ({"version": "2.11.0", "archs": ["GH200"], "platforms": ["amd64"]}, "linux/arm64"),
    ],
)
def test_where_arm_has_no_build_the_refusal_says_what_exists(tmp_path, row, said):
    cell = Project(tmp_path, env=OFFLINE).rows(TORCH | row).run("check", expect=1).cell
    assert causes(cell) == ["platform-mismatch"] and said in cell["findings"][0]["fix"]


def test_arm_cards_are_judged_by_the_arm_wheels(tmp_path):
    row = TORCH | {"version": "2.11.0", "archs": ["T4", "GH200", "DGX Spark", "Jetson Thor"]}
    cell = Project(tmp_path, env=OFFLINE).rows(row).run("check").cell
    on_x86, on_arm = ({a: s["verdict"] for a, s in p["archs"].items()} for p in cell["platforms"])
    assert {on_arm[arch] for arch in ("sm_90", "sm_110", "sm_121")} == {"native"}
    assert (on_x86["sm_75"], on_arm["sm_75"]) == ("native", "unsupported")
    assert cell["archs"] == cell["platforms"][0]["archs"]


def test_the_catalogue_counts_the_arm_kernels_as_cuobjdump_does():
    """These are from `cuobjdump --list-elf` of CUDA 13, on that wheel's library."""
    (build,) = (each for each in catalogue.builds("torch", ARM64) if each.version == "2.11.0")
    (main,) = (lib.main for lib in build.libraries if lib.name == "libtorch_cuda.so")
    tuned = {"90a": 4, "100a": 59, "103a": 59, "110a": 59, "120a": 1, "121a": 1}
    assert main.sass() == dict.fromkeys(("80", "90", "100", "110", "120"), 444) | tuned


def test_with_pytorchs_index_out_of_reach_a_cpu_row_is_never_a_cuda_build(tmp_path):
    env = NO_ENGINE | {"IMGBUILD_TORCH_INDEX": OFFLINE["IMGBUILD_TORCH_INDEX"]}
    project = Project(tmp_path, env=env).rows(TORCH | {"archs": ["cpu"]})
    for command in ("check", "lock"):
        assert "IMGBUILD_TORCH_INDEX" in project.run(command, expect=3).err


@pytest.fixture
def on_cpu(tmp_path):
    (tmp_path / "wheels").mkdir()
    binaries.cpu_torch_wheel(tmp_path / "wheels", AMD64)
    with Index(tmp_path / "wheels") as index:
        env = NO_ENGINE | {"IMGBUILD_TORCH_INDEX": index.url}
        yield Project(tmp_path, defaults=TORCH | {"archs": ["cpu"]}, env=env)


def test_pins_of_the_cuda_build_give_the_same_version_for_the_cpu(on_cpu):
    pins = f"torch==2.6.0+cu124 --hash=sha256:{'0' * 64}\nnvidia-cublas-cu12\ntriton==3.2.0\nsix"
    on_cpu.write({"requirements.txt": pins})
    cell = on_cpu.rows({"version": "latest", "requirements": ["requirements.txt"]}).run("lock").cell
    locked = on_cpu.locked()
    assert locked["torch"] == "2.6.0+cpu" and "six" in locked
    assert not [name for name in locked if name.startswith(("nvidia", "triton"))]
    assert any("CPU build" in finding["message"] for finding in cell["findings"])
    assert {support["verdict"] for support in cell["archs"].values()} == {"unsupported"}
    on_cpu.run("check", env=OFFLINE)


def test_only_a_package_that_cannot_load_without_cuda_is_refused(on_cpu):
    code, links = binaries.fatbin((75,)), ["libcudart.so.12"]
    files = {
        "linked": {"linked/_C.so": binaries.library(code, source="int PyInit__C;", needed=links)},
        "extension": {"extension/ops.so": binaries.extension(code)},
        "choosy": {
            "choosy/__init__.py": "",
            "choosy/libgpu.so": binaries.library(code, needed=links),
            "choosy/libcpu.so": binaries.library(),
        },
    }
    wheels = [binaries.wheel(on_cpu.folder, name, "1", each) for name, each in files.items()]
    row = {"packages": [f"./{wheel.name}" for wheel in wheels]}
    found = on_cpu.rows(row).run("check", expect=1).cell["findings"]
    assert {f["package"] for f in found if f["severity"] == "error"} == {"linked", "extension"}
    assert "without: [linked]" in next(f["fix"] for f in found if f["package"] == "linked")


def test_the_release_is_in_no_rendered_file_and_comes_after_steps_that_do_not_name_it(on_cpu):
    env = {"EARLY": "v{release}", "LATE": '{release} "$x" {other}'}
    on_cpu.rows({"env": env, "run": ["echo $EARLY"]}).run("lock")
    text = (on_cpu.folder / "images/torch-2.6.0/Dockerfile").read_text()
    assert text.index("ENV EARLY=") < text.index('"run", "run-1.sh"') < text.index("ENV LATE=")
    assert r'ENV LATE="${IMGBUILD_RELEASE} \"\$x\" {other}"' in text and "NVIDIA_" not in text
    on_cpu.run("render", "--check", env={"IMGBUILD_RELEASE": "1.2.3"})


def test_a_tags_node_affinity_takes_just_the_nodes_that_it_serves():
    def native(driver):
        return Support(verdict="native", min_driver=driver, basis="measured")

    image = ImageRef(tags=("r/x:a-1", "r/x:latest"), digest="sha256:0")
    shared = {"id": "a-1", "framework": "torch", "version": "1", "status": "passed"}
    shared["release_state"] = ReleaseState(index=image, pull_bytes=3 * 10**9)
    archs = {"sm_75": native("525.60.13"), "sm_86": native("525.60.13"), "sm_120": native("570.26")}
    refused = {"sm_80": Support(verdict="jit", min_driver="550", basis="measured")}
    page = render_tags_page(
        [
            RunRecord(**shared, archs=archs | refused, targets=("sm_75",)),
            RunRecord(**shared, archs=refused, platform=ARM64, is_cpu=True),
        ]
    )
    assert "`docker run --gpus all r/x:latest`" in page and "3.00 GB to pull" in page
    (required,) = yaml.safe_load(page.split("```")[1][4:])["affinity"]["nodeAffinity"].values()

    def takes(*values):
        keys = ("arch", "compute.major", "compute.minor", "driver-version.major")

        def holds(each):
            value = next(v for k, v in zip(keys, values, strict=True) if each["key"].endswith(k))
            is_in = str(value) in each["values"]
            return is_in if each["operator"] == "In" else value > int(each["values"][0])

        return any(all(map(holds, t["matchExpressions"])) for t in required["nodeSelectorTerms"])

    assert takes("amd64", 7, 5, 525) and takes("amd64", 12, 0, 570) and takes("arm64", 0, 0, 0)
    assert not any(takes("amd64", *node) for node in [(7, 0, 580), (8, 0, 580), (12, 0, 565)])
