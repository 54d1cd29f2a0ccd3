"""A pass is about one image and today's inputs."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.cli import causes, finish, wait_until
from support.containers import derive, output
from support.turns import prune

CELL = "torch-2.6.0"


def dated(registry):
    return [tag for tag in registry.tags() if re.fullmatch(rf"{CELL}-[0-9]{{8}}-\w{{12}}", tag)]


def night(project, name, *flags):
    project.rows({"env": {"NIGHT": name}}).run("build")
    return project.run("publish", *flags).cell["image"]["digest"]


@pytest.mark.parametrize("change", ["RUN touch /by-hand", "ENV BY=hand"])
def test_an_image_built_on_top_of_ours_is_not_ours(client, publisher, registry, change):
    tag = publisher.rows({}).run("build").cell["image"]["tags"][0]
    by_hand = derive(client, tag, change)
    by_hand.tag(*tag.rsplit(":", 1))
    assert causes(publisher.run("test", expect=1).cell) == ["unknown-build"]
    built = publisher.run("build").cell
    assert built["note"] == "built" and built["image"]["id"] != by_hand.id
    by_hand.tag(*tag.rsplit(":", 1))
    assert publisher.run("publish").cell["image"]["id"] == built["image"]["id"]


def test_a_rollback_goes_to_what_was_live(publisher, registry):
    first = night(publisher, "a")
    held = night(publisher, "b", "--require-gpu")
    last = night(publisher, "c")
    publisher.run("rollback", "--only", CELL)
    assert registry.tags()[CELL] == first
    never_live = next(tag for tag in dated(registry) if registry.tags()[tag] == held)
    refused = publisher.run("rollback", "--only", CELL, "--to", never_live, expect=2)
    assert "never live" in refused.json["error"]

    for command in ("report", "test"):
        cell = publisher.run(command).cell
        assert (cell["status"], cell["note"]) == ("skipped", "stale: withdrawn by a rollback")
    forward = next(tag for tag in dated(registry) if registry.tags()[tag] == last)
    publisher.run("rollback", "--only", CELL, "--to", forward)
    assert registry.tags()[CELL] == last and publisher.run("report").cell["status"] == "passed"


def test_a_record_for_other_inputs_is_stale(project):
    (project.folder / "data").write_text("1")
    row = {"copy": {"data": "/"}}
    project.rows(row).run("build")

    def is_stale():
        tested, reported = project.run("test", expect=1).cell, project.run("report").cell
        summary = (project.folder / ".imgbuild/report/summary.md").read_text()
        assert causes(tested) == ["lock-stale"] and "0 of 1 cells passed" in summary
        return reported["status"] == "skipped" and reported["note"].startswith("stale")

    project.rows(row | {"archs": [50, 86, 90]})
    assert is_stale()
    assert project.rows(row).run("report").cell["status"] == "passed"
    (project.folder / "data").write_text("2")
    assert is_stale()


@pytest.mark.parametrize("change", [partial(Path.write_text, data="edited"), Path.unlink])
def test_a_file_that_changes_during_the_build_is_not_shipped(client, project, change):
    """Files are hashed before apt is asked, and sent after."""
    (project.folder / "app").mkdir()
    (project.folder / "app/file").write_text("hashed")
    project.rows({"apt": ["hello"], "copy": {"app": "/app"}}).run("lock")
    build = project.start("build")
    assert any("asking apt" in line for line in build.stderr)
    change(project.folder / "app/file")
    assert "app/file was changed or removed" in finish(build, 3).json["error"]
    assert not client.images.list(project.repository)


@pytest.mark.long
def test_debians_updates_are_published(client, publisher, registry, base, tmp_path):
    def release(version):
        control = f"Package: patched\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: x\n"
        (tmp_path / "root/DEBIAN").mkdir(parents=True, exist_ok=True)
        (tmp_path / "root/DEBIAN/control").write_text(control)
        subprocess.run(["dpkg-deb", "-b", "root", "p.deb"], cwd=tmp_path, check=True)
        deb = (tmp_path / "p.deb").read_bytes()
        facts = f"Filename: p.deb\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
        (tmp_path / "Packages").write_text(control + facts)

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        source = f"deb [trusted=yes] http://127.0.0.1:{mirror.server_port} ./"
        steps = f"RUN rm -rf /etc/apt/sources.list.d/* && echo '{source}' >/etc/apt/sources.list"
        derive(client, base, steps).tag(publisher.repository, "base")
        publisher.env["IMGBUILD_BASE"] = f"{publisher.repository}:base"
        publisher.rows({"apt": ["patched"]})
        for version, flag in (
            ("1", "--skip-published"),
            ("2", "--skip-published"),
            ("3", "--no-cache"),
        ):
            release(version)
            image = publisher.run("build", flag).cell["image"]["id"]
            assert output(client, image, ["dpkg-query", "-Wf${Version}", "patched"]) == version
            assert publisher.run("publish").cell["note"] == "published"
            assert publisher.run("build", "--skip-published").cell["status"] == "skipped"
            assert publisher.run("publish").cell["note"] == "unchanged"
        mirror.shutdown()
    assert len(dated(registry)) == 3

    publisher.run("report")
    sbom = json.loads((publisher.folder / f".imgbuild/report/{CELL}.cdx.json").read_text())
    purls = " ".join(component["purl"] for component in sbom["components"])
    for purl in ("deb/debian/patched@3?", "deb/debian/libc6@", "conda/python@", "pypi/numpy@"):
        assert f"pkg:{purl}" in purls


def test_two_runners_leave_one_dated_tag_that_never_moves(make_project, publisher, registry):
    runners = [publisher.rows({}), make_project(publisher.repository).rows({})]
    assert len({runner.run("build").cell["image"]["id"] for runner in runners}) == 2
    slow = runners[0].start("publish")
    wait_until(lambda: list(registry.storage.rglob("_uploads/*/data")))
    slow.send_signal(signal.SIGSTOP)
    try:
        runners[1].run("publish")
        before = registry.tags()
    finally:
        slow.send_signal(signal.SIGCONT)
    assert finish(slow, 0).cell["image"]["digest"] == before[CELL]
    assert registry.tags() == before


def test_what_imgbuild_writes_is_no_input(project):
    def tag(*options):
        project.run("bake", *options)
        file = project.folder / (options[-1] if options else "docker-bake.json")
        return next(iter(json.loads(file.read_text())["target"].values()))["tags"]

    project.rows({"copy": {".": "/app"}})
    first = tag()
    project.run("report", "--out", "site/report")
    assert first == tag() == tag("-o", "ci/other.json") == tag()


@pytest.mark.long
def test_prune_leaves_the_steps_that_another_folder_made(client, make_project, project):
    row = {"packages": ["mdurl"], "tests": ["false"]}
    project.rows(row).run("build", expect=1)
    other = make_project().rows(row)
    other.run("build", expect=1)
    client.images.remove(project.run("report").cell["image"]["id"], noprune=True)
    theirs = project.folder / ".imgbuild/made"
    removed = prune(other)
    assert removed and not set(removed) & set(os.listdir(theirs))


@pytest.mark.long
def test_an_emptied_cache_is_filled_again(project, tmp_path):
    project.rows({"env": {"FILLS": "the cache"}}).run("build")
    cache = shutil.copytree(os.environ["IMGBUILD_CACHE"], tmp_path / "cache", symlinks=True)
    (cache / "catalogue-1").mkdir(exist_ok=True)
    (cache / "catalogue-1/torch.jsonl").write_text("{")
    emptied = [*cache.glob("measured-*/*"), *cache.glob("records/*")]
    for path in emptied:
        path.write_text("")
    project.rows({}).run("build", env={"IMGBUILD_CACHE": str(cache)})
    assert sum(path.stat().st_size > 0 for path in emptied) >= 2
    project.defaults.pop("wheel")
    project.rows({}).run("check", env={"IMGBUILD_CACHE": str(cache)})
