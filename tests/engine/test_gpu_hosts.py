"""What a real engine gives a container. No engine here has a GPU."""

import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from docker.errors import NotFound

from support.binaries import fatbin, library
from support.cli import Project, finish, imgbuild
from support.skips import does_not_apply

IN_CSV_MODE = "invoking the NVIDIA Container Runtime Hook directly is not supported"
WHEN_ROOTLESS = (
    "nvidia-container-cli: mount error: failed to add device rules: operation not permitted"
)
SHM = "import shutil; print(shutil.disk_usage('/dev/shm').total >> 20)"


def test_run_gives_enough_shared_memory_unless_told_otherwise(tiny_tag):
    assert imgbuild("run", tiny_tag, "python", "-c", SHM).out == "8192\n"
    assert imgbuild("run", "--shm-size=1g", tiny_tag, "python", "-c", SHM).out == "1024\n"


@pytest.mark.on_each_engine
def test_an_engine_with_no_gpus_is_not_taken_to_have_them(project):
    if Path("/dev/nvidiactl").exists():
        does_not_apply("this host has a GPU")
    done = project.rows({}).run("build", "--device=gpu", expect=3)
    assert "the engine has no GPUs" in done.json["error"]


def write_cdi_spec(engine, driver, **more):
    """The spec gives the container the stand-in driver, as NVIDIA's gives it the real one."""
    mount = {"hostPath": str(driver), "containerPath": "/standin", "options": ["bind", "ro"]}
    edits = {"env": ["STANDIN_GPUS=86", "LD_LIBRARY_PATH=/standin"], "mounts": [mount], **more}
    device = {"name": "all", "containerEdits": edits}
    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device]}
    (engine.folder / "etc/cdi/nvidia.json").write_text(json.dumps(spec))


@pytest.mark.long
@pytest.mark.parametrize("kind", ["overlay2", "podman"])
@pytest.mark.parametrize("has_spec", [True, False])
def test_an_engine_that_has_only_cdi(client, tiny_tag, new_engine, driver, kind, has_spec):
    engine = new_engine(kind=kind)
    (engine.folder / "etc/cdi").mkdir(parents=True)
    if has_spec:
        write_cdi_spec(engine, driver)
    with engine:
        (image,) = engine.client.images.load(b"".join(client.api.get_image(tiny_tag)))
        found = imgbuild("run", image.id, "imgbuild-doctor", "--json", env=engine.env).json
    assert found["case"] == ("served" if has_spec else "no-driver")


def refusing_engine(new_engine, folder, refusal):
    """Docker 28 with a stand-in for NVIDIA's hook, which refuses every `--gpus`."""
    hook = folder / "nvidia-container-runtime-hook"
    hook.write_text(f"#!/bin/sh\necho '{refusal}' >&2; exit 1\n")
    hook.chmod(0o755)
    engine = new_engine(kind="containerd", path=str(folder))
    (engine.folder / "etc/cdi").mkdir(parents=True)
    return engine


def test_cdi_is_tried_after_a_refusal_and_the_tests_join_the_devices_group(
    project, new_engine, driver, tmp_path
):
    engine = refusing_engine(new_engine, tmp_path, IN_CSV_MODE)
    null = {"type": "c", "major": 1, "minor": 3}  # only the group `video` may use it, as on Jetson
    node = {"path": "/dev/standin", "fileMode": 0o660, "uid": 0, "gid": 44, **null}
    write_cdi_spec(engine, driver, deviceNodes=[node])
    with engine:
        project.rows({"user": "app"}).run("build", "--device=cpu", env=engine.env)
        name = f"{project.repository}:torch-2.6.0"
        done = imgbuild(
            "run", name, "sh", "-c", ": >/dev/standin && imgbuild-doctor --json", env=engine.env
        )
        assert done.json["case"] == "served"
        since = int(time.time())
        created = engine.client.events(since=since, filters={"event": "create"}, decode=True)
        testing, groups = project.start("test", env=engine.env), None
        while groups is None:
            with suppress(NotFound):
                made = engine.client.api.inspect_container(next(created)["Actor"]["ID"])
                if "IMGBUILD_DEVICE=gpu" in made["Config"]["Env"]:
                    groups = made["HostConfig"]["GroupAdd"] or []
        finish(testing, 1)  # a stand-in driver computes nothing
    assert groups == ["44"]


def test_an_engine_that_refuses_both_ways_fails_no_image_and_says_why(
    project, new_engine, tmp_path
):
    with refusing_engine(new_engine, tmp_path, WHEN_ROOTLESS) as engine:
        cell = project.rows({}).run("build", env=engine.env).cell
        on_gpu = [test for test in cell["tests"] if test["device"] == "gpu"]
        assert {test["status"] for test in on_gpu} == {"skipped"}
        assert "device rules" in on_gpu[0]["detail"] and "no-cgroups" in str(cell["findings"])
        assert "no-cgroups" in imgbuild("run", cell["image"]["id"], "true", env=engine.env).err
        refused = project.run("test", "--device=gpu", env=engine.env, expect=3)
        assert "no-cgroups" in refused.json["error"]


def test_gpu_tests_run_in_an_image_with_no_python_and_no_shell(base, new_engine, driver, tmp_path):
    """The engine gives the stand-in driver, so the tests run, and no verdict becomes `tested`."""
    source = (
        "#include <dlfcn.h>\n#include <stdlib.h>\n"
        'int main(int n, char **_) { return n > 1 || !dlopen("libcuda.so.1", 1) '
        "|| *getenv(\"IMGBUILD_DEVICE\") != 'g'; }"
    )
    row = {"name": "app", "dockerfile": "Dockerfile", "archs": [86], "start_test": False}
    project = Project(tmp_path / "app", defaults=row, env={"IMGBUILD_NETWORK": "host"})
    dockerfile = f'FROM {base}\nCOPY app libkernels.so /\nRUN ["rm", "/bin/sh"]\n'
    project.write({"Dockerfile": dockerfile, "libkernels.so": library(fatbin((80,)))})
    subprocess.run(
        ["gcc", "-xc", "-", "-o", project.folder / "app"], input=source, text=True, check=True
    )
    engine = refusing_engine(new_engine, tmp_path, IN_CSV_MODE)
    write_cdi_spec(engine, driver)
    with engine:
        rows = (
            {"name": "good", "gpu_tests": [["/app"]]},
            {"name": "bad", "gpu_tests": [["/app", "x"]]},
        )
        cells = project.rows(*rows).run("build", env=engine.env, expect=1).cells
    tests = {
        name: [(t["name"], t["device"], t["status"]) for t in c["tests"]]
        for name, c in cells.items()
    }
    assert tests == {"good": [("/app", "gpu", "passed")], "bad": [("/app x", "gpu", "failed")]}
    assert cells["good"]["archs"]["sm_86"]["basis"] == "measured"
