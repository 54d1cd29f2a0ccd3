"""Publishing the index that joins one id's images, as release/decide.py says to for any image."""

from collections.abc import Mapping, Sequence
from functools import partial

from imgbuild.errors import CellFailed
from imgbuild.model import Cell, Platform
from imgbuild.oci.registry import RawManifest, index_of
from imgbuild.release import decide, tags
from imgbuild.release.history import ON_GPU
from imgbuild.workflow.publish.publisher import Publisher
from imgbuild.workflow.publish.tag_moves import Publication, carry_out, today


def publish_index(
    publisher: Publisher, parts: Sequence[Cell], images: Mapping[Platform, RawManifest]
) -> Publication:
    """Push the index of these images, and move the tags to it."""
    cell, index = parts[0], index_of(images)
    registry, is_signed = tags.open_registry(cell), publisher.verifier(cell)
    for platform in (p for p in images if is_signed and not is_signed(images[p].digest)):
        message = f"the {platform} image of {cell.id} is not signed with this key"
        raise CellFailed("build-failed", message, "Publish it with --sign where it was tested.")
    candidate = decide.Candidate(
        tag_hash=index.digest[7:19],
        digest=index.digest,
        gpu_tested=all(_passed_on_gpu(part, images[part.platform].digest) for part in parts),
    )
    deciding = partial(
        decide.publish,
        candidate=candidate,
        today=today(),
        require_gpu=publisher.options.require_gpu,
        dated_only=publisher.options.dated_only,
        is_signed=is_signed,
        own_tags=partial(tags.find_own_tags, cell),
    )
    registry.preview_manifest(index) if publisher.dry_run else registry.put(index.digest, index)

    def sign(_: object) -> None:
        publisher.sign(cell, index.digest, None)

    return carry_out(cell, cell.id, deciding, sign, dry_run=publisher.dry_run)


def _passed_on_gpu(cell: Cell, digest: str) -> bool:
    """Say whether an image has passed on a GPU, or has no target to wait for."""
    if not cell.targets.archs:
        return True
    registry = tags.open_registry(cell)
    dated = tags.read_history(registry, cell.key).naming(digest)
    return bool(dated) and registry.digest(f"{dated}{ON_GPU}") == digest
