import re

import pytest
import yaml

from imgbuild import catalogue
from imgbuild.model import PLATFORMS
from imgbuild.spec.expand import load
from support import binaries
from support.cli import NO_ENGINE, OFFLINE, ROOT, Project, causes, imgbuild
from support.servers import Index


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, env=OFFLINE)


def tf(version, *archs, **keys):
    return {"framework": "tensorflow", "version": version, "archs": list(archs), **keys}


def proposed(cell):
    fix = next(f["fix"] for f in cell["findings"] if f["severity"] == "error")
    return [yaml.load(row, yaml.BaseLoader) for row in re.findall(r"\{.*?\}", fix)]


REFUSED = {
    "old-and-new": (tf("2.3.0", "GTX 960M", "RTX 3090"), "no-kernel-for-gpu", "2.4.4"),
    "jit": (tf("2.2.0", "GTX 960M"), "slow-ptx-jit", "allow_jit: true"),
    "cuda": (tf("2.0.0", "T4", cuda="10.1"), "cuda-library-mismatch", "built for CUDA 10.0"),
    "cudnn": (tf("2.15.1", "T4", cudnn="8.6"), "cudnn-mismatch", "8.9 or a later"),
    "toolkit": (tf("2.15.1", "T4", driver="470"), "driver-too-old", "525.60.13"),
    "ptx": (tf("2.17.1", "H100", driver="535"), "driver-too-old", "PTX 8.3"),
    "dropped": (tf("2.15.1", "K80"), "no-kernel-for-gpu", "has dropped Kepler"),
    "python": (tf("2.15.1", "T4", python="3.12"), "python-dependency", "3.9, 3.10 and 3.11"),
    "cuda-8": (tf("1.1.0", "sm_61"), "cuda-library-mismatch", "cuda_from"),
    "split": (
        {**tf("2.6.0", "sm_50", "sm_120"), "framework": "torch"},
        "no-kernel-for-gpu",
        "Split",
    ),
    "c": ({**tf("2.4.4", "T4"), "framework": "libtensorflow"}, "unknown-build", "C API"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_its_cause_and_proposes_rows_that_pass(project, case):
    row, cause, words = REFUSED[case]
    cell = project.rows(row).run("check", expect=1).cell
    assert set(causes(cell)) == {cause} and words in str(cell["findings"])
    rows = [{**each, "name": f"row{n}"} for n, each in enumerate(proposed(cell))]
    passed = project.rows(*rows).run("check").cells.values()
    assert {arch for each in passed for arch in each["targets"]} == set(cell["targets"])


def test_jit_is_accepted_when_allowed(project):
    cell = project.rows(tf("2.2.0", "GTX 960M", allow_jit=True)).run("check").cell
    assert cell["archs"]["sm_50"] == {
        "verdict": "jit",
        "min_driver": "418.39",
        "basis": "predicted",
    }


def test_kernels_tuned_for_a_few_gpus_are_no_warning(project):
    row = {**tf("2.16.0", "T4", "RTX 3090"), "framework": "torch"}
    assert causes(project.rows(row).run("check").cell, "warning") == []


def test_old_targets_hold_cudnn_back(project):
    rows = [
        {"framework": "jax", "version": "0.10.2", "archs": [a, "sm_120"], "name": a}
        for a in ("sm_61", "sm_86")
    ]
    old, new = (
        c["stacks"][0]["installed"]["cudnn"]
        for c in project.rows(*rows).run("check").cells.values()
    )
    assert old.startswith("9.10.") and int(new.split(".")[1]) > 10


def test_an_uncatalogued_release_is_measured_once_and_passes_only_then(tmp_path):
    cache = {"IMGBUILD_CACHE": str(tmp_path / "cache")}
    project = Project(tmp_path, env=cache).rows(
        {"framework": "torch", "version": "9.9", "archs": 86}
    )
    assert project.run("check", env=OFFLINE, expect=3).cell["status"] == "error"
    binaries.torch_wheel(tmp_path, "9.9")
    with Index(tmp_path) as index:
        online = {**NO_ENGINE, "UV_DEFAULT_INDEX": index.url}
        index.fault = "corrupt"
        assert "Hash mismatch" in project.run("check", env=online, expect=3).json["error"]
        index.fault, index.asked = "down", []
        project.run("lock", env=online, expect=3)
        assert len(index.asked) == 3
        index.fault = None
        assert project.run("check", env=online).cell["archs"]["sm_86"]["verdict"] == "native"
    assert project.run("check", env=OFFLINE).cell["archs"]["sm_86"]["verdict"] == "native"


def test_the_users_own_wheel_is_what_is_judged(project, tmp_path):
    row = {"framework": "torch", "version": "2.6.0", "archs": 90}
    for sass, cause in (((50, 80), "no-kernel-for-gpu"), ((), "cpu-only-build")):
        wheel = binaries.torch_wheel(tmp_path, sass=sass)
        assert causes(project.rows({**row, "wheel": wheel.name}).run("check", expect=1).cell) == [
            cause
        ]


@pytest.mark.slow
def test_the_catalogue_refuses_no_example():
    """With no index, a row passes if it is only a framework, and otherwise cannot be judged."""
    for path in [ROOT / "matrix.yaml", *ROOT.glob("examples/*/matrix.yaml")]:
        done = imgbuild("matrix", "check", "--json", "-f", path, env=OFFLINE, expect=None)
        for row in load(path).cells:
            cell = done.cells[row.id]
            if cell["status"] == "passed":
                assert "unknown" not in {
                    cell["archs"][arch]["verdict"] for arch in row.targets.archs
                }
            else:
                asked = row.requirements.packages
                needs_index = asked.named or asked.sources or asked.conda or row.targets.cpu
                assert cell["status"] == "error" and needs_index


def test_the_catalogue_is_hashed_and_its_table_has_every_release():
    names = [path.stem for path in catalogue.SHIPPED.iterdir()]
    entries = [a for name in names for each in PLATFORMS for a in catalogue.builds(name, each)]
    assert all(re.fullmatch("[0-9a-f]{64}", entry.sha256) for entry in entries)
    table = imgbuild("catalogue", "table", env=OFFLINE).out
    listed = re.findall(r"^\| torch (\S+)", table, re.M)
    assert listed == [each.version for each in catalogue.builds("torch")] != []
    assert "| tensorflow 2.3.0 | 10.1 | 7.6 | - | N | N | - | N |" in table
