"""Deciding whether a new release's image may reuse the test results of an image that has passed."""

from imgbuild import manifest
from imgbuild.manifest import Manifest
from imgbuild.model import Cell
from imgbuild.oci.description import Description


def can_reuse_results(
    cell: Cell, passed: Description, image: Description, sealed: Manifest
) -> bool:
    """Say whether two images differ only in their labels and their seal's name of the release."""
    before = manifest.from_labels(passed.labels)
    is_renamed = before and (before.release, before.values) != (sealed.release, sealed.values)
    if not before or before.content != sealed.content or not is_renamed:
        return False
    scripts = (*cell.config.tests, *cell.config.gpu_tests)
    if any(manifest.PATH.rpartition("/")[2] in str(script) for script in scripts):
        return False
    has_same_settings = passed.settings | {"Labels": {}} == image.settings | {"Labels": {}}
    has_same_layers = passed.layers[:-1] == image.layers[:-1]
    return before.identity == sealed.identity or (has_same_layers and has_same_settings)
