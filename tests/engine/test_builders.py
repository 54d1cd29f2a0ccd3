"""What must hold on BuildKit and on the classic builder, and what only BuildKit promises."""

import json
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from support import binaries
from support.cli import causes, finish, imgbuild, wait_until
from support.containers import output, saved
from support.servers import PASSWORD, Index
from support.skips import CLASSIC_IS_LONG, engine_lacks
from support.turns import prune


@pytest.fixture
def buildkit(has_buildkit, monkeypatch):
    if not has_buildkit:
        engine_lacks("this engine has no BuildKit, or buildx is not installed")
    monkeypatch.setenv("IMGBUILD_BUILDER", "buildkit")


def layers(client, cell):
    return client.images.get(cell["image"]["id"]).attrs["RootFS"]["Layers"]


def log(project):
    return "".join(path.read_text() for path in project.folder.glob(".imgbuild/logs/*"))


def buildx(project, *arguments, **env):
    env |= {"BUILDX_CONFIG": f"{project.folder}/.buildx"}
    command = ["docker-buildx"] if shutil.which("docker-buildx") else ["docker", "buildx"]
    subprocess.run([*command, *arguments], cwd=project.folder, env=os.environ | env, check=True)


@pytest.mark.on_each_engine
def test_a_password_leaves_no_trace_and_a_shared_layer_is_written_once(
    client, project, tmp_path, builder
):
    binaries.wheel(tmp_path, "imgbuild-private", "1", {"private.py": f"# {uuid.uuid4()}"})
    with Index(tmp_path, PASSWORD) as index:
        project.env["PIP_EXTRA_INDEX_URL"] = index.url
        project.defaults |= {"packages": ["imgbuild-private"], "tests": ["python -m private"]}
        project.rows({"name": "a"}, {"name": "b", "env": {"B": "1"}}).run("lock")
        shutil.rmtree(os.environ["IMGBUILD_CACHE"] + "/wheels")
        index.asked = []
        done = project.run("build", "--jobs=2")
        assert sum(path.startswith("/files/") for path in index.asked) <= 2  # its metadata, and it
    assert done.err.count("writing the layer packages") == 1
    project.run("report")
    image = done.cells["a-2.6.0"]["image"]["id"]
    packed = imgbuild("build-settings", env=project.env).out.strip()
    places = [*saved(client, image), str([done, client.api.history(image)]).encode()]
    places += [p.read_bytes() for p in project.folder.rglob("*") if p.is_file()]
    if builder == "buildkit":
        places.append(str(client.df()["BuildCache"]).encode())
        assert output(client, image, ["sh", "-c", "ls /opt/imgbuild/tools 2>&- || true"]) == ""
    assert any(b"private.py" in place for place in places)
    for secret in (PASSWORD, packed[:60]):
        assert not any(secret.encode() in place for place in places)


@CLASSIC_IS_LONG
@pytest.mark.on_each_engine
def test_a_failed_step_a_signal_and_a_deadline(client, project, tmp_path, builder):
    cell = project.rows({"apt": ["no-such-package"]}).run("build", expect=1).cell
    evidence = cell["findings"][0]["evidence"]
    assert "`apt` failed" in evidence[0] and "no-such-package" in str(evidence)
    binaries.wheel(tmp_path, "imgbuild-slow", "1", {"slow.py": f"# {uuid.uuid4()}"})
    with Index(tmp_path) as index:
        project.env["UV_INDEX"] = index.url
        project.rows({"packages": ["imgbuild-slow"]}).run("lock")
        shutil.rmtree(os.environ["IMGBUILD_CACHE"] + "/wheels")
        index.fault, index.asked = "slow", []
        build = project.start("build")
        wait_until(lambda: index.asked, 300)
        build.send_signal(signal.SIGINT)
        finish(build, 130, timeout=30)
    project.env.pop("UV_INDEX")
    project.rows({"run": ["sleep 600"]})
    late = project.run("build", env={"IMGBUILD_BUILD_TIMEOUT": "5"}, expect=3)
    assert "longer than 5 s" in late.json["error"]
    assert not client.images.list(project.repository)


def test_a_build_outlives_the_loss_of_a_cache_record(client, project, tmp_path, buildkit):
    """A prune's timing cannot be set, so the real buildx runs, and then its error is replayed."""
    real = shutil.which("docker-buildx") or f"{shutil.which('docker')} buildx"
    losses = tmp_path / "losses"
    (tmp_path / "docker").write_text(f"""#!/bin/sh
shift; {real} "$@" || exit
case "$*" in */imgbuild-image) test -s {losses} || exit 0 ;; *) exit 0 ;; esac
truncate -s -1 {losses}; echo 'ERROR: failed to build: failed to solve: not found'; exit 1
""")
    (tmp_path / "docker").chmod(0o755)
    project.rows({}).env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    losses.write_text("xxxx")
    error = project.run("build", expect=3).json["error"]
    assert "lost part of its cache" in error and "prune" in error and "Correct" not in error
    assert losses.read_text() == "x" and not client.images.list(project.repository)
    assert project.run("build").cell["status"] == "passed"
    assert not losses.read_text() and log(project).count("building again") == 1


@pytest.mark.long
def test_the_same_inputs_give_the_same_layers(client, tiny, project):
    again = layers(client, project.rows({}).run("build", "--no-cache").cell)
    assert layers(client, tiny)[:5] == again[:5]  # the base, Python and the wheels


@pytest.mark.on_each_engine
def test_both_back_ends_give_one_image(client, tiny, project, buildkit):
    classic = project.rows({}).run("build", "--builder=classic").cell
    for key in ("archs", "packages", "stacks", "tests", "findings"):
        assert classic[key] == tiny[key]
    script = "cd /opt; find conda imgbuild/python -type f -printf '%m %s %T@ %p\\n' | sort -k4; env"
    ours, theirs = (
        output(client, cell["image"]["id"], ["sh", "-c", script]).split("\n")
        for cell in (tiny, classic)
    )
    assert {line.partition("=")[0] for line in set(ours) ^ set(theirs)} <= {"HOSTNAME"}


@pytest.mark.long
def test_a_library_has_its_own_layer_and_changes_alone(client, project, tmp_path, buildkit):
    for name, version in (("cublas", "12.1"), ("cufft", "11.1"), ("cufft", "11.2")):
        files = {f"nvidia/{name}/lib/version": f"{version} {uuid.uuid4()}"}
        binaries.wheel(tmp_path, f"nvidia-{name}-cu12", version, files)
    with Index(tmp_path) as index:
        project.env["UV_INDEX"] = index.url
        cells = [
            project.rows({"packages": ["nvidia-cublas-cu12", f"nvidia-cufft-cu12=={version}"]})
            .run("build")
            .cell
            for version in ("11.1", "11.2")
        ]
    before, after = (layers(client, cell) for cell in cells)
    assert before[1] != after[1] and before[2:7] == after[2:7]
    assert cells[0]["image"]["id"][7:19] in prune(project)


def test_a_killed_build_leaves_no_buildx_and_no_copy_of_its_files(project, buildkit):
    mark = uuid.uuid4().hex
    project.write({mark: ""}).rows({"copy": {mark: "/"}, "run": [f"echo {mark}-runs; sleep 600"]})
    build = project.start("build")
    wait_until(lambda: f"{mark}-runs" in log(project), 300)
    (copy,) = Path(os.environ["IMGBUILD_CACHE"]).glob("leases/*/*/imgbuild-image/files")
    build.kill()
    build.communicate()
    wait_until(lambda: subprocess.run(["pgrep", "-f", str(copy.parent)]).returncode, 20)
    prune(project)
    assert not copy.exists()


def test_buildkit_is_refused_before_any_work_where_there_is_none(project, tmp_path):
    project.rows({})
    for options, env in (([], {"PATH": str(tmp_path)}), (["--network=team"], {})):
        done = project.run("build", "--builder=buildkit", *options, env=env, expect=2)
        assert "BuildKit cannot be used" in done.json["error"] and "--builder classic" in done.err
    assert not project.rendered() and not log(project)


# Every path under /opt, and each file's hash. Installers word scripts and RECORD differently.
FILES = r"""cd /opt; find conda cuda compiler imgbuild/python -printf '%y %m %p %l\n' | sort
find conda cuda compiler -type f ! -name '*.pyc' ! -name RECORD ! -path 'conda/bin/*' |
sort | xargs -d '\n' md5sum; cat /etc/ld.so.conf.d/*; env | sort; pip check"""


@pytest.mark.long
def test_a_plain_docker_build_gives_the_same_files(client, project, base, has_buildkit, tmp_path):
    binaries.cudnn_wheel(tmp_path, "8.9")
    binaries.wheel(tmp_path, "nvidia-dali", "1", {"nvidia/dali/__init__.py": ""})
    binaries.package_folder(project.folder / "own", "own")
    with Index(tmp_path) as index:
        project.env["UV_INDEX"] = index.url
        row = {"packages": ["nvidia-cudnn-cu12", "nvidia-dali", "./own"], "compiler": True}
        ours = project.rows(row).run("build").cell["image"]["id"]
        assert sorted(path.name for path in project.rendered()) == ["Dockerfile", "lock.json"]
        project.run("render")
        settings = imgbuild("build-settings", env=project.env).out.strip()
        name, folder = f"{project.repository}:plain", "images/torch-2.6.0"
        arguments = {"BASE": base, "FTP_PROXY": settings}
        if has_buildkit:
            options = [f"--build-arg={key}={value}" for key, value in arguments.items()]
            buildx(project, "build", "--network=host", "--load", f"--tag={name}", *options, folder)
        else:
            path = str(project.folder / folder)
            client.images.build(
                path=path, buildargs=arguments, network_mode="host", rm=True, tag=name
            )
    try:
        assert output(client, name, ["imgbuild-smoke"]).count("passed") == 3
        both = [set(output(client, each, ["sh", "-c", FILES]).split("\n")) for each in (ours, name)]
    finally:
        client.images.remove(name)
    differing = (line for line in both[0] ^ both[1] if not line.startswith("HOSTNAME"))
    assert not (found := sorted(differing, key=lambda line: line.split()[-1])), (
        found[::500] + found[:9]
    )
    assert len(both[0]) > 5000 and "No broken requirements found." in both[0]


def test_baked_images_are_audited_and_their_provenance_holds_no_password(
    project, tmp_path, buildkit
):
    binaries.wheel(tmp_path, "imgbuild-private", "1", {"private.py": f"# {uuid.uuid4()}"})
    with Index(tmp_path, PASSWORD) as index:
        del project.env["IMGBUILD_NETWORK"]
        project.rows({"packages": ["imgbuild-private"], "index": index.url}).run("bake")
        assert "bake" in project.run("build", "--baked", expect=2).json["error"]
        settings = imgbuild("build-settings", "--index", index.url).out.strip()
        options = ["--allow=network.host", "--load", f"--metadata-file={tmp_path}/said.json"]
        env = {"IMGBUILD_BUILD_SETTINGS": settings, "BUILDX_METADATA_PROVENANCE": "max"}
        buildx(project, "bake", *options, f"--allow=fs.write={tmp_path}", **env)
    left = [tmp_path / "said.json", project.folder / "docker-bake.json"]
    left += (path for path in project.folder.glob("[.i]*/**/*") if path.is_file())
    assert json.loads(left[0].read_text())
    for secret in (PASSWORD, settings[:60]):
        assert not any(secret.encode() in path.read_bytes() for path in left)
    cell = project.run("build", "--baked").cell
    assert cell["archs"]["sm_50"]["basis"] == "measured" and not causes(cell)
