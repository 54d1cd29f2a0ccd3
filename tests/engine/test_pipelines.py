"""imgbuild in a project's own pipeline: image rows, chains of images, caches and whole releases."""

import json
import re
import shutil
import uuid
from datetime import UTC, datetime

import pytest

from support import binaries
from support.cli import NO_ENGINE, Project, causes, imgbuild
from support.containers import output
from support.pipelines import NATIVE, buildx, commit
from support.skips import engine_lacks

TODAY = f"{datetime.now(UTC):%Y%m%d}"


@pytest.fixture
def native(tmp_path, registry, base):
    """A project with one library of kernels for each of three GPUs."""
    project = Project(tmp_path / "native", f"{registry.host}/ml", {}, {"IMGBUILD_NETWORK": "host"})
    kernels = {f"kernels-{n}.so": binaries.library(binaries.fatbin((n,))) for n in (75, 80, 90)}
    return project.write({"Dockerfile": NATIVE, **kernels})


@pytest.fixture
def needs_buildkit(has_buildkit):
    if not has_buildkit:
        engine_lacks("this engine has no BuildKit, or buildx is not installed")


def status(project):
    return project.run("status", env=NO_ENGINE).cells


def layers(registry, tag, path="ml"):
    manifest = registry.manifest(tag, path).json()
    if "manifests" in manifest:
        return layers(registry, manifest["manifests"][0]["digest"], path)
    return [each["digest"] for each in manifest["layers"]]


@pytest.mark.quick
@pytest.mark.on_each_engine
def test_one_program_for_each_gpu_built_by_bake(client, native, registry, base, needs_buildkit):
    targets = {"turing": 75, "hopper": 90}
    rows = [
        {"name": name, "image": f"{registry.host}/ci:{name}-{{commit}}", "archs": [number]}
        | {"tags": [f"{name}-{{release}}", f"{name}-sha-{{commit:7}}"]}
        for name, number in targets.items()
    ]
    sha = commit(native.rows(*rows))

    def bake(**numbers):
        described = {
            name: {
                "args": {"BASE": base, "CC": str(n)},
                "tags": [f"{registry.host}/ci:{name}-{sha[:12]}"],
            }
            for name, n in numbers.items()
        }
        (native.folder / "docker-bake.json").write_text(json.dumps({"target": described}))
        buildx(native.folder, "bake", "--push", *numbers)

    bake(turing=75, hopper=80)  # the wrong kernels for Hopper
    built = native.run("build", "--release=1.0", expect=1).cells
    assert built["turing"]["status"] == "passed"
    assert causes(built["hopper"]) == ["no-kernel-for-gpu"]
    native.run("publish", "--release=1.0", expect=1)
    assert not {"turing", "turing-1.0"} & registry.tags().keys()
    assert len(status(native)["turing"]["waiting"]) == 1

    bake(hopper=90)
    client.images.remove(f"{registry.host}/ci:hopper-{sha[:12]}")  # it is pulled from the registry
    native.run("build", "--release=1.0")
    native.run("publish", "--release=1.0")
    named, states = registry.tags(), status(native)
    for name in targets:
        assert named[name] == named[f"{name}-1.0"] == named[f"{name}-sha-{sha[:7]}"]
        assert layers(registry, name)[:-1] == layers(registry, f"{name}-{sha[:12]}", "ci")
        listed = {each["tag"]: (each["release"], each["digest"]) for each in states[name]["tags"]}
        assert listed[f"{name}-1.0"] == listed[name] == ("1.0", named[name])
        assert not states[name]["waiting"]
        for digest in layers(registry, name)[:-1]:  # mounted, and never uploaded
            assert not re.search(rf"PUT /v2/ml/blobs/\S+{digest[7:]}", registry.log())


def test_an_image_that_is_not_there_is_named(native, registry):
    row = {"name": "app", "image": f"{registry.host}/ci:none", "archs": [80]}
    done = native.rows(row).run("build", expect=None)
    assert done.status != 0 and f"{registry.host}/ci:none" in done.out


@pytest.mark.on_each_engine
def test_a_chain_of_images_tagged_by_date(client, native, registry, base, tmp_path):
    rows = [
        {
            "name": "notebook",
            "dockerfile": "notebook/Dockerfile",
            "build_args": {"PARENT": "{image:minimal}"},
        },
        {"name": "minimal", "dockerfile": "minimal/Dockerfile"},
        {"name": "foundation", "dockerfile": "Dockerfile", "build_args": {"BASE": base}},
    ]
    native.defaults = {"archs": [80], "tags": ["{id}-{date}"], "nightly_tags": ["{id}-{date}"]}
    native.rows(*rows).write(
        {
            ".dockerignore": "*/Dockerfile",
            "minimal/Dockerfile": f"FROM {native.repository}:foundation\nRUN echo 1 >/minimal",
            "notebook/Dockerfile": "ARG PARENT\nFROM $PARENT\nRUN cp /minimal /notebook && test ! -e /opt/imgbuild",
        }
    )
    listed = native.run("list").cells
    assert [listed[row["name"]]["needs"] for row in rows] == [["minimal"], ["foundation"], []]
    native.run("build")
    native.run("publish")
    named = registry.tags()
    assert all(named[name] == named[f"{name}-{TODAY}"] for name in listed)
    assert layers(registry, "notebook")[:2] == layers(registry, "foundation")[:-1]

    native.write(
        {"minimal/Dockerfile": f"FROM {native.repository}:foundation\nRUN echo 2 >/minimal"}
    )
    alone = native.run("build", "--only=notebook", expect=1).cell
    assert "--only minimal" in alone["findings"][-1]["fix"]
    for name in ("minimal", "notebook"):  # a CI job for each cell, in a checkout of its own
        folder = shutil.copytree(
            native.folder, tmp_path / name, ignore=shutil.ignore_patterns(".imgbuild")
        )
        job = Project(folder, env=native.env)
        image = job.run("build", f"--only={name}", "--skip-published").cell["image"]["id"]
        job.run("publish", f"--only={name}")
    assert output(client, image, ["cat", "/notebook"]) == "2\n"
    assert registry.tags()["notebook"] != named["notebook"]

    native.write({"minimal/Dockerfile": f"FROM {native.repository}:foundation\nRUN false"})
    cells = native.run("build", expect=1).cells
    assert [cells[row["name"]]["status"] for row in rows] == ["skipped", "failed", "passed"]
    native.write({"Dockerfile": f"FROM {native.repository}:notebook"})
    assert "foundation" in native.run("build", expect=2).json["error"]


def test_later_commands_use_the_values_that_the_build_used(
    client, native, registry, base, tmp_path
):
    row = {"name": "app", "dockerfile": "Dockerfile", "archs": [80], "build_args": {"BASE": base}}
    row |= {"nightly_tags": ["{branch}-{env:RUN}"], "labels": {"run": "{env:RUN}"}}
    commit(native.rows(row), "fix/a")
    assert "RUN is not set" in native.run("build", expect=2).json["error"]
    hidden = {"RUN": "s3cr3t-value", "API_TOKEN": "s3cr3t-value"}
    assert "holds a secret" in native.run("build", env=hidden, expect=2).json["error"]
    image = native.run("build", env={"RUN": "17"}).cell["image"]["id"]
    assert client.images.get(image).labels["run"] == "17"
    native.run("publish", "--dated-only", env={"RUN": "18"})
    assert "app" not in registry.tags()
    job = Project(shutil.copytree(native.folder, tmp_path / "last"), env=NO_ENGINE)
    (job.folder / ".imgbuild").rename(tmp_path / "records")
    shutil.copytree(tmp_path / "records/cells", job.folder / ".imgbuild/records/job/cells")
    job.run("publish")
    assert registry.tags()["fix-a-17"] == registry.tags()["app"]


def test_a_tag_takes_the_version_of_an_installed_package(app, registry):
    app.rows({"nightly_tags": ["torch-{version:torch}"]}).run("build")
    app.run("publish")
    assert registry.tags()["torch-2.6.0-standin"] == registry.tags()["app"]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["containerd", "overlay2"])
def test_a_cached_dockerfile_with_arguments_on_an_empty_engine(
    native, registry, base, new_engine, kind
):
    steps = "ARG FLAVOUR\nRUN cat /proc/sys/kernel/random/uuid >/before\nCOPY app.txt /\n"
    steps += "RUN cat /proc/sys/kernel/random/uuid >/after"
    cache = f"{registry.host}/cache"
    row = {"name": "app", "dockerfile": "Dockerfile", "archs": [80], "tags": ["{release}-cuda"]}
    row |= {"build_args": {"BASE": base, "FLAVOUR": "cuda"}, "cache_from": cache, "cache_to": cache}
    native.rows(row).write({"Dockerfile": NATIVE + steps})
    seen = []
    for release in ("1.0", "1.1"):
        with new_engine(kind=kind) as engine:
            native.write({"app.txt": release})
            image = native.run("build", f"--release={release}", env=engine.env).cell["image"]["id"]
            native.run("publish", f"--release={release}", env=engine.env)
            seen.append(output(engine.client, image, ["cat", "/before", "/after"]).split())
    assert seen[0][0] == seen[1][0] and seen[0][1] != seen[1][1]
    assert {"1.0-cuda", "1.1-cuda"} <= registry.tags().keys()


def test_a_cache_that_cannot_be_reached_fails_no_build(native, base):
    row = {"name": "app", "dockerfile": "Dockerfile", "archs": [80], "build_args": {"BASE": base}}
    row |= dict.fromkeys(("cache_from", "cache_to"), "127.0.0.1:9/cache")
    cell = native.rows(row).run("build").cell
    assert cell["status"] == "passed" and "cache" in str(cell["findings"])


def test_prune_frees_the_build_cache_of_its_own_builds(client, native, base, needs_buildkit):
    steps = f"RUN head -c 30000000 /dev/urandom >/{uuid.uuid4().hex}\nFROM ${{BASE}}\n"
    steps += "COPY --from=0 /usr/local/lib/ /usr/local/lib/"
    row = {"name": "app", "dockerfile": "Dockerfile", "archs": [80], "build_args": {"BASE": base}}
    native.rows(row).write({"Dockerfile": NATIVE + steps}).run("build")

    def prune(*options):
        return imgbuild("prune", "--json", *options, cwd=native.folder).json["build_cache"]

    assert prune("--dry-run") >= 30e6 and prune() >= 30e6 and prune("--dry-run") == 0
