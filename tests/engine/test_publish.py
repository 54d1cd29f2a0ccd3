import base64
import json
import os
import shutil
import signal
import sys

import pytest

from imgbuild.engine.client import Engine
from support import binaries
from support.bases import copy_with_label
from support.cli import NOWHERE, causes, finish, imgbuild, start, wait_until
from support.servers import PASSWORD, USER, Registry, small_disk
from support.skips import engine_lacks

A, B = "a-2.6.0", "b-2.6.0"


@pytest.fixture
def project(publisher):
    return publisher


def fresh_runner(project):
    shutil.rmtree(project.folder / ".imgbuild/runs")
    shutil.rmtree(project.folder / ".imgbuild/cells")


@pytest.mark.quick
def test_three_nights(project, registry, new_engine):
    project.rows({"name": "a"}, {"name": "b", "archs": [86], "driver": 550})
    project.run("build")
    assert (
        "would push" in project.run("publish", "--dry-run").cells[A]["note"] and not registry.tags()
    )
    cells = project.run("publish").cells
    first = registry.tags()
    dated = next(tag for tag in first if tag.startswith(f"{A}-"))
    assert len(first) == 4 and first[A] == first[dated] == cells[A]["image"]["digest"]

    with new_engine() as engine:
        fresh_runner(project)
        writes = registry.log().count('"PUT')
        for command in (["build", "--locked", "--skip-published"], ["publish"]):
            assert {c["status"] for c in project.run(*command, env=engine.env).cells.values()} == {
                "skipped"
            }
        assert (
            len(engine.client.images.list(all=True)) == 1
            and registry.log().count('"PUT') == writes > 0
        )

        blobs = registry.log().count('"GET /v2/ml/blobs')
        picked = imgbuild(
            "pick", project.repository, "--gpu", "GTX 960M", "--driver", "550", "--json"
        ).json
        assert [(tag["tag"], tag["verdict"]) for tag in picked["tags"]] == [
            (A, "native"),
            (B, "native"),
        ]
        assert registry.log().count('"GET /v2/ml/blobs') == blobs + 2  # two configs, no layer
        assert (
            imgbuild("run", picked["tags"][0]["image"], "imgbuild-smoke", env=engine.env).out.count(
                "passed"
            )
            == 3
        )
    for wanted in (["--gpu", "H100"], ["--gpu", "T4", "--driver", "470"]):
        assert imgbuild("pick", project.repository, *wanted, "--json", expect=1).json["tags"] == []

    project.rows({"name": "a", "packages": ["six"]}, {"name": "b", "tests": ["false"]})
    project.run("build", "--skip-published", expect=1)
    cells = project.run("publish", expect=1).cells
    third = registry.tags()
    assert (cells[A]["status"], causes(cells[B])) == ("passed", ["smoke-failed"])
    assert third[A] != first[A] and third[B] == first[B] and len(third) == 7

    project.run("rollback", "--only", A)
    assert (
        "rollback" in project.run("publish", "--only", A).cell["note"]
        and registry.tags()[A] == first[A]
    )
    project.run("rollback", "--only", A, expect=2)


def test_releases_out_of_order_a_rollback_and_the_night_after(project, registry):
    def release(name, edition):
        project.write({"edition": edition})
        options = [f"--release={name}"] if name else []
        project.run("build", "--skip-published", *options)
        return project.run("publish", *options).cell

    project.rows({"copy": {"edition": "/"}, "tags": ["{release}", "latest"]})
    good, bad = (release(*each)["image"]["digest"] for each in (("2.0.0", "a"), ("2.0.1", "b")))
    hotfix = release("1.9.1", "c")
    assert hotfix["note"] == "published" and "the tag latest stays" in hotfix["changes"][1]
    assert (
        registry.tags()["latest"] == bad and registry.tags()["1.9.1"] == hotfix["image"]["digest"]
    )
    project.run("rollback", "--only", "torch-2.6.0")
    assert release(None, "b")["note"] == "withdrawn by a rollback"
    assert registry.tags()["latest"] == registry.tags()["torch-2.6.0"] == good


def test_a_night_sees_a_new_base_and_does_not_pass_over_an_outage_of_apt(client, project, base):
    name = f"{project.repository}-base:1"
    project.rows({}).env["IMGBUILD_BASE"] = name
    for night in "12":
        copy_with_label(base, name, {"night": night})
        if night == "1":
            client.images.pull(name)
        project.run("build", "--skip-published")
        assert client.images.get(name).labels["night"] == night
    closed = {"http_proxy": NOWHERE, "https_proxy": NOWHERE, "no_proxy": "127.0.0.1"}
    project.rows({"apt": ["hello"]}).run("lock")
    done = project.run("build", "--locked", "--skip-published", env=closed, expect=3)
    assert "apt cannot say" in done.json["error"]


def test_wheels_by_path_share_a_layer_and_are_published_with_no_index(project, registry):
    wheels = [
        binaries.wheel(project.folder, f"acme-{n}", "1", {f"acme_{n}.py": ""}) for n in range(5)
    ]
    project.rows({"packages": [f"./{wheel.name}" for wheel in wheels]})
    assert project.run("build").err.count("writing the layer wheels") == 1
    assert project.run("publish", env={"UV_DEFAULT_INDEX": NOWHERE}).cell["note"] == "published"


def test_an_image_of_other_inputs_is_not_published(project, registry):
    project.rows({}).run("build")
    assert causes(project.rows({"env": {"A": "1"}}).run("publish", expect=1).cell) == [
        "build-failed"
    ]
    assert not registry.tags()


@pytest.mark.on_each_engine
@pytest.mark.quick
def test_the_gpu_gate(project, registry, new_engine, driver, tmp_path):
    """The GPU machine's toolkit and driver are stand-ins, so its tests can never open the gate."""
    if Engine.from_environment().is_podman:
        engine_lacks("the stand-in toolkit is a hook that only Docker runs")
    shutil.copy(driver / "libcuda.so.1", tmp_path)
    hook = tmp_path / "nvidia-container-runtime-hook"
    hook.write_text(
        f"""#!/usr/bin/env python3
import json, os, shutil, sys
root = json.load(open(json.load(sys.stdin)["bundle"] + "/config.json"))["root"]["path"]
if os.path.exists("{tmp_path}/mount"):
    shutil.copy("{tmp_path}/libcuda.so.1", root + "/usr/lib")
""".replace("/usr/bin/env python3", os.path.realpath(sys.executable))
    )
    hook.chmod(0o755)
    project.rows({"env": {"STANDIN_GPUS": "86"}}).run("build")
    assert "waits" in project.run("publish", "--require-gpu").cell["note"]
    ((dated, digest),) = registry.tags().items()
    builders = shutil.copytree(project.folder / ".imgbuild", tmp_path / "builders")

    with new_engine(path=str(tmp_path)) as engine:
        fresh_runner(project)
        cell = project.run(
            "test", "--candidate", env=engine.env
        ).cell  # a request granted, and no GPU
        assert cell["image"]["digest"] == digest
        assert {test["status"] for test in cell["tests"] if test["device"] == "gpu"} == {"skipped"}
        project.run("test", "--candidate", "--device", "gpu", env=engine.env, expect=3)
        (tmp_path / "mount").touch()
        cell = project.run("test", "--candidate", env=engine.env, expect=1).cell
        assert (
            "not on the GPU" in str(cell["findings"])
            and cell["archs"]["sm_86"]["basis"] == "measured"
        )
        project.run("publish", "--require-gpu", env=engine.env, expect=1)
    assert list(registry.tags()) == [dated]

    # What a passing test on a real GPU would have left.
    record = json.loads((builders / "cells/torch-2.6.0.json").read_text())
    record["archs"]["sm_86"]["basis"] = "tested"
    (project.folder / ".imgbuild/cells/torch-2.6.0.json").write_text(json.dumps(record))
    assert project.run("publish", "--require-gpu").cell["note"] == "published"
    assert registry.tags()["torch-2.6.0"] == digest


def test_tls_and_passwords(make_project, tiny, tmp_path):
    with Registry(tmp_path / "secure", secure=True) as registry:
        project = make_project(f"{registry.host}/ml").rows({})
        project.run("build")
        assert "not trusted" in project.run("publish", expect=3).json["error"]
        project.env |= {"SSL_CERT_FILE": str(registry.certificate), "DOCKER_CONFIG": str(tmp_path)}
        wrong = {
            "IMGBUILD_REGISTRY_USERNAME": USER,
            "IMGBUILD_REGISTRY_PASSWORD": "not-the-password",
        }
        done = project.run("publish", env=wrong, expect=3)
        assert "refused the credentials" in done.json["error"] and "not-the-password" not in str(
            done
        )
        assert not registry.tags()
        done = project.run("publish", env={**wrong, "IMGBUILD_REGISTRY_PASSWORD": PASSWORD})
        assert "torch-2.6.0" in registry.tags() and PASSWORD not in str(done)
        login = {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
        (tmp_path / "config.json").write_text(json.dumps({"auths": {registry.host: login}}))
        assert imgbuild("pick", project.repository, "--gpu", "T4", "--json", env=project.env).json[
            "tags"
        ]


def test_a_registry_killed_in_mid_push(project, registry):
    project.rows({}).run("build")
    publishing = project.start("publish")
    wait_until(lambda: list(registry.storage.rglob("_uploads/*/data")))
    registry.kill()
    assert registry.host in finish(publishing, 3).json["error"]
    assert not registry.start().tags()
    assert project.run("publish").cell["image"]["digest"] == registry.tags()["torch-2.6.0"]


@pytest.mark.long
def test_a_full_registry_disk(make_project, tiny, tmp_path):
    with small_disk(tmp_path / "storage", "100m") as resize, Registry(tmp_path) as registry:
        project = make_project(f"{registry.host}/ml").rows({})
        project.run("build")
        resize("1g")
        project.run("publish")
        before = registry.tags()
        (project.folder / "data").write_bytes(os.urandom(3 << 20))
        project.rows({"copy": {"data": "/"}}).run("build")
        resize(shutil.disk_usage(registry.storage).used + (1 << 20))
        assert "disk" in project.run("publish", expect=3).json["error"]
        assert registry.tags() == before
        resize("1g")
        assert (
            project.run("publish").cell["image"]["digest"]
            == registry.tags()["torch-2.6.0"]
            != before["torch-2.6.0"]
        )


@pytest.mark.on_each_engine
def test_run_passes_options_input_status_and_signals(tiny_tag, tmp_path):
    (tmp_path / "file").write_text("mounted ")
    options = ["-v", f"{tmp_path}:/data", "-e", "WORD=set", "--network=none", tiny_tag]
    done = imgbuild(
        "run",
        *options,
        "sh",
        "-c",
        "cat /data/file -; echo $WORD; exit 7",
        stdin="piped ",
        expect=7,
    )
    assert done.out == "mounted piped set\n"
    sleeper = start("run", tiny_tag, "python", "-uc", "import time; print('up'); time.sleep(99)")
    assert sleeper.stdout.readline() == "up\n"
    sleeper.send_signal(signal.SIGTERM)
    finish(sleeper, 128 + signal.SIGTERM)
    assert "cannot pull" in imgbuild("run", "127.0.0.1:9/absent", expect=125).err
