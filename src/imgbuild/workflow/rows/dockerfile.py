"""A Dockerfile row: the project's Dockerfile is built unchanged, and the seal only adds to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from imgbuild.build import user_dockerfile
from imgbuild.build.events import Listener
from imgbuild.errors import Unavailable
from imgbuild.layers.cache import LayerCache
from imgbuild.render.context import Files
from imgbuild.seal.settings import apply_row_settings
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.rows.dockerfile_build import build_dockerfile
from imgbuild.workflow.rows.pipeline import Unsealed
from imgbuild.workflow.rows.unlocked import UnlockedRow


@dataclass(frozen=True, kw_only=True)
class DockerfileRow(UnlockedRow):
    files: Files

    @contextmanager
    def build(self, cache: LayerCache, listen: Listener) -> Iterator[Unsealed]:
        cell, dockerfile, workspace = self.inputs.cell, self.files.own, self.preparer.workspace
        assert dockerfile
        adjust = partial(
            user_dockerfile.add_whole_context,
            dockerfile=dockerfile,
            generated=workspace.generated(),
            buildkit=self.backend.name == "buildkit",
        )
        with build_dockerfile(self, dockerfile, cache, listen, adjust) as built:
            if Preparer(workspace).files(cell).digests != self.files.digests:
                message = f"a file that {cell.config.dockerfile} reads changed during the build"
                raise Unavailable(message, "Run again, or leave it out with a .dockerignore.")
            parent = self.files.parents.get(built.base_name)
            yield Unsealed(
                image=built.image,
                in_engine=built.in_engine,
                settings=apply_row_settings(cell, built.image.described, dict(cell.config.labels)),
                user_layers=len(built.image.layers) - built.base_layers,
                dockerfile=dockerfile,
                base_name=parent.cell.tag if parent else built.base_name,
                base=built.base,
            )
