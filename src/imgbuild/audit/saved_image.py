"""Reading a `docker save` archive or an OCI layout."""

import json
import posixpath
import tarfile
from pathlib import Path
from typing import IO, Any

from imgbuild.audit.image_source import OpenBlob, StreamedImage, read_tree
from imgbuild.errors import BadInput
from imgbuild.model import Platform
from imgbuild.oci.description import Description, entry_for
from imgbuild.scan.readers import Budget, undamaged
from imgbuild.scan.tree import Tree

_MAX_DOCUMENT = 8 << 20


def read_saved(path: Path, platform: Platform) -> Tree | None:
    """Read a `docker save` archive or an OCI layout. Return None for anything else."""
    if path.is_dir():

        def in_folder(name: str) -> IO[bytes]:
            if not (path / name).resolve().is_relative_to(path.resolve()):
                raise KeyError(name)
            return (path / name).open("rb")

        names = {name for name in ("oci-layout", "repositories") if (path / name).is_file()}
        return _read(str(path), platform, in_folder, "oci-layout" in names) if names else None
    if not path.is_file() or path.name.endswith((".whl", ".conda", ".tar.bz2")):
        return None
    with undamaged(str(path)):
        if not tarfile.is_tarfile(path):
            return None
        with tarfile.open(path) as archive:
            members = {posixpath.normpath(member.name): member for member in archive}

            def in_archive(name: str) -> IO[bytes]:
                if not (file := archive.extractfile(members[posixpath.normpath(name)])):
                    raise KeyError(name)
                return file

            if not members.keys() & {"manifest.json", "oci-layout"}:
                return None
            return _read(str(path), platform, in_archive, "manifest.json" not in members)


def _read(name: str, platform: Platform, opener: OpenBlob, is_oci: bool) -> Tree:
    def document(path: str) -> Any:
        with opener(path) as file:
            return json.loads(file.read(_MAX_DOCUMENT))

    def blob(entry: dict[str, Any]) -> str:
        return "blobs/" + str(entry["digest"]).replace(":", "/")

    def only(images: set[str]) -> None:
        if len(images) != 1:
            raise BadInput(f"{name} holds {len(images)} images", "Save just the one to audit.")

    try:
        if is_oci:
            manifest = document("index.json")
            only(
                {entry["digest"] for entry in manifest["manifests"] if "platform" not in entry}
                or {""}
            )
            for _ in range(3):  # a layout's index may name the image's own
                if entry := entry_for(platform, manifest.get("manifests", [])):
                    manifest = document(blob(entry))
            config, layers = blob(manifest["config"]), list(map(blob, manifest["layers"]))
        else:
            listed = document("manifest.json")
            only({each["Config"] for each in listed})
            config, layers = listed[0]["Config"], listed[0]["Layers"]
        description, budget = Description.parse(document(config)), Budget(name, is_image=True)
        return read_tree(StreamedImage(description, name, layers, opener, budget))
    except (KeyError, TypeError, ValueError, FileNotFoundError) as error:
        raise BadInput(f"{name} is not a whole image: {error!r}", "Save it again.") from error
