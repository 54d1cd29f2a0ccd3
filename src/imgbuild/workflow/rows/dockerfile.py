"""A Dockerfile row: the project's Dockerfile is built unchanged, and the seal only adds to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from imgbuild.audit.dockerfile_image import audit_dockerfile_image, list_nvidia_builds
from imgbuild.audit.engine_image import list_rpms
from imgbuild.audit.image_source import CachedImage, read_tree
from imgbuild.build import export, failed_step, user_dockerfile
from imgbuild.build.backend import is_built_on
from imgbuild.build.events import Listener
from imgbuild.build.steps import temporary_tag
from imgbuild.errors import Unavailable
from imgbuild.layers.cache import LayerCache
from imgbuild.model.runtime import Launcher, Runtime
from imgbuild.render.context import Files
from imgbuild.scan.environment import Environment
from imgbuild.seal import added_launcher
from imgbuild.seal.layer import SealContents
from imgbuild.seal.settings import apply_row_settings
from imgbuild.testing.program_python import find_program_environment
from imgbuild.verdict.installed.assess import Audit
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.rows.pipeline import RowBuilder, Unsealed


@dataclass(frozen=True, kw_only=True)
class DockerfileRow(RowBuilder):
    files: Files

    @contextmanager
    def build(self, cache: LayerCache, listen: Listener) -> Iterator[Unsealed]:
        cell, engine, dockerfile = self.inputs.cell, self.containers.engine, self.files.own
        assert dockerfile
        workspace, is_buildkit = self.preparer.workspace, self.backend.name == "buildkit"
        request = user_dockerfile.make_request(
            engine, self.inputs, dockerfile, self.network, use_cache=self.use_cache
        )
        request = user_dockerfile.add_whole_context(
            request, dockerfile, workspace.generated(), buildkit=is_buildkit
        )
        run = partial(
            failed_step.build_keeping_last_state,
            self.backend,
            engine,
            listen=listen,
            keep_as=temporary_tag(workspace.key, f"failed {cell.key}"),
        )
        has_missed_an_input = partial(self.preparer.missed_an_input, cell)
        with user_dockerfile.build_and_check_inputs(run, request, has_missed_an_input) as built:
            if Preparer(workspace).files(cell).digests != self.files.digests:
                message = f"a file that {cell.config.dockerfile} reads changed during the build"
                raise Unavailable(message, "Run again, or leave it out with a .dockerignore.")
            self.preparer.progress(cell.key, "reading its layers")
            bases = [each for each in self.inputs.others.items() if is_built_on(built, each[1])]
            name, base = max(bases, key=lambda b: len(b[1].layers), default=("scratch", None))
            beneath = export.export_base(engine, base, cache) if base else None
            image = export.export_new_layers(beneath, engine, built, cache.blobs)
            yield Unsealed(
                image=image,
                in_engine=built,
                settings=apply_row_settings(cell, image.described, dict(cell.config.labels)),
                user_layers=len(built.layers) - len(base.layers if base else ()),
                dockerfile=dockerfile,
                base_name=name,
                base=base,
            )

    def audit(self, unsealed: Unsealed, cache: LayerCache) -> tuple[Audit, SealContents]:
        cell, containers, image = self.inputs.cell, self.containers, unsealed.in_engine
        source = CachedImage(image, cache.records)
        tree, python, layers = read_tree(source), None, source.read_layers()
        own_layers = layers[len(layers) - unsealed.user_layers :]
        if not cell.targets.makes_no_claim or list_nvidia_builds(tree):
            python = find_program_environment(containers, image, tree, layers)
        rpms = list_rpms(containers, image, cache.records, image)
        audit = audit_dockerfile_image(
            cell, tree, python, rpms, {p for each in own_layers for p in each.sizes}
        )
        return audit, self._describe_seal(unsealed, audit, python)

    def _describe_seal(
        self, unsealed: Unsealed, audit: Audit, python: Environment | None
    ) -> SealContents:
        """Describe the seal. An image with no Python, or with no claim, gets only the manifest."""
        cell, launcher, runtime, files = self.inputs.cell, Launcher(), Runtime(python=None), {}
        # The smoke tests are those of the first framework, so a CUDA build goes before a CPU build.
        stacks = sorted(audit.stacks, key=lambda each: not each.code.deciders)
        if python and not cell.targets.makes_no_claim:
            imported = [each for each in stacks if each.install.root in python.folders]
            launcher = added_launcher.make_launcher(cell, audit, python, imported)
            runtime = Runtime(python=python.program, variables=dict(python.variables))
            files = added_launcher.make_files(cell, audit, python, imported, launcher)
        return SealContents(
            framework=stacks[0].framework.name if stacks else "",
            version=(stacks[0].version or "") if stacks else "",
            base_name=unsealed.base_name,
            base=unsealed.base,
            launcher=launcher,
            runtime=runtime,
            files={audit.tree.resolve(path): data for path, data in files.items()},
        )
