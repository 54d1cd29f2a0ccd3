"""Whether a new release's image is, to every test, the same as one that has passed."""

from imgbuild import manifest
from imgbuild.manifest import Manifest
from imgbuild.model import Cell
from imgbuild.oci.description import Description
from imgbuild.testing import start_test


def tests_agree(cell: Cell, passed: Description, image: Description, sealed: Manifest) -> bool:
    """Whether two images differ only in a release's name, where no test can read it."""
    before = manifest.from_labels(passed.labels)
    if not before or before.content != sealed.content or before.release == sealed.release:
        return False
    if passed.layers[:-1] != image.layers[:-1]:
        return False
    if any(manifest.PATH.rpartition("/")[2] in script for script in cell.config.tests):
        return False
    differing = {key for key, value in image.config.items() if passed.config.get(key) != value}
    return differing <= ({"Labels"} if _runs_own_code(cell) else {"Labels", "Env"})


def _runs_own_code(cell: Cell) -> bool:
    """Whether a test runs any of the project's code, which may read any variable."""
    config = cell.config
    has_code = config.tests or config.dockerfile or cell.requirements.packages.sources
    return bool(has_code) or start_test.is_wanted(config)
