"""Tiny real images: the base, Python, NumPy and a stand-in torch."""

import shutil
import uuid
from contextlib import suppress

import docker
import pytest

from imgbuild.build.choose_builder import choose_builder
from imgbuild.engine.client import Engine
from support import binaries
from support.bases import copy_with_label
from support.cli import Project, wait_until
from support.containers import derive
from support.dockerfiles import VENV, install
from support.servers import PrivateEngine, Registry
from support.skips import engine_lacks

OWNER = uuid.uuid4().hex[:8]
OURS = {"label": f"imgbuild.tests={OWNER}"}


@pytest.fixture(scope="session")
def base(client, base, tmp_path_factory):
    """The base, pulled as an index, with a label that all this process builds or runs inherits."""
    with Registry(tmp_path_factory.mktemp("base")) as registry:
        name = f"{registry.host}/library/debian:{OWNER}"
        copy_with_label(base, name, {"imgbuild.tests": OWNER})
        client.images.pull(name)
        yield name
    for image in client.api.images(filters=OURS, quiet=True):  # newest first
        with suppress(docker.errors.APIError):
            client.images.remove(image, force=True)


@pytest.fixture(scope="session")
def containers(client):
    """Lists this process's containers, on an engine that others use too."""
    return lambda: client.api.containers(all=True, filters=OURS)


@pytest.fixture(scope="session")
def make_project(base, tmp_path_factory):
    wheel = binaries.torch_wheel(tmp_path_factory.mktemp("wheel"))

    def make(repository=None, **defaults):
        folder = tmp_path_factory.mktemp("project")
        shutil.copy(wheel, folder)
        row = {"framework": "torch", "version": "2.6.0", "wheel": wheel.name, "archs": [50, 86]}
        # The tests' servers are on loopback.
        env = {"IMGBUILD_BASE": base, "IMGBUILD_NETWORK": "host"}
        return Project(
            folder, repository or f"imgbuild-test-{uuid.uuid4().hex[:8]}", row | defaults, env
        )

    return make


@pytest.fixture
def project(make_project, tiny):
    return make_project()


@pytest.fixture(scope="session")
def has_buildkit():
    return choose_builder("auto", Engine.from_environment(), None, "tests").name == "buildkit"


@pytest.fixture(params=["buildkit", "classic"])
def builder(request, has_buildkit, monkeypatch):
    """Runs a test on each back end."""
    if request.param == "buildkit" and not has_buildkit:
        engine_lacks("this engine has no BuildKit, or buildx is not installed")
    monkeypatch.setenv("IMGBUILD_BUILDER", request.param)
    return request.param


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as registry:
        yield registry
    shutil.rmtree(registry.storage)


@pytest.fixture
def publisher(make_project, registry, tiny):
    """A project whose repository is in `registry`."""
    return make_project(f"{registry.host}/ml")


@pytest.fixture(scope="session")
def tiny(make_project):
    """The result of one build, whose layers the other tests reuse."""
    return make_project().rows({}).run("build").cell


@pytest.fixture(scope="session")
def tiny_tag(tiny):
    return tiny["image"]["tags"][0]


@pytest.fixture(scope="session")
def new_engine(base):
    return lambda **options: PrivateEngine(base, **options)


@pytest.fixture(autouse=True)
def no_container_is_left(containers):
    before = {each["Id"] for each in containers()}
    yield
    # The engine removes the container of a cancelled build itself, a moment later.
    wait_until(lambda: {each["Id"] for each in containers()} <= before, 20)


@pytest.fixture(scope="session")
def python_base(client, base):
    """Debian with its own Python and NumPy."""
    apt = "apt-get update && apt-get install -y --no-install-recommends python3-numpy python3-venv"
    image = derive(client, base, f"RUN {apt}")
    name = f"imgbuild-test-python:{image.short_id[7:]}"
    image.tag(*name.split(":"))
    return name


@pytest.fixture
def app(tmp_path, registry, python_base):
    """A project with a stand-in torch unpacked in `site/`, which its Dockerfile copies."""
    row = {"name": "app", "dockerfile": "Dockerfile", "archs": [50, 86]}
    row["build_args"] = {"BASE": python_base}
    project = Project(tmp_path / "app", f"{registry.host}/ml", row, {"IMGBUILD_NETWORK": "host"})
    install(project, binaries.torch_wheel(tmp_path))
    return project.write({"Dockerfile": VENV, "app.py": "import torch; print('ready')"})
