"""One real image from each back end, and on each kind of engine. Nothing here runs on a GPU."""

import re
import shutil

import pytest
import requests

from support.cli import Project, imgbuild
from support.servers import PrivateEngine, Registry

pytestmark = pytest.mark.every_image
ROW = {"framework": "tensorflow", "version": "2.15.1", "archs": [50, 86]}


@pytest.fixture(scope="module")
def project(building, tmp_path_factory):
    with (
        Registry(tmp_path_factory.mktemp("registry")) as registry,
        building(None, "tensorflow-2.15.1", f"{registry.host}/ml", ROW) as project,
    ):
        yield project
    shutil.rmtree(registry.storage)


@pytest.fixture(scope="module")
def new_engine(base):
    return lambda kind: PrivateEngine(base, kind=kind)


@pytest.fixture(scope="module")
def published(project):
    """The image's name for each compression."""
    names, matrix = {}, project.folder / "matrix.yaml"
    text = matrix.read_text()
    for compression in ("gzip", "zstd"):
        own = text.replace(project.repository, f"{project.repository}-{compression}")
        matrix.write_text(f"{own}compression: {compression}\n")
        names[compression] = project.run("publish").cell["image"]["tags"][0]
    matrix.write_text(text)
    return names


def choices(image, driver, env):
    """What the launcher does, and says, with GPUs that the image serves and with others."""
    script = "echo ${CUDA_VISIBLE_DEVICES-all}"
    options = ["--network=none", "-v", f"{driver}:/standin", "-e", "LD_LIBRARY_PATH=/standin"]
    show = [image, "sh", "-c", script]
    runs = (
        imgbuild("run", *options, "-e", f"STANDIN_GPUS={gpus}", *show, env=env)
        for gpus in ("50,86", "35,86", "35")
    )
    return [(done.out, done.err) for done in runs]


def wheel_layers(name):
    """The digests that a registry has for the layers of wheels."""
    host, repository, tag = re.fullmatch("(.+?)/(.+):(.+)", name).groups()
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
    address = f"http://{host}/v2/{repository}"
    manifest = requests.get(f"{address}/manifests/{tag}", headers=accept).json()
    history = requests.get(f"{address}/blobs/{manifest['config']['digest']}").json()["history"]
    steps = (step.get("created_by", "") for step in history if not step.get("empty_layer"))
    layers = zip(steps, manifest["layers"], strict=True)
    ours = {step: layer["digest"] for step, layer in layers if step.startswith("imgbuild: ")}
    return {step: digest for step, digest in ours.items() if step != "imgbuild: python"}


def test_another_engine_builder_and_cache_give_the_same_image(
    project, published, new_engine, driver, tmp_path
):
    shutil.copytree(project.folder / "images", tmp_path / "images")
    with new_engine("overlay2") as engine:
        env = project.env | engine.env | {"IMGBUILD_CACHE": str(engine.folder / "cache")}
        other = Project(tmp_path, f"{project.repository}-classic", env=env).rows(ROW)
        classic = other.run("build", "--builder=classic", "--locked").cell
        theirs = choices(classic["image"]["id"], driver, engine.env)
        layers = wheel_layers(other.run("publish").cell["image"]["tags"][0])
    assert len(layers) > 3 and layers == wheel_layers(published["gzip"])
    for key in ("archs", "packages", "stacks", "tests", "findings"):
        assert classic[key] == project.cell[key]
    assert choices(project.cell["image"]["id"], driver, {}) == theirs
    assert [out.splitlines()[-1] for out, _ in theirs] == ["all", "0", ""]  # fastest first


@pytest.mark.parametrize(
    ("kind", "compression"),
    [
        ("containerd", "gzip"),
        ("containerd", "zstd"),
        ("overlay2", "gzip"),
        ("podman", "gzip"),
        ("podman", "zstd"),
        ("containerd-26", "gzip"),
        ("docker-20", "gzip"),
    ],
)
def test_a_published_image_is_pulled_and_runs(published, new_engine, kind, compression):
    with new_engine(kind) as engine:
        done = imgbuild("run", published[compression], "imgbuild-smoke", env=engine.env)
    assert done.out.count("cpu  passed") == 5
