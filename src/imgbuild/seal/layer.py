"""The last layer: the manifest with the launcher's decision table, the null driver, and labels."""

import hashlib
import io
import json
import re
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from packaging.utils import canonicalize_name

from imgbuild import __version__, manifest
from imgbuild.build.inputs import BuildInputs
from imgbuild.engine.client import EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.errors import CellFailed
from imgbuild.layers.contents import Records
from imgbuild.layers.stored import Blobs
from imgbuild.manifest import Manifest
from imgbuild.model import Cell, Component, Held, Platform, now
from imgbuild.model.runtime import Launcher, Runtime
from imgbuild.oci.description import Description
from imgbuild.oci.image import Image
from imgbuild.reference import tables
from imgbuild.render.archive import EPOCH
from imgbuild.scan.sizes import measure_packages
from imgbuild.scan.tree import Tree
from imgbuild.seal import identity, launcher_config
from imgbuild.seal.labels import make_oci_labels
from imgbuild.seal.null_driver import null_driver
from imgbuild.support.text import listing
from imgbuild.verdict.installed.assess import Audit

_KINDS = ("pypi", "conda", "npm", "deb", "rpm")
_LARGEST = 20  # of the packages, whose sizes the manifest keeps


@dataclass(frozen=True)
class Seal:
    manifest: Manifest
    files: Mapping[str, bytes]  # by their paths; one that starts with #! can be run
    settings: Mapping[str, Any]  # the sealed image's entrypoint, variables, labels and so on

    @property
    def folders(self) -> list[str]:
        """Every folder above its files."""
        above = (each for path in self.files for each in PurePosixPath(path).parents[:-1])
        return sorted(set(map(str, above)))

    def append_to(
        self, image: Image, blobs: Blobs, existing: Sequence[tarfile.TarInfo] = ()
    ) -> Image:
        """Append the seal. The `existing` folders keep their owners and permissions."""
        output, by_path = io.BytesIO(), {each.name: each for each in existing}
        with tarfile.open(fileobj=output, mode="w") as tar:
            for path in (*self.folders, *self.files):
                data, member = self.files.get(path), tarfile.TarInfo(path[1:])
                member.mode, member.mtime = 0o755, EPOCH
                if data is None:
                    member.type = tarfile.DIRTYPE
                elif not data.startswith(b"#!"):
                    member.mode = 0o644
                if before := by_path.get(path):
                    member.uid, member.gid, member.mode = before.uid, before.gid, before.mode
                member.size = len(data or b"")
                tar.addfile(member, io.BytesIO(data or b""))
        created, layer = now(), blobs.pack([output.getvalue()])
        return image.append(layer, "seal", created).with_config(self.settings, created)


@dataclass(frozen=True, kw_only=True)
class SealContents:
    """What a seal says of the image beneath it, and the files that it adds."""

    framework: str
    version: str
    base_name: str
    base: EngineImage | None
    launcher: Launcher
    runtime: Runtime
    files: Mapping[str, bytes]
    held: tuple[Held, ...] = ()


def _fingerprint(layers: Sequence[str], image: Description, labels: Mapping[str, str]) -> str:
    """Hash the layers and settings that decide what a container does.

    Podman's own label is left out.
    """
    ours = {k: v for k, v in labels.items() if k not in (manifest.LABEL, "io.buildah.version")}
    start = [image.config.get(key) or None for key in ("Entrypoint", "Cmd", "User", "WorkingDir")]
    text = json.dumps([list(layers), image.env, start, ours], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def is_intact(image: Description, sealed: Manifest) -> bool:
    """Say whether an image is as it was sealed.

    An image that is built FROM a sealed one inherits its manifest, and is not.
    """
    return sealed.fingerprint == _fingerprint(image.layers[:-1], image, image.labels)


def require_platform(image: Description, cell: Cell) -> None:
    if image.platform != cell.platform:
        fix = f"Select its platform with `--platform {image.platform}`."
        raise CellFailed("platform-mismatch", f"that image is not for {cell.platform}", fix)


def require_sealed(image: Description, cell_id: str) -> Manifest:
    """Return the manifest in an image's label, if the image is as it was sealed for this cell."""
    sealed = manifest.from_labels(image.labels)
    if not sealed or sealed.id != cell_id:
        fix = "Build it with `imgbuild matrix build`, or select its cell with --only."
        raise CellFailed("unknown-build", f"that image was not sealed as {cell_id}", fix)
    if sealed.fingerprint and not is_intact(image, sealed):
        message = f"that image was built on top of {cell_id}, so it has had no audit"
        fix = (
            "Put the change in the matrix and run `imgbuild matrix build`, or use `imgbuild audit`."
        )
        raise CellFailed("unknown-build", message, fix)
    return sealed


def read_manifest(containers: Containers, image: EngineImage, cell_id: str) -> Manifest:
    """Return the whole manifest of an image that is as imgbuild sealed it for this cell."""
    sealed = require_sealed(image, cell_id)
    if not sealed.fingerprint:  # from imgbuild 0.1, whose label is whole
        return sealed
    with (
        containers.created(image.id, ["/never-started"]) as container,
        containers.open_file(container, manifest.PATH) as file,
    ):
        return (file and manifest.parse(file.read())) or sealed


def make_seal(
    inputs: BuildInputs, image: Description, audit: Audit, about: SealContents, records: Records
) -> Seal:
    """Make the seal for an image that has passed its audit."""
    cell, beneath = inputs.cell, about.base
    assessment, components = audit.assessment, audit.components
    digests = (each.rpartition("@")[2] for each in (beneath.digests if beneath else ()))
    base_id, inherited = (beneath.id, beneath.labels) if beneath else ("", {})
    base = manifest.Base(name=about.base_name, id=base_id, digest=next(digests, None))
    own = {name for name, text in image.labels.items() if inherited.get(name) != text}
    if cell.config.image:  # the labels that its own pipeline gave it stay
        own = image.labels.keys() - {manifest.CREATED}
    labels = make_oci_labels(
        cell, f"{about.framework} {about.version}".strip(), about.version, base
    )
    labels = {k: v for k, v in labels.items() if k not in own | dict(cell.config.labels).keys()}
    labels |= manifest.component_labels(components)
    later = {
        arch: support.verdict
        for arch, support in launcher_config.judge_required_packages(audit).items()
        if arch not in tables.ARCHS and support.verdict in ("native", "jit")
    }
    optional: dict[str, Any] = {
        "release": cell.release,
        "held": about.held,
        "values": _list_values(cell, components),
        "makes_no_claim": cell.targets.makes_no_claim,
    }
    sealed = Manifest(
        schema=1,
        imgbuild=__version__,
        id=cell.id,
        framework=about.framework,
        version=about.version,
        source=inputs.source,
        recipe=inputs.recipe,
        inputs=inputs.full_hash(components),
        content=inputs.content_hash(components),
        fingerprint=_fingerprint(image.layers, image, image.labels | labels),
        identity=identity.hash_image(image, records.contents_of(image.layers)),
        base=base,
        targets=cell.targets.archs,
        allow_jit=cell.targets.allow_jit,
        **{key: value for key, value in optional.items() if value},
        stacks=assessment.stacks,
        archs=assessment.archs,
        later_archs=" ".join(f"{arch[3:]}:{verdict[0]}" for arch, verdict in later.items()),
        findings=(*assessment.findings, *(each.warning for each in about.held)),
        packages=assessment.packages,
        launcher=about.launcher,
        runtime=about.runtime.model_copy(update=_find_user_id(audit.tree, image)),
        features=assessment.features,
        excused_features=audit.excused_features,
        components=components,
        sizes=tuple(measure_packages(audit.tree)[:_LARGEST]),
    )
    sealed_identity = identity.hash_sealed_image(sealed, about.files)
    sealed = sealed.model_copy(update={"sealed_identity": sealed_identity})
    files = {audit.tree.resolve(manifest.PATH): sealed.text().encode(), **about.files}
    labels = image.labels | labels | {manifest.LABEL: sealed.label()}
    return Seal(sealed, files, {**image.config, "Labels": labels})


def _list_values(cell: Cell, components: Sequence[Component]) -> dict[str, str]:
    """Return the values of the row's placeholders, with the versions that the image holds."""
    values = dict(cell.values)
    for name in (name for name in cell.stored_names if name.startswith("version:")):
        package = canonicalize_name(name.removeprefix("version:"))
        copies = [each for each in components if canonicalize_name(each.name) == package]
        # A Python package counts before a conda package, and both before the system's.
        kind = min((each.kind for each in copies), key=_KINDS.index, default=None)
        versions = sorted({each.version for each in copies if each.kind == kind})
        if len(versions) != 1:
            held = f"has {listing(versions)} of" if versions else "has no package"
            message = f"a tag needs {{{name}}}, and {cell.id} {held} {package}"
            raise CellFailed("unknown-build", message, "Name a package that is installed once.")
        values[name] = versions[0]
    return values


def make_null_driver(audit: Audit, platform: Platform) -> bytes:
    """Return a null driver with every function that the image's libraries call."""
    calls = (call for library in audit.tree.libraries() for call in library.driver_calls)
    return null_driver(calls, platform)


def _find_user_id(tree: Tree, image: Description) -> dict[str, int]:
    """Return the runtime's `user_id`, if the image's config names its user."""
    name = str(image.config.get("User") or "").partition(":")[0]
    accounts = "".join(text for _, text in tree.texts("^/etc/passwd$"))
    found = re.search(rf"^{re.escape(name)}:[^:\n]*:([0-9]+):", accounts, re.M) if name else None
    return {"user_id": int(found[1])} if found else {}
