"""The last layer: the manifest with the launcher's decision table, the null driver, and labels."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from imgbuild import __version__, manifest
from imgbuild.build.inputs import BuildInputs
from imgbuild.engine.client import EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.errors import CellFailed
from imgbuild.layers.stored import Blobs
from imgbuild.lock.lockfile import Lock
from imgbuild.manifest import Manifest
from imgbuild.model import Cell, now
from imgbuild.oci.description import Description
from imgbuild.oci.image import Image
from imgbuild.reference import tables
from imgbuild.render.archive import tar_bytes
from imgbuild.scan.sizes import by_package
from imgbuild.scan.tree import NULL_DRIVER
from imgbuild.seal import launcher_config, settings
from imgbuild.seal.null_driver import null_driver
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.installed.assess import Audit

_LARGEST = 20  # of the packages, whose sizes the manifest keeps
_OCI = "org.opencontainers.image."


@dataclass(frozen=True)
class Seal:
    manifest: Manifest
    files: dict[str, bytes]
    settings: Mapping[str, Any]  # the sealed image's entrypoint, variables, labels and so on

    def put_on(self, image: Image, blobs: Blobs) -> Image:
        tar = tar_bytes({path.lstrip("/"): data for path, data in self.files.items()})
        created = now()
        return image.append(blobs.pack([tar]), "seal", created).with_config(self.settings, created)


def _fingerprint(layers: Sequence[str], image: Description, labels: Mapping[str, str]) -> str:
    """A hash of all that decides what a container does. Podman's own label is left out."""
    ours = {k: v for k, v in labels.items() if k not in (manifest.LABEL, "io.buildah.version")}
    start = [image.config.get(key) or None for key in ("Entrypoint", "Cmd", "User", "WorkingDir")]
    text = json.dumps([list(layers), image.env, start, ours], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def is_intact(image: Description, sealed: Manifest) -> bool:
    """False for an image that was built FROM a sealed one, and so inherited its manifest."""
    return sealed.fingerprint == _fingerprint(image.layers[:-1], image, image.labels)


def read(containers: Containers, image: EngineImage, cell_id: str) -> Manifest:
    """The whole manifest of an image that is as imgbuild sealed it for this cell."""
    sealed = manifest.from_labels(image.labels)
    if not sealed or sealed.id != cell_id:
        fix = "Build it with `imgbuild matrix build`, or select its cell with --only."
        raise CellFailed("unknown-build", f"that image was not sealed as {cell_id}", fix)
    if not sealed.fingerprint:  # from imgbuild 0.1, whose label is whole
        return sealed
    if not is_intact(image, sealed):
        message = f"that image was built on top of {cell_id}, so it has had no audit"
        fix = (
            "Put the change in the matrix and run `imgbuild matrix build`, or use `imgbuild audit`."
        )
        raise CellFailed("unknown-build", message, fix)
    with (
        containers.created(image.id, ["/never-started"]) as container,
        containers.file(container, manifest.PATH) as file,
    ):
        return (file and manifest.parse(file.read())) or sealed


def make(inputs: BuildInputs, lock: Lock, image: Description, audit: Audit) -> Seal:
    cell, version = inputs.cell, lock.resolved or inputs.cell.requirements.version
    assessment, components = audit.assessment, audit.components
    launcher = launcher_config.launcher(cell, lock, audit)
    digest = next((each.rpartition("@")[2] for each in inputs.base.digests), None)
    base = manifest.Base(name=inputs.base_name, id=inputs.base.id, digest=digest)
    image = settings.finished(cell, image)
    own = {name for name, text in image.labels.items() if inputs.base.labels.get(name) != text}
    labels = _oci_labels(cell, version, base, own | {name for name, _ in cell.config.labels})
    labels |= manifest.component_labels(components)
    later = {
        arch: support.verdict
        for arch, support in launcher_config.required_archs(audit).items()
        if arch not in tables.ARCHS and support.verdict in ("native", "jit")
    }
    sealed = Manifest(
        schema=1,
        imgbuild=__version__,
        id=cell.id,
        framework=cell.requirements.framework,
        version=version,
        source=inputs.source,
        recipe=inputs.recipe,
        inputs=inputs.full_hash(components),
        content=inputs.content_hash(components),
        fingerprint=_fingerprint(image.layers, image, image.labels | labels),
        base=base,
        targets=cell.targets.archs,
        allow_jit=cell.targets.allow_jit,
        **({"release": cell.release} if cell.release else {}),
        stacks=assessment.stacks,
        archs=assessment.archs,
        later_archs=" ".join(f"{arch[3:]}:{verdict[0]}" for arch, verdict in later.items()),
        findings=assessment.findings,
        packages=assessment.packages,
        launcher=launcher,
        components=components,
        sizes=tuple(by_package(audit.tree)[:_LARGEST]),
    )
    calls = (call for library in audit.tree.libraries() for call in library.driver_calls)
    files = {manifest.PATH: sealed.text().encode(), NULL_DRIVER: null_driver(calls, cell.platform)}
    if modules := [module for each in launcher["packages"] for module in each["modules"]]:
        python = "{}.{}".format(*numbers(lock.versions()["python"]))
        line = f"import imgbuild_guest.hook as hook; hook.install({modules!a})\n"
        files[f"/opt/conda/lib/python{python}/site-packages/imgbuild_packages.pth"] = line.encode()
    labels = image.labels | labels | {manifest.LABEL: sealed.label()}
    return Seal(sealed, files, {**image.config, "Labels": labels})


def _oci_labels(cell: Cell, version: str, base: manifest.Base, own: set[str]) -> dict[str, str]:
    env = os.environ
    hosts = "the CPU" if cell.targets.cpu else f"{listing(cell.targets.archs)}, or the CPU"
    on_github = (
        "GITHUB_REPOSITORY" in env and f"{env.get('GITHUB_SERVER_URL')}/{env['GITHUB_REPOSITORY']}"
    )
    values = {
        "title": cell.id,
        "description": f"{cell.requirements.framework} {version} for {hosts}",
        "version": cell.release or version,
        "created": now(),
        "base.name": base.name,
        "base.digest": base.digest or base.id,
        "source": on_github or env.get("CI_PROJECT_URL"),
        "revision": cell.commit or env.get("GITHUB_SHA") or env.get("CI_COMMIT_SHA"),
    }
    return {_OCI + key: value for key, value in values.items() if value and _OCI + key not in own}
