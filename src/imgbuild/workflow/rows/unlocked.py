"""The audit and the seal of an image that imgbuild has not assembled. The seal only adds to it."""

from imgbuild.audit.dockerfile_image import audit_dockerfile_image, list_nvidia_builds
from imgbuild.audit.engine_image import list_rpms
from imgbuild.audit.image_source import CachedImage, read_tree
from imgbuild.layers.cache import LayerCache
from imgbuild.model.runtime import Launcher, Runtime
from imgbuild.scan.environment import Environment
from imgbuild.seal import added_launcher
from imgbuild.seal.layer import SealContents
from imgbuild.testing.program_python import find_program_environment
from imgbuild.verdict.installed.assess import Audit
from imgbuild.workflow.rows.pipeline import RowBuilder, Unsealed


class UnlockedRow(RowBuilder):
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
