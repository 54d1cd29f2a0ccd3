"""The identity of an image, which comes from its content and not from its inputs.

Steps that download things can give different images for equal inputs, and different inputs can give
the same image. So the hash of the inputs only lets a build be skipped. Dated tags, rollbacks and
GPU results follow the identity.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping

from imgbuild.manifest import Manifest
from imgbuild.oci.description import Description
from imgbuild.scan.layers import Contents, merge_hashes

# The keys of a manifest that say how its image was made, and not what the image is.
_HISTORY_KEYS = {"source", "recipe", "inputs", "content", "fingerprint", "base"}


def hash_image(image: Description, layers: Iterable[Contents]) -> str:
    """Hash the files and settings of an unsealed image. File times are left out."""
    return _hash(image.platform, image.settings, merge_hashes(layers))


def hash_sealed_image(manifest: Manifest, seal_files: Mapping[str, bytes]) -> str:
    """Hash an image's identity together with what its seal says: the release and the verdicts."""
    file_hashes = {path: hashlib.sha256(data).hexdigest() for path, data in seal_files.items()}
    return _hash(manifest.model_dump(mode="json", exclude=_HISTORY_KEYS), file_hashes)


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
