"""Push root file systems as Debian publishes its image: standin_index.py NAME ARCHITECTURE.tar...

That is an OCI index, which lists an image and an attestation for each platform.
"""

import gzip
import io
import json
import sys
from pathlib import Path
from typing import Any

from imgbuild.oci.digest import digest_of
from imgbuild.oci.registry import OCI_INDEX, OCI_MANIFEST, RawManifest, Registry

CREATED = "2023-11-14T22:13:20Z"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
Document = dict[str, Any]


def descriptor(kind: str, content: bytes) -> Document:
    return {"mediaType": kind, "digest": digest_of(content), "size": len(content)}


def push_image(registry: Registry, config: Document, layer: bytes, kind: str) -> Document:
    """Push an image of one layer, and return its manifest's descriptor."""
    described = json.dumps(config).encode()
    for blob in (described, layer):
        registry.upload(digest_of(blob), io.BytesIO(blob))
    document = {
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "config": descriptor("application/vnd.oci.image.config.v1+json", described),
        "layers": [descriptor(kind, layer)],
    }
    manifest = RawManifest(json.dumps(document).encode())
    registry.put(manifest.digest, manifest)
    return descriptor(OCI_MANIFEST, manifest.content)


def push_platform(registry: Registry, archive: Path) -> list[Document]:
    """Push one platform's image and its attestation, and return their entries in the index."""
    platform = {"architecture": archive.stem, "os": "linux"}
    platform |= {"variant": "v8"} if archive.stem == "arm64" else {}
    tar = archive.read_bytes()
    config = platform | {
        "created": CREATED,
        "config": {"Env": [f"PATH={PATH}"], "Entrypoint": [], "Cmd": ["bash"]},
        "history": [{"created": CREATED, "created_by": "mmdebstrap bookworm"}],
        "rootfs": {"type": "layers", "diff_ids": [digest_of(tar)]},
    }
    packed = gzip.compress(tar, compresslevel=4, mtime=0)
    image = push_image(registry, config, packed, "application/vnd.oci.image.layer.v1.tar+gzip")

    subject = {"name": "debian", "digest": {"sha256": image["digest"].partition(":")[2]}}
    statement = json.dumps({"_type": "https://in-toto.io/Statement/v0.1", "subject": [subject]})
    unknown = {"architecture": "unknown", "os": "unknown"}
    config = unknown | {"rootfs": {"type": "layers", "diff_ids": [digest_of(statement.encode())]}}
    attestation = push_image(registry, config, statement.encode(), "application/vnd.in-toto+json")
    about = {
        "vnd.docker.reference.digest": image["digest"],
        "vnd.docker.reference.type": "attestation-manifest",
    }
    return [
        image | {"platform": platform},
        attestation | {"platform": unknown, "annotations": about},
    ]


if __name__ == "__main__":
    name, *archives = sys.argv[1:]
    registry, tag = Registry(name), name.rpartition(":")[2]
    if not registry.digest(tag):
        entries = [entry for each in archives for entry in push_platform(registry, Path(each))]
        index = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}
        registry.put(tag, RawManifest(json.dumps(index).encode()))
