import pytest

from support.servers import Index
from support.world import World


@pytest.fixture
def world(tmp_path):
    with Index(tmp_path) as index:
        yield World(tmp_path, index)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """What another test has measured would change what `check` knows offline."""
    monkeypatch.setenv("IMGBUILD_CACHE", str(tmp_path_factory.mktemp("cache")))
