"""A release is the image that was built: Dockerfile rows whose steps download something."""

import json
import os
import re

import pytest

from support import binaries
from support.bases import copy_with_label
from support.cli import Project, causes
from support.containers import derive, output
from support.servers import Index, Registry

TAGS = ["{release}", "{major}.{minor}", "latest"]


@pytest.fixture
def app(tmp_path, registry, base):
    """A project on the bare base, which has no Python to judge, so that its builds are quick."""
    row = {"name": "app", "dockerfile": "Dockerfile", "archs": ["none"], "tags": TAGS}
    row |= {"nightly_tags": ["nightly"], "build_args": {"BASE": base}}
    project = Project(tmp_path / "app", f"{registry.host}/ml", row, {"IMGBUILD_NETWORK": "host"})
    return project.rows({})


def with_steps(app, *lines):
    return app.write({"Dockerfile": "\n".join(["ARG BASE", "FROM ${BASE}", *lines])})


@pytest.fixture
def download(app, tmp_path):
    """Makes the Dockerfile fetch /fetched, and returns the function that sets what it gets."""
    with Index(tmp_path) as server:
        request = "printf 'GET /files/download HTTP/1.0\\r\\n\\r\\n' >&3"
        script = (
            f"exec 3<>/dev/tcp/127.0.0.1/{server.server_port}; {request}; tail -1 <&3 >/fetched"
        )
        with_steps(app, f"RUN {json.dumps(['bash', '-c', script])}")
        yield (tmp_path / "download").write_text


def pulled(client, app, tag, path="/fetched"):
    return output(client, client.images.pull(f"{app.repository}:{tag}").id, ["cat", path])


def test_a_night_publishes_a_new_download_and_nothing_for_the_same_one(
    client, app, download, registry
):
    def night():
        app.run("build", "--upgrade", "--skip-published")
        return app.run("publish").cell["note"]

    download("one")
    assert night() == "published"
    before = registry.tags()
    assert night() == "unchanged" and registry.tags() == before
    download("two")
    assert app.run("build", "--skip-published").cell["note"] == "already published"
    assert night() == "published" and pulled(client, app, "nightly") == "two"

    app.run("rollback", "--only=app")
    download("three")  # with the same inputs and packages as the withdrawn image
    assert night() == "withdrawn by a rollback" and pulled(client, app, "nightly") == "one"


def test_other_inputs_that_give_the_same_image_keep_its_dated_tag(app, registry):
    with_steps(app, "RUN echo one >/file").run("build")
    first = app.run("publish").cell["image"]["digest"]
    with_steps(app, "RUN echo one >/file && true").run("build")
    assert app.run("publish").cell["note"] == "unchanged"
    assert app.run("build", "--skip-published").cell["image"]["digest"] == first
    assert app.run("test", "--candidate").cell["status"] == "passed"
    assert app.run("publish").cell["image"]["digest"] == first


def test_a_bad_download_is_rolled_back_and_its_correction_is_released(
    client, app, download, registry
):
    def release(name, content):
        download(content)
        app.run("build", "--no-cache", f"--release={name}")
        return app.run("publish", f"--release={name}").cell

    release("1.0.0", "good"), release("1.1.0", "bad")
    changes = "\n".join(app.run("rollback", "--only=app").cell["changes"])
    assert re.search(r"latest goes back to \S+ \(release 1.0.0\)", changes)
    assert "the tag 1.1 stays on the withdrawn image" in changes
    assert pulled(client, app, "latest") == "good"
    app.run("report")
    assert "`1.0`, `latest`" in (app.folder / ".imgbuild/report/tags.md").read_text()

    assert "the tag 1.1.1 moves to this image" in release("1.1.1", "corrected")["changes"]
    assert pulled(client, app, "1.1") == "corrected"
    download("later")  # a job that is run again builds nothing, whatever it would get
    retried = app.run("build", "--upgrade", "--skip-published", "--release=1.1.1").cell
    assert retried["note"] == "already published"
    assert app.run("publish", "--release=1.1.1").cell["note"] == "unchanged"
    app.run("report")
    assert "`1.1.1`" in (app.folder / ".imgbuild/report/tags.md").read_text()
    app.run("build", "--no-cache", "--release=1.1.1")
    assert causes(app.run("publish", "--release=1.1.1", expect=1).cell) == ["release-exists"]
    app.run("rollback", "--only=app", "--to=1.0.0")
    assert registry.tags()["latest"] == registry.tags()["1.0.0"]


@pytest.mark.on_each_engine
def test_a_file_that_keeps_its_size_and_date_is_shipped_as_it_is_now(client, app, builder):
    with_steps(app, "COPY version /")
    for version in ("1.0.1", "1.0.2"):
        os.utime(app.write({"version": version}).folder / "version", (10**9, 10**9))
        image = app.run("build").cell["image"]["id"]
        assert output(client, image, ["cat", "/version"]) == version
    app.write({"version": "1.0.3"})
    assert "version changed" in str(app.run("publish", expect=1).cell["findings"])


def test_a_base_that_changes_only_its_settings_is_built_on(client, app, base):
    name = f"imgbuild-test-base:{app.repository.partition(':')[2][:5]}"
    with_steps(app, "ENV A=1").rows({"build_args": {"BASE": name}})
    for user in ("0", "1000"):
        derive(client, base, f"USER {user}").tag(*name.split(":"))
        image = app.run("build").cell["image"]["id"]
        assert output(client, image, ["id", "-u"]) == f"{user}\n"


def test_a_base_whose_registry_is_down_is_an_outage_under_skip_published(
    client, app, base, tmp_path
):
    with Registry(tmp_path / "bases") as bases:
        copy_with_label(base, name := f"{bases.host}/base:1", {"night": "1"})
        client.images.pull(name)
    with_steps(app, "ENV A=1").rows({"build_args": {"BASE": name}})
    assert "cannot be checked" in app.run("build", "--skip-published", expect=3).json["error"]


def test_a_new_release_is_tested_again_if_a_variable_holds_its_name(project, tmp_path):
    code = "import os; [int(part) for part in os.environ['APP_VERSION'].split('.')]"
    binaries.wheel(tmp_path, "strict", "1", {"strict.py": code})
    with Index(tmp_path) as index:
        project.rows(
            {"packages": ["strict"], "index": index.url, "env": {"APP_VERSION": "{release}"}}
        )
        project.run("build", "--release=1.0.0")
        cell = project.run("build", "--release=1.1.0-rc1", expect=1).cell
    assert "import-failed" in causes(cell)


@pytest.mark.parametrize(
    ("place", "address"),
    [
        (".git", "https://0123456789abcdef0123@git.example.com/r.git"),
        ("models/private/.git", "https://user:token123@git.example.com/r.git"),
    ],
)
def test_git_credentials_in_any_clone_are_refused(app, place, address):
    with_steps(app, "COPY . /app").write(
        {f"{place}/config": f'[remote "origin"]\n\turl = {address}'}
    )
    (finding,) = app.run("build", expect=1).cell["findings"]
    assert (finding["cause"], finding["evidence"]) == ("secret-copied", [f"/app/{place}/config"])
    assert "`copy`" not in finding["fix"]


def test_a_secret_is_optional_unless_its_mount_requires_it(client, app, has_buildkit):
    mount = "RUN --mount=type=secret,id={0} sh -c 'wc -c </run/secrets/{1}; base64 /run/secrets/{1} >&2' >>/sizes || true"
    app.write({"pip.conf": "[global]\ntimeout = 30\n"})
    app.rows({"secrets": ["TOK", "id=hf_token,env=HF_TOKEN", "id=pip-conf,src=pip.conf"]})
    with_steps(app, *(mount.format(name, name) for name in ("TOK", "hf_token", "pip-conf")))
    if has_buildkit:
        done = app.run("build", "--verbose", env={"TOK": "", "HF_TOKEN": "0123456789"})
        assert output(client, done.cell["image"]["id"], ["cat", "/sizes"]) == "10\n22\n"
        assert "MDEyMzQ1" not in done.err + (app.folder / ".imgbuild/logs/app.log").read_text()
    with_steps(app, mount.format("TOK,required=true", "TOK"))
    assert "needs the secret TOK" in app.run("build", expect=2).json["error"]


def test_the_classic_builder_names_buildkit_for_a_mount(app):
    with_steps(app, "RUN --mount=type=cache,target=/cache true")
    assert "buildx plugin" in str(app.run("build", "--builder=classic", expect=1).cell["findings"])
