"""A repository and a run record that 58d8f9c wrote, in a real registry.

Its history: 1.0.0, 1.1.0, a night, 2.0.0, a rollback, the hotfix 1.1.1, and 2.1.0.
"""

import base64
import io
import json
import shutil

import pytest

from imgbuild.oci.registry import RawManifest, Registry
from support.cli import ROOT, Project, imgbuild

STORED = ROOT / "tests/stored/58d8f9c"


@pytest.fixture
def app(tmp_path, registry, client):
    stored, repository = json.loads((STORED / "registry.json").read_text()), f"{registry.host}/ml"
    target = Registry(repository)
    for digest, blob in stored["blobs"].items():
        target.upload(digest, io.BytesIO(base64.b64decode(blob)))
    for tag, digest in stored["tags"].items():
        target.put(tag, RawManifest(stored["manifests"][digest].encode()))
    project = Project(shutil.copytree(STORED, tmp_path / "app"), repository)
    files = {".imgbuild/cells/app.json": "record.json", "matrix.yaml": "matrix.yaml"}
    texts = {place: (STORED / name).read_text() for place, name in files.items()}
    return project.write({k: v.replace("127.0.0.1:5999", registry.host) for k, v in texts.items()})


def test_pick_prefers_the_newest_release_and_skips_the_withdrawn_one(app):
    picked = imgbuild("pick", app.repository, "--json", "--platform=linux/amd64").json
    names = [each["tag"] for each in picked["tags"]]
    assert names[:5] == ["2", "2.1", "2.1.0", "latest", "app"] and names[-1] == "nightly"
    assert {each["tag"] for each in picked["rejected"]} == {"2.0", "2.0.0"}


def test_rollback_follows_its_history(app, registry):
    before = registry.tags()
    app.run("rollback", "--only=app", "--release=1.1.1")
    assert registry.tags()["1.1"] == registry.tags()["1"] == before["1.1.0"]
    app.run("rollback", "--only=app")
    assert (registry.tags()["latest"], registry.tags()["app"]) == (
        before["1.1.0"],
        before["nightly"],
    )
    assert app.run("report").cell["note"].startswith("stale")
    assert "`nightly`" in (app.folder / ".imgbuild/report/tags.md").read_text()
    app.run("rollback", "--only=app", "--to=2.0.0")
    assert registry.tags()["latest"] == before["2.0.0"]


def test_publish_adds_to_it(app, registry):
    before = registry.tags()
    assert "no passing image" in str(app.run("publish", "--release=2.1.0", expect=1).cell)
    for name in ("1.1.2", "2.1.1"):
        app.write({"edition": name}).run("build", f"--release={name}")
        app.run("publish", f"--release={name}")
        assert registry.tags()["latest"] == registry.tags()["2.1.0" if name == "1.1.2" else name]
    assert registry.tags()["1"] == registry.tags()["1.1.2"]
    app.run("rollback", "--only=app")
    assert registry.tags()["latest"] == registry.tags()["2.1"] == before["2.1.0"]
