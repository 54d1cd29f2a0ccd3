"""The steps that every image takes: scan for secrets, audit, seal, and load into the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from imgbuild.audit.user_layers import refuse_secrets
from imgbuild.build.backend import Backend
from imgbuild.build.events import Listener
from imgbuild.build.inputs import BuildInputs
from imgbuild.build.steps import temporary_tag
from imgbuild.engine.client import EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.engine.load import load
from imgbuild.layers.cache import LayerCache
from imgbuild.manifest import Manifest
from imgbuild.model import Cell, Compression, Finding
from imgbuild.oci.description import Description
from imgbuild.oci.image import Image
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.seal.layer import SealContents, make_seal
from imgbuild.support.cache import Lease
from imgbuild.verdict.installed.assess import Audit
from imgbuild.workflow.build.build_log import following_build
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.results import Refused, make_result
from imgbuild.workflow.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Unsealed:
    """An image as a row's build has left it."""

    image: Image  # its layers are in imgbuild's cache
    in_engine: EngineImage  # the builder's own copy, in which containers can be run
    settings: Description  # the image with the row's remaining settings applied
    user_layers: int  # how many of its last layers the project's own steps have added
    dockerfile: OwnDockerfile | None
    base_name: str
    base: EngineImage | None


@dataclass(frozen=True, kw_only=True)
class RowBuilder(ABC):
    """What differs between the kinds of row."""

    preparer: Preparer
    backend: Backend
    containers: Containers
    inputs: BuildInputs
    compression: Compression
    network: str | None
    use_cache: bool
    notes: list[Finding]  # it adds what the result should say of the build itself

    @abstractmethod
    def build(self, cache: LayerCache, listen: Listener) -> AbstractContextManager[Unsealed]:
        """Build the image. The builder's copy lasts until the block ends."""

    @abstractmethod
    def audit(self, unsealed: Unsealed, cache: LayerCache) -> tuple[Audit, SealContents]:
        """Judge the image's files, and say what its seal should hold."""


def untested_name(workspace: Workspace, cell: Cell) -> str:
    """Return a sealed image's name until it has passed. One that fails keeps it until a prune."""
    return temporary_tag(workspace.key, f"sealed {cell.key}")


def make_sealed_image(
    row: RowBuilder, log: Callable[[str], object]
) -> tuple[EngineImage, Manifest]:
    """Build, scan, audit, seal and load a cell's image. Return the image and its manifest."""
    cell, containers, engine = row.inputs.cell, row.containers, row.containers.engine
    workspace, progress = row.preparer.workspace, row.preparer.progress
    with Lease() as lease, following_build(engine, workspace, cell, log, progress) as listen:
        cache = LayerCache(lease, row.compression)
        with row.build(cache, listen) as unsealed:
            progress(cell.key, "auditing")
            refuse_secrets(
                cell, unsealed.dockerfile, unsealed.image, unsealed.user_layers, cache.blobs
            )
            audit, contents = row.audit(unsealed, cache)
            if not audit.assessment.ok:
                resolved = contents.version if cell.has_lockfile else None
                raise Refused(make_result(cell, assessment=audit.assessment, resolved=resolved))
            progress(cell.key, "sealing")
            seal = make_seal(row.inputs, unsealed.settings, audit, contents, cache.records)
            # Where imgbuild has not made the seal's folders, they keep their owners.
            folders = seal.folders if unsealed.user_layers or not cell.has_lockfile else []
            existing = containers.stat_folders(unsealed.in_engine.id, folders)
            image = seal.append_to(unsealed.image, cache.blobs, existing)
            sealed = load(engine, image, untested_name(workspace, cell))
        cache.keep_sealed(sealed.id, image, [unsealed.base.id] if unsealed.base else [])
    workspace.note_image(sealed.id, built_from=unsealed.in_engine.id)
    return sealed, seal.manifest
