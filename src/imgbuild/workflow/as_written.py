"""Making the image of a Dockerfile as it is: it is built, audited and sealed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from imgbuild.audit.as_written import audit_as_written, nvidia_builds
from imgbuild.audit.in_engine import rpms_in
from imgbuild.audit.layers import tree_of
from imgbuild.audit.own_layers import refuse_secrets
from imgbuild.build import last_good, own, taken
from imgbuild.build.backend import descends
from imgbuild.build.events import Listener
from imgbuild.build.steps import unfinished_name
from imgbuild.engine.client import EngineImage
from imgbuild.engine.load import load
from imgbuild.errors import Unavailable
from imgbuild.layers.cache import LayerCache
from imgbuild.manifest import Manifest
from imgbuild.oci.image import Image
from imgbuild.render.context import Files
from imgbuild.seal import as_written
from imgbuild.support.cache import Lease
from imgbuild.testing.environment import environment_of
from imgbuild.workflow.make import Making, untested_name
from imgbuild.workflow.prepare import Preparer
from imgbuild.workflow.results import Refused, result
from imgbuild.workflow.watch import watched


class _Built(NamedTuple):
    image: Image
    loaded: EngineImage  # the engine's copy, with the blobs that will be published
    base: tuple[str, EngineImage | None]  # the image that it starts from, after its name
    builders_id: str


@dataclass(frozen=True, kw_only=True)
class AsWritten(Making):
    files: Files

    def make(self, log: Callable[[str], object]) -> tuple[EngineImage, Manifest]:
        cell, containers, engine = self.inputs.cell, self.containers, self.containers.engine
        workspace, progress = self.preparer.workspace, self.preparer.progress
        with Lease() as lease, watched(engine, workspace, cell, log, progress) as listen:
            cache = LayerCache(lease, self.compression)
            image, loaded, base, builders_id = self._build(cache, listen)
            progress(cell.key, "auditing")
            layers = cache.records.contents_of(loaded.layers)
            tree = tree_of(loaded, layers)
            is_judged = not cell.targets.makes_no_claim or nvidia_builds(tree)
            python = environment_of(containers, loaded, tree, layers) if is_judged else None
            rpms = rpms_in(containers, loaded, cache.records, loaded)
            audit = audit_as_written(cell, tree, python, rpms)
            if not audit.assessment.ok:
                raise Refused(result(cell, assessment=audit.assessment))
            progress(cell.key, "sealing")
            seal = as_written.seal(self.inputs, image.described, audit, python, base, cache.records)
            with containers.created(loaded.id, ["/never-started"]) as container:
                existing = [containers.folder(container, path) for path in seal.folders]
            image = seal.put_on(image, cache.blobs, list(filter(None, existing)))
            sealed = load(engine, image, untested_name(workspace, cell))
            cache.keep_sealed(sealed.id, image)
        engine.remove(self._name("unsealed"))
        workspace.note_made(sealed.id, built_from=builders_id)
        return sealed, seal.manifest

    def _name(self, purpose: str) -> str:
        return unfinished_name(self.preparer.workspace.key, f"{purpose} {self.inputs.cell.key}")

    def _build(self, cache: LayerCache, listen: Listener) -> _Built:
        cell, engine, dockerfile = self.inputs.cell, self.containers.engine, self.files.own
        assert dockerfile
        workspace, is_buildkit = self.preparer.workspace, self.backend.name == "buildkit"
        asked = own.request(engine, self.inputs, dockerfile, self.network, use_cache=self.use_cache)
        asked = own.with_whole_context(
            asked, dockerfile, workspace.generated(), buildkit=is_buildkit
        )
        run = partial(
            last_good.built, self.backend, engine, listen=listen, keep_as=self._name("failed")
        )
        with own.built(run, asked, partial(self.preparer.has_misread, cell)) as built:
            if Preparer(workspace).files(cell).digests != self.files.digests:
                message = f"a file that {cell.config.dockerfile} reads changed during the build"
                raise Unavailable(message, "Run again, or leave it out with a .dockerignore.")
            self.preparer.progress(cell.key, "reading its layers")
            bases = [each for each in self.inputs.others.items() if descends(built, each[1])]
            name, base = max(bases, key=lambda b: len(b[1].layers), default=("scratch", None))
            beneath = taken.base_of(engine, base, cache) if base else None
            image = taken.built_on(beneath, engine, built, cache.blobs)
            added = len(built.layers) - len(base.layers if base else ())
            refuse_secrets(cell, dockerfile, image, added, cache.blobs)
            loaded = load(engine, image, self._name("unsealed"))
        workspace.note_made(loaded.id)
        return _Built(image, loaded, (name, base), built.id)
