"""Interruptions and failures. Each must leave the tag, the lockfile and the Dockerfile as they were."""

import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from support import binaries
from support.cli import NO_ENGINE, Project, finish, wait_until
from support.containers import output
from support.servers import Index, small_disk

SLEEPING = {"tests": ["sleep 600"]}


def forget_wheels():
    """Otherwise a build takes the wheel that locking has downloaded, and asks no index."""
    shutil.rmtree(Path(os.environ["IMGBUILD_CACHE"], "wheels"), ignore_errors=True)


def until_said(process, words):
    assert any(words in line for line in process.stderr), f"it never said {words}"


def sleeping(containers):
    return [
        each
        for each in containers()
        if each["State"] == "running" and "sleep 600" in each["Command"]
    ]


@pytest.fixture(scope="module")
def built(make_project, tiny):
    project = make_project().rows({})
    return project, project.run("build").cell["image"]


@pytest.fixture
def index(tmp_path):
    binaries.wheel(tmp_path, "imgbuild-extra", "1", {"extra.py": f"# {uuid.uuid4()}"})
    with Index(tmp_path) as index:
        yield index


@pytest.mark.parametrize(
    "number",
    [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.long)],
    ids=lambda number: number.name,
)
@pytest.mark.parametrize(
    "step", ["locking", "fetching", "loading", "auditing", "sealing", "testing"]
)
def test_a_signal_in_each_step(client, containers, built, index, number, step):
    project, image = built
    project.rows({}).run("lock")  # another step's case may have locked its own imgbuild-extra
    rendered = project.rendered()
    project.rows({"packages": ["imgbuild-extra"], **SLEEPING}, {"name": "queued"})
    if step == "fetching":
        project.run("lock", env={"UV_INDEX": index.url})
        rendered = project.rendered()
        forget_wheels()
    index.fault, index.asked = "slow" if step in ("locking", "fetching") else None, []
    build = project.start("build", "--jobs=1", env={"UV_INDEX": index.url})
    until_said(build, step)
    if step in ("locking", "fetching"):
        wait_until(lambda: index.asked)
    elif step == "testing":
        wait_until(lambda: sleeping(containers))
    build.send_signal(number)
    cells = finish(build, 130, timeout=30).cells
    assert [cell["status"] for cell in cells.values()] == ["skipped", "skipped"]
    assert client.images.get(image["tags"][0]).id == image["id"] and project.rendered() == rendered


def test_a_second_run_is_refused_and_a_killed_one_is_cleaned_up(containers, project):
    first = project.rows(SLEEPING).start("build")
    wait_until(lambda: sleeping(containers))
    assert f"process {first.pid}" in project.run("build", expect=3).json["error"]
    first.kill()
    first.communicate()
    assert sleeping(containers) and not project.rendered()
    assert project.rows({}).run("build").json["ok"] and not sleeping(containers)


@pytest.mark.long
def test_a_tests_deadline(project):
    cell = project.rows(SLEEPING).run("build", env={"IMGBUILD_TEST_TIMEOUT": "4"}, expect=1).cell
    assert "did not finish in 4 s" in str(cell["findings"])


@pytest.mark.parametrize(("fault", "words"), [("down", "503"), ("corrupt", "Hash mismatch")])
def test_an_index_that_fails_or_serves_a_wrong_hash(client, project, index, fault, words):
    project.env["UV_INDEX"] = index.url
    project.rows({"packages": ["imgbuild-extra"]}).run("lock")
    forget_wheels()
    index.fault = fault
    assert words in project.run("build", expect=3).json["error"]
    assert not client.images.list(project.repository)
    index.fault = None
    assert project.run("build").json["ok"]


def test_no_engine_no_context_and_no_base(project):
    project.rows({})
    assert "no container engine" in project.run("build", env=NO_ENGINE, expect=3).json["error"]
    context = {"DOCKER_HOST": "", "DOCKER_CONTEXT": "absent"}
    assert "DOCKER_CONTEXT" in project.run("build", env=context, expect=2).json["error"]
    assert (
        "cannot pull"
        in project.run("build", "--base", "127.0.0.1:9/absent", expect=3).json["error"]
    )


@pytest.mark.long
def test_an_engine_that_stalls_or_dies(project, new_engine):
    with new_engine() as engine:
        project.env |= engine.env
        project.rows({"name": "a"}, {"name": "b", "run": ["sleep 10"]}, {"name": "c"})
        build = project.start("build", "--jobs=1")
        until_said(build, "building: run")
        engine.process.kill()
        engine.process.wait()
        done = finish(build, 3)
        assert [cell["status"] for cell in done.cells.values()] == ["passed", "error", "skipped"]
        assert "stopped answering" in done.json["error"]

        engine.start()
        build = project.start("build", "--jobs=1", env={"IMGBUILD_SILENCE_TIMEOUT": "5"})
        until_said(build, "building: run")
        engine.process.send_signal(signal.SIGSTOP)
        try:
            assert "silent" in finish(build, 3).json["error"]
        finally:
            engine.process.send_signal(signal.SIGCONT)
        assert [cell["note"] for cell in project.run("build").cells.values()] == [
            "up to date",
            "built",
            "built",
        ]


@pytest.mark.long
def test_a_step_is_not_blamed_for_an_engine_that_ends_under_it(project, new_engine, builder):
    """buildx's error continues the step's half line, and the classic builder says exit code 143."""
    sleep = f"sleep 90.{uuid.uuid4().int % 10**6}"
    with new_engine() as engine:
        project.rows({"run": [f"printf half >/proc/1/fd/1; sleep 1; {sleep}"]}).env |= engine.env
        build = project.start("build")
        until_said(build, "building: run")
        wait_until(lambda: subprocess.run(["pgrep", "-fx", sleep], check=False).returncode == 0)
        engine.process.send_signal(signal.SIGKILL if builder == "buildkit" else signal.SIGTERM)
        try:
            done = finish(build, 3)
        finally:
            subprocess.run(["pkill", "-fx", sleep], check=False)
    assert done.cell["status"] == "error" and "stopped answering" in done.json["error"]


@pytest.mark.long
def test_a_full_engine_disk(project, new_engine):
    engine = new_engine()
    with small_disk(engine.folder / "data", "420m"), engine:
        real = {"name": "b", "framework": "tensorflow", "version": "2.15.1", "archs": [86]}
        own = dict(project.defaults)
        project.defaults = {}
        done = project.rows(own, real).run("build", "--jobs=1", env=engine.env, expect=3)
        assert "warning: these images need" in done.err and "disk is full" in done.json["error"]
        assert "`docker builder prune`" in done.json["error"]
        assert [cell["status"] for cell in done.cells.values()] == ["error", "skipped"]
        assert not engine.client.images.list(project.repository) and not project.rendered()
        assert not engine.client.api.containers(all=True)


def test_a_full_project_disk(project, tmp_path):
    with small_disk(tmp_path / "disk", "2m"):
        small = Project(tmp_path / "disk", project.repository, project.defaults, project.env)
        shutil.copy(project.folder / project.defaults["wheel"], small.folder)
        small.rows({}).run("render")
        rendered = small.rendered()
        small.rows({"packages": ["six"]})
        (small.folder / "filler").write_bytes(bytes(shutil.disk_usage(small.folder).free - 12288))
        assert "is full" in small.run("render", expect=3).json["error"]
        assert small.rendered() == rendered


def test_a_full_cache_or_a_kill_in_the_middle_of_a_layer(client, project, tmp_path):
    binaries.wheel(tmp_path, "imgbuild-big", "1", {"big/data": os.urandom(40 << 20)})
    with Index(tmp_path) as index, small_disk(tmp_path / "disk", "30m") as resize:
        project.env |= {"UV_INDEX": index.url}
        project.rows({"packages": ["imgbuild-big"]}).run("lock")
        project.env["IMGBUILD_CACHE"] = str(tmp_path / "disk")
        assert "is full" in project.run("build", expect=3).json["error"]
        resize("900m")
        build = project.start("build")
        until_said(build, "writing the layer imgbuild-big")
        build.kill()
        build.communicate()
        image = project.run("build").cell["image"]["id"]
        assert not list(tmp_path.glob("disk/leases/*.scratch/*"))
    size = output(
        client, image, ["sh", "-c", "cat /opt/conda/lib/*11/site-packages/big/data | wc -c"]
    )
    assert int(size) == 40 << 20
