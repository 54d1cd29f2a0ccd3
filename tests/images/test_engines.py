"""One real image from each back end, and on each kind of engine. Nothing here runs on a GPU."""

import shutil

import pytest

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
def new_engine(client, base, tmp_path_factory):
    archive = tmp_path_factory.mktemp("base") / "base.tar"
    archive.write_bytes(b"".join(client.api.get_image(base)))
    return lambda kind: PrivateEngine(archive, kind=kind)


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


def test_the_classic_builder_gives_the_same_image(project, new_engine, driver, tmp_path):
    shutil.copytree(project.folder / "images", tmp_path / "images")
    with new_engine("overlay2") as engine:
        other = Project(tmp_path, project.repository, env=project.env | engine.env).rows(ROW)
        classic = other.run("build", "--builder=classic", "--locked").cell
        theirs = choices(classic["image"]["id"], driver, engine.env)
    for key in ("archs", "packages", "stacks", "tests", "findings"):
        assert classic[key] == project.cell[key]
    assert choices(project.cell["image"]["id"], driver, {}) == theirs
    assert [out.splitlines()[-1] for out, _ in theirs] == ["all", "0", ""]  # fastest first


@pytest.mark.parametrize(
    ("kind", "compression"),
    [
        ("containerd", "gzip"),
        ("containerd", "zstd"),
        ("podman", "gzip"),
        ("podman", "zstd"),
        ("host", "gzip"),
    ],
)
def test_a_published_image_is_pulled_and_runs(published, new_engine, kind, compression):
    with new_engine(kind) as engine:
        done = imgbuild("run", published[compression], "imgbuild-smoke", env=engine.env)
    assert done.out.count("cpu  passed") == 5
