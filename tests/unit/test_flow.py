"""How cells share work, and what the steps hand to each other."""

import subprocess
import sys

import pytest

from imgbuild.lock.lockfile import Lock, Pin
from imgbuild.render.plan import make_plan
from imgbuild.spec.expand import load
from support.cli import ROOT, finish, imgbuild, wait_until

STORED = ROOT / "tests/stored/54e0bfd"


@pytest.mark.parametrize("command", ["check", "lock", "render"])
def test_cells_resolve_at_the_same_time(world, command):
    world.index.fault = "slow"
    rows = ({"name": name, "packages": [name]} for name in "ab")
    process = world.project.rows(*rows).start(command, "--jobs=2")
    try:
        wait_until(lambda: len(world.index.asked) >= 2, 30)  # while the first is unanswered
    finally:
        process.terminate()
    assert finish(process).status == 130


def test_a_shared_failure_names_every_cell_and_no_other(world):
    project = world.project.rows(*({"name": name, "packages": ["absent"]} for name in "ab"))
    cells = project.run("check", expect=1).cells
    assert cells["a-9.9"]["findings"] == cells["b-9.9"]["findings"] != []
    assert "a-9.9" not in str(cells["b-9.9"]) and "remedy" not in cells["b-9.9"]["findings"][0]
    shown = imgbuild("matrix", "check", cwd=project.folder, env=project.env, expect=1).out
    assert "in    a-9.9 and b-9.9" in shown


@pytest.mark.parametrize("options", [[], ["--verbose"]])
def test_an_internal_error_saves_its_traceback(world, monkeypatch, options):
    script = (
        "from imgbuild.workflow.prepare.preparer import Preparer\n"
        "Preparer.check = lambda *_: {}['https://user:hunter22@example.com']\n"
        "from imgbuild.__main__ import main; main()"
    )
    monkeypatch.setenv("IMGBUILD_CACHE", str(world.folder / "cache"))
    command = [sys.executable, "-c", script, "matrix", "check", *options]
    folder = world.project.rows({}).folder
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    (saved,) = world.folder.glob("cache/crashes/*")
    assert done.returncode == 1 and f"traceback in {saved}" in done.stderr
    assert "KeyError" in saved.read_text() and "hunter22" not in saved.read_text() + done.stderr
    assert ("Traceback (most recent" in done.stderr) == bool(options)


def test_cudnn_from_conda_and_as_a_wheel_are_two_steps():
    def pin(name, layer):
        return Pin(name=name, version="8", layer=layer, file=f"{name}-8-0", sha256=("0" * 64,))

    conda = (pin("cudnn", "cuda"), pin("python", "python"))
    lock = Lock(row="", conda=conda, pypi=(pin("nvidia-cudnn-cu11", "cuda"),))
    names = [step.name for step in make_plan(load(STORED / "matrix.yaml").cells[0], lock).installs]
    assert len(set(names)) == len(names) and sum("cudnn" in name for name in names) == 2
