import json
import subprocess
import sys

import pytest

from support import binaries
from support.cli import ROOT, causes, imgbuild
from support.containers import derive, output
from support.servers import Index
from support.turns import prune

TEXT = "a \"b\" 'c' $HOME ${X} $(id) `id` \\ # {{ x }} é\\"


def inside(client, image, script):
    return output(client, image, ["sh", "-c", script])


def test_an_image_is_measured_sealed_and_tested(client, tiny, tiny_tag):
    assert tiny["archs"]["sm_86"] == {
        "verdict": "native",
        "min_driver": "525.60.13",
        "basis": "measured",
    }
    statuses = {(test["name"], test["device"]): test["status"] for test in tiny["tests"]}
    for name in ("conv2d", "embedding", "train-step"):
        assert (statuses[name, "cpu"], statuses[name, "gpu"]) == ("passed", "skipped")
    image = client.images.get(tiny_tag)
    sealed = json.loads(image.labels["imgbuild.manifest"])
    assert image.id == tiny["image"]["id"] and sealed["archs"] == tiny["archs"]
    whole = json.loads(inside(client, tiny_tag, "cat /opt/imgbuild/manifest.json"))
    in_file_only = {"runtime", "features", "excused_features", "sizes"}
    whole = {key: value for key, value in whole.items() if key in sealed or key not in in_file_only}
    assert whole | {"launcher": {}, "components": [], "packages": []} == sealed
    assert max(len(f"{key}{value}".encode()) for key, value in image.labels.items()) <= 4096
    assert image.labels["org.opencontainers.image.base.digest"].startswith("sha256:")
    names = {item.partition("=")[0] for item in image.attrs["Config"]["Env"]}
    assert "NVIDIA_VISIBLE_DEVICES" in names and not names & {"SSL_CERT_FILE", "CUDA_VERSION"}
    assert imgbuild("audit", tiny_tag, "--arch=50", "--json").json["archs"] == tiny["archs"]


@pytest.mark.on_each_engine
@pytest.mark.quick
def test_the_users_content(client, project):
    (project.folder / "my app").mkdir()
    (project.folder / "my app/run.sh").write_text("#!/bin/sh\necho ran")
    (project.folder / "my app/run.sh").chmod(0o755)
    (project.folder / "r.txt").write_text("six")
    row = {
        "packages": ["docopt==0.6.2"],  # it has no wheel
        "requirements": ["r.txt"],
        "apt": ["tree"],
        "copy": {"my app": "/srv/$a 'b'", "r.txt": "."},
        "env": {"TEXT": TEXT, "PATH": "/srv/$a 'b':$PATH"},
        "labels": {"note": TEXT},
        "user": "alice",
        "workdir": "/srv/work dir",
        "command": ["echo", TEXT],
        "tests": ["python -c 'import docopt, six'", "tree --version\ntouch new r.txt"],
    }
    tag = project.rows(row).run("build").cell["image"]["tags"][0]
    script = """id -un; pwd; printenv TEXT; run.sh; command -v gcc || true"""
    assert inside(client, tag, script).splitlines() == ["alice", "/srv/work dir", TEXT, "ran"]
    assert output(client, tag) == TEXT + "\n"
    assert client.images.get(tag).labels["note"] == TEXT
    assert project.run("build").cell["note"] == "up to date"
    project.run("render")
    (project.folder / "my app/run.sh").write_text("changed")
    assert causes(project.run("render", "--check", expect=1).cell) == ["lock-stale"]


def test_failures_change_nothing_and_stop_no_other_cell(client, project):
    good = project.rows({"name": "a"}).run("build").cell
    rendered = project.rendered()
    project.rows(
        {"name": "a", "packages": ["six"], "tests": ["echo CUDA out of memory; false"]},
        {"name": "b", "apt": ["no-such-package"]},
        {"name": "c", "archs": [90]},
        {"name": "d", "packages": ["numpy<1", "numpy>2"]},
        {"name": "e", "copy": {"libcuda.so.1": "/usr/lib/"}},
        {"name": "f"},
    )
    binaries.standin_driver(project.folder)
    cells = project.run("build", expect=1).cells
    assert [causes(cell) for cell in cells.values()] == [
        ["smoke-failed", "gpu-memory"],
        ["build-failed"],
        ["no-kernel-for-gpu"],
        ["python-dependency"],
        ["driver-library-mismatch"],
        [],
    ]
    images = {
        tag.removeprefix("docker.io/library/"): image.id  # which Podman adds
        for image in client.images.list(project.repository)
        for tag in image.tags
    }
    assert images == {
        each["image"]["tags"][0]: each["image"]["id"] for each in (good, cells["f-2.6.0"])
    }
    assert {
        path: data for path, data in project.rendered().items() if "f-2.6.0" not in path.parts
    } == rendered
    assert "no-such-package" in (project.folder / ".imgbuild/logs/b-2.6.0.log").read_text()

    assert project.run("test", "--only", "f-*").cell["tests"] == cells["f-2.6.0"]["tests"]
    assert (
        "no GPUs" in project.run("test", "--only", "f-*", "--device", "gpu", expect=3).json["error"]
    )

    child = derive(
        client, cells["f-2.6.0"]["image"]["id"], "ENV SOMEONE=else"
    )  # inherits our labels
    client.images.remove(cells["f-2.6.0"]["image"]["tags"][0])
    prune(project)
    left = set(client.api.images(all=True, quiet=True))
    assert {child.id, good["image"]["id"]} <= left and cells["a-2.6.0"]["image"]["id"] not in left
    child.remove()


def test_locks_move_only_what_they_must(project, tmp_path):
    def pins():
        lock = json.loads((project.folder / "images/torch-2.6.0/lock.json").read_text())
        return {pin["name"]: pin["version"] for pin in lock["pypi"]}

    for name in ("imgbuild-one", "imgbuild-two"):
        binaries.wheel(tmp_path, name, "1", {})
    with Index(tmp_path) as index:
        project.defaults["index"] = index.url
        project.rows({"packages": ["imgbuild-one"]}).run("render")
        binaries.wheel(tmp_path, "imgbuild-one", "2", {})
        project.rows({"packages": ["imgbuild-one", "imgbuild-two"]})
        assert causes(project.run("build", "--locked", expect=1).cell) == ["lock-stale"]
        assert project.run("lock").cell["changes"] == ["imgbuild-two (new) -> 1"]
        assert pins()["imgbuild-one"] == "1"
        assert (
            "imgbuild-one 1 -> 2" in imgbuild("matrix", "lock", "--upgrade", cwd=project.folder).out
        )
    project.run("render", "--check")
    (project.folder / "images/torch-2.6.0/Dockerfile").write_text("FROM scratch")
    assert project.run("render", "--check", expect=1).cell["findings"][0]["evidence"] == [
        "Dockerfile"
    ]


def test_an_unstated_python_is_one_that_the_packages_can_have(project, tmp_path):
    binaries.wheel(tmp_path, "imgbuild-old", "1", {}, ["numpy<0; python_version >= '3.11'"])
    with Index(tmp_path) as index:
        project.defaults |= {"index": index.url, "packages": ["imgbuild-old"]}
        assert project.rows({}).run("lock").cell["stacks"][0]["python"].startswith("3.10.")
        stated = project.rows({"python": "3.11"}).run("lock", expect=1).cell
        assert causes(stated) == ["python-dependency"]


def test_verbose_shows_the_resolver_the_builder_and_the_tests(project):
    done = project.rows({"run": ["echo from the $((1 + 1))nd step"]}).run("build", "--verbose")
    assert done.json["ok"] and "[uv] Resolved" in done.err and "[uv] numpy==" in done.err
    assert "from the 2nd step" in done.err and "$ /usr/local/bin/imgbuild-smoke" in done.err
    assert "[uv]" not in project.run("lock", "--upgrade").err


def test_a_broken_credential_helper_does_not_stop_a_local_build(project, tmp_path):
    (tmp_path / "config.json").write_text('{"credsStore": "absent"}')
    assert project.rows({}).run("build", env={"DOCKER_CONFIG": str(tmp_path)}).json["ok"]


def test_the_built_wheel_renders_outside_the_checkout(project, tmp_path):
    uv = [sys.executable, "-m", "uv"]
    subprocess.run([*uv, "build", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run(
        [
            *uv,
            "pip",
            "install",
            "-q",
            "--python",
            sys.executable,
            "--no-deps",
            "--target",
            tmp_path / "site",
            wheel,
        ],
        check=True,
    )
    project.rows({}).run("render", env={"PYTHONPATH": str(tmp_path / "site")})
    assert (tmp_path / "site/imgbuild/render/Dockerfile.j2").read_text().count("FROM")
    project.run("render", "--check")
