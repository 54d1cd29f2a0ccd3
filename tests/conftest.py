import compileall
import os

import docker
import pytest
from hypothesis import settings

from support import binaries, turns
from support.cli import ROOT

os.environ["TESTCONTAINERS_RYUK_DISABLED"] = "true"  # it would be pulled from a registry
os.environ.setdefault("IMGBUILD_START_TIMEOUT", "5")  # the test programs start at once
settings.register_profile(
    "seeded", derandomize=True, max_examples=150, deadline=None, database=None
)
settings.load_profile("seeded")


def pytest_sessionstart():
    """Where PYTHONDONTWRITEBYTECODE is set, each start of imgbuild would compile it again."""
    compileall.compile_dir(ROOT / "src", quiet=1)


def pytest_itemcollected(item):
    if item.path.is_relative_to(ROOT / "tests/unit"):
        item.add_marker("unit")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    turns.enter()
    try:
        return (yield)
    finally:
        turns.leave()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["IMGBUILD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return binaries.standin_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="session")
def client():
    try:
        return docker.from_env(timeout=600)
    except docker.errors.DockerException:
        pytest.skip("no container engine; `make test` provides one")


@pytest.fixture(scope="session")
def base(client):
    return os.environ.get("IMGBUILD_BASE", "debian:bookworm-slim")
