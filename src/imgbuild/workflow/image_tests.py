"""Setting up the tests of a sealed image that is in the engine."""

from collections.abc import Callable

from imgbuild.engine.client import EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.manifest import Manifest
from imgbuild.model import Cell
from imgbuild.seal.settings import read_start_settings
from imgbuild.testing.docker_runner import DockerRunner
from imgbuild.testing.results import Subject
from imgbuild.testing.tester import Tester


def make_docker_tester(
    containers: Containers,
    cell: Cell,
    image: EngineImage,
    sealed: Manifest,
    network: str | None,
    log: Callable[[str], object],
) -> Tester:
    short_id = image.id.rpartition(":")[2][:12]
    subject = Subject(read_start_settings(cell, image, sealed), sealed, short_id, network)
    return Tester(subject, DockerRunner(containers, image.id, cell.platform, network), log)
