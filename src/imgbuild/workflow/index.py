"""Publishing the index that joins one id's images, as release/decide.py says to for any image."""

from collections.abc import Mapping, Sequence
from functools import partial

from imgbuild.errors import CellFailed
from imgbuild.model import Cell, Platform
from imgbuild.oci.registry import RawManifest, index_of
from imgbuild.release import decide, tags
from imgbuild.release.decide import Decision
from imgbuild.release.history import ON_GPU, Create, Point, TagHistory
from imgbuild.workflow.publish import Publisher, settled, today


def publish_index(
    publisher: Publisher, parts: Sequence[Cell], images: Mapping[Platform, RawManifest]
) -> tuple[Decision, TagHistory]:
    """Returns the last decision, and the tags after it."""
    cell, index, written = parts[0], index_of(images), list[str]()
    registry, gate = tags.registry_of(cell), publisher.options.require_gpu
    is_signed = publisher.verifier(cell)
    for platform in (p for p in images if is_signed and not is_signed(images[p].digest)):
        message = f"the {platform} image of {cell.id} is not signed with this key"
        raise CellFailed("build-failed", message, "Publish it with --sign where it was tested.")
    candidate = decide.Candidate(
        inputs=index.digest[7:19],
        digest=index.digest,
        gpu_tested=all(_passed_on_gpu(part, images[part.platform].digest) for part in parts),
    )
    deciding = partial(
        decide.publish, today=today(), require_gpu=gate, own_tags=partial(tags.own_tags, cell)
    )
    if publisher.dry_run:
        history = tags.history(registry, cell.id)
        return deciding(history, candidate), history
    registry.put(index.digest, index)
    while True:
        decision = deciding(
            tags.history(registry, cell.id, *written), candidate, is_signed=is_signed
        )
        if decision.state == "taken":
            raise tags.taken(cell, decision.staying[0][0])
        for action in decision.actions:
            if isinstance(action, Create | Point):
                tags.write(registry, action)
                written.append(action.tag)
            else:
                publisher.signers[cell.repository].sign(index.digest, None)
        if decision.state != "uploading":
            return settled(decision, written), tags.history(registry, cell.id, *written)


def _passed_on_gpu(cell: Cell, digest: str) -> bool:
    """Whether an image has passed on a GPU, or has no target to wait for."""
    if not cell.targets.archs:
        return True
    registry = tags.registry_of(cell)
    dated = tags.history(registry, cell.key).naming(digest)
    return bool(dated) and registry.digest(f"{dated}{ON_GPU}") == digest
