"""Tiny real images: the base, Python, NumPy and a stand-in torch."""

import shutil
import uuid

import pytest

from support import binaries
from support.cli import Project
from support.servers import PrivateEngine


@pytest.fixture(scope="session")
def make_project(client, base, tmp_path_factory):
    wheel = binaries.torch_wheel(tmp_path_factory.mktemp("wheel"))
    before = {image.id for image in client.images.list(all=True)}
    folders = []

    def make(repository=None, **defaults):
        folders.append(tmp_path_factory.mktemp("project"))
        shutil.copy(wheel, folders[-1])
        row = {"framework": "torch", "version": "2.6.0", "wheel": wheel.name, "archs": [50, 86]}
        # The tests' servers are on loopback.
        env = {"IMGBUILD_BASE": base, "IMGBUILD_NETWORK": "host"}
        return Project(
            folders[-1], repository or f"imgbuild-test-{uuid.uuid4().hex[:8]}", row | defaults, env
        )

    yield make
    ours = {path.name for folder in folders for path in folder.glob(".imgbuild/made/*")}
    for image in client.images.list():
        if image.id not in before and image.id[7:19] in ours:
            client.images.remove(image.id, force=True)


@pytest.fixture
def project(make_project, tiny):
    return make_project()


@pytest.fixture(scope="session")
def tiny(make_project):
    """The result of one build, whose layers the other tests reuse."""
    return make_project().rows({}).run("build").cell


@pytest.fixture(scope="session")
def tiny_tag(tiny):
    return tiny["image"]["tags"][0]


@pytest.fixture(scope="session")
def new_engine(client, base, tmp_path_factory):
    archive = tmp_path_factory.mktemp("base") / "base.tar"
    with archive.open("wb") as file:
        file.writelines(client.api.get_image(base))
    return lambda **options: PrivateEngine(archive, **options)


@pytest.fixture(autouse=True)
def no_container_is_left(client):
    before = {each["Id"] for each in client.api.containers(all=True)}
    yield
    assert [each for each in client.api.containers(all=True) if each["Id"] not in before] == []
