import pytest

from support.servers import Index
from support.world import World


@pytest.fixture
def world(tmp_path):
    with Index(tmp_path) as index:
        yield World(tmp_path, index)
