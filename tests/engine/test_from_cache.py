"""Publishing from the run record and the cache, and a new release of an image that has passed."""

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from imgbuild.oci.registry import Registry
from support import binaries
from support.cli import HERE, OFFLINE, causes
from support.containers import output

CELL = "torch-2.6.0"


@pytest.fixture
def with_wheel(publisher):
    """A project whose image has a layer that no registry has. Gives that wheel's cache entry."""
    name = f"own_{uuid.uuid4().hex[:8]}"
    wheel = binaries.wheel(publisher.folder, name, "1", {f"{name}.py": ""})
    publisher.rows({"packages": [f"./{wheel.name}"]}).run("build")
    (kept,) = Path(os.environ["IMGBUILD_CACHE"]).glob(f"wheels/*/{wheel.name}")
    return kept.parent


def published_layers(project):
    registry = Registry(project.repository)
    return list(registry.image(registry.image_manifest(CELL, HERE)).layers)


def layers_in_engine(client, project):
    return client.images.get(f"{project.repository}:{CELL}").attrs["RootFS"]["Layers"]


@pytest.mark.on_each_engine
def test_publish_needs_no_engine_and_no_index(client, publisher, with_wheel):
    assert publisher.run("publish", env=OFFLINE).cell["note"] == "published"
    assert published_layers(publisher) == layers_in_engine(client, publisher)
    assert publisher.run("publish", env=OFFLINE).cell["note"] == "unchanged"
    edited = publisher.rows({"env": {"A": "1"}}).run("publish", env=OFFLINE, expect=1)
    assert causes(edited.cell) in (["build-failed"], ["lock-stale"])


@pytest.mark.on_each_engine
def test_a_layer_that_has_left_the_cache_comes_from_the_engine(client, publisher, with_wheel):
    shutil.rmtree(with_wheel)
    error = publisher.run("publish", env=OFFLINE, expect=3).json["error"]
    assert "cache has lost" in error and "Start the engine" in error
    assert publisher.run("publish").cell["note"] == "published"
    assert published_layers(publisher) == layers_in_engine(client, publisher)


def test_a_build_puts_back_what_the_cache_has_lost(publisher, with_wheel):
    shutil.rmtree(with_wheel)
    publisher.run("build", "--release=2")
    assert publisher.run("publish", "--release=2", env=OFFLINE).cell["note"] == "published"


def test_a_new_release_is_tested_again_only_if_a_test_could_read_its_name(client, project):
    def is_tested(release, expect=0):
        done = project.run("build", f"--release={release}", expect=expect)
        assert any(test["status"] == "passed" for test in done.cell["tests"])
        return "] testing" in done.err

    project.rows({"labels": {"version": "{release}"}})
    assert is_tested("1.0") and not is_tested("1.1")
    project.rows({"env": {"VERSION": "{release}"}})
    assert is_tested("1.0") and is_tested("1.1")
    assert output(client, f"{project.repository}:{CELL}", ["printenv", "VERSION"]) == "1.1\n"
    project.rows({"env": {"VERSION": "{release}"}, "tests": ["env | grep =1.0$"]})
    assert is_tested("1.0") and is_tested("1.1", expect=1)


def test_an_image_of_another_release_is_still_tested(project):
    as_older = "import imgbuild; imgbuild.__version__ = '0.4.0'; import imgbuild.__main__ as m; "
    command = [sys.executable, "-c", f"{as_older}m.main()", "matrix", "build"]
    subprocess.run(command, cwd=project.rows({}).folder, env=os.environ | project.env, check=True)
    cell = project.run("test").cell
    assert cell["note"] == "stale: made by imgbuild 0.4.0"
    assert {test["status"] for test in cell["tests"] if test["name"] == "conv2d"} >= {"passed"}
    assert causes(project.rows({"env": {"A": "1"}}).run("test", expect=1).cell) == ["lock-stale"]
