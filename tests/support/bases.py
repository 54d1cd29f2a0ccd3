"""A base of the tests' own, in the shape in which users get theirs."""

import io
import json

from imgbuild.oci.digest import digest_of
from imgbuild.oci.logins import split_name
from imgbuild.oci.registry import RawManifest, Registry

_SUBJECT = "vnd.docker.reference.digest"


def copy_with_label(source, destination, label):
    """Copy an index's x86-64 and Arm images and their attestations, adding a label to each image.

    Layers keep their bytes. A source that is no index is copied as the one image that it is.
    """
    theirs, ours = Registry(source), Registry(destination)

    def read(digest):
        with theirs.blob(digest) as blob:
            return blob.read()

    def send(content):
        ours.upload(digest_of(content), io.BytesIO(content))
        return {"digest": digest_of(content), "size": len(content)}

    def copy(reference):
        manifest = theirs.manifest(reference).data
        for layer in manifest["layers"]:
            send(read(layer["digest"]))
        config = json.loads(read(manifest["config"]["digest"]))
        settings = config.setdefault("config", {})
        settings["Labels"] = (settings.get("Labels") or {}) | label
        sent = send(json.dumps(config).encode())
        described = {"mediaType": manifest["config"]["mediaType"], **sent}
        copied = RawManifest(json.dumps(manifest | {"config": described}).encode())
        ours.put(copied.digest, copied)
        return copied

    top = theirs.manifest(split_name(source)[2] or "latest")
    if "manifests" not in top.data:
        return ours.put(split_name(destination)[2], copy(top.digest))
    entries, copies = [], {}
    for entry in top.data["manifests"]:
        subject = entry.get("annotations", {}).get(_SUBJECT)
        if entry["platform"]["architecture"] in ("amd64", "arm64") or subject in copies:
            copied = copy(entry["digest"])
            copies[entry["digest"]] = copied.digest
            entry = entry | {"digest": copied.digest, "size": len(copied.content)}
            if subject:
                entry["annotations"] = entry["annotations"] | {_SUBJECT: copies[subject]}
            entries.append(entry)
    index = RawManifest(json.dumps(top.data | {"manifests": entries}).encode())
    return ours.put(split_name(destination)[2], index)
