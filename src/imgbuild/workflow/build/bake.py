"""A `docker buildx bake` file, so that BuildKit can do the building."""

import json
import os
import re
from pathlib import Path
from typing import Any

from imgbuild.build.bases import Bases
from imgbuild.build.inputs import collect_inputs
from imgbuild.errors import BadInput
from imgbuild.model import Cell, CellResult
from imgbuild.release import tags
from imgbuild.render.dockerfile import RELEASE_ARGUMENT, render_dockerfile
from imgbuild.support import files
from imgbuild.workflow import generated_files
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.schedule import Run

_SETTINGS = "IMGBUILD_BUILD_SETTINGS"


def _escape_hcl(text: str) -> str:
    return text.replace("${", "$${").replace("%{", "%%{")


class Baker:
    def __init__(self, run: Run, output: Path, base: str | None, network: str | None) -> None:
        self.preparer = Preparer(run.workspace, run.progress)
        self.output, self.base, self.network = output, base, network
        self.bases, self.connect = Bases(), run.connect
        generated_files.check_replaceable([output], "--out")
        run.workspace.note_generated(output)
        self.targets: dict[str, dict[str, Any]] = {}

    def add(self, cell: Cell) -> CellResult:
        if cell.config.dockerfile or cell.config.image:
            key = "an `image`" if cell.config.image else "a `dockerfile`"
            fix = "Build it with `imgbuild matrix build`, and leave it out here with --only."
            raise BadInput(f"{cell.id} has {key}, which a bake file cannot follow", fix)
        lock, report = self.preparer.locked(cell, base=self.base)
        context, place = self.preparer.context(cell, lock), self.preparer.workspace.folder(cell)
        self.preparer.write(cell, context, whole=True)
        engine = self.connect()
        inputs = collect_inputs(self.bases, engine, cell, context, self.base)
        # The containerd store gives a digest even to an image that was never in a registry.
        pinned = (
            d
            for d in inputs.our_base.digests
            if not engine.has_containerd or engine.registry_has(d)
        )
        is_foreign = cell.platform != engine.platform and inputs.our_base.tags
        base_name = inputs.our_base.tags[0] if is_foreign else inputs.base_name
        release = {RELEASE_ARGUMENT: cell.release} if cell.release else {}
        network = engine.choose_network(self.network)
        name = re.sub(r"[^\w-]", "_", cell.key)
        while name in self.targets:
            name += "_"
        # The hash in the tag is how `build --baked` knows that the image is the current one.
        self.targets[name] = {
            "context": _escape_hcl(os.path.relpath(place, self.output.parent)),
            "tags": [tags.make_unsealed_tag(cell, inputs.recipe)],
            "platforms": [cell.targets.platform],
            "dockerfile-inline": _escape_hcl(
                render_dockerfile(cell, context.plan, "whole", buildkit=True)
            ),
            "args": {"BASE": next(pinned, base_name), **release},
            "secret": [
                f"id=imgbuild,env={_SETTINGS}",
                *(f"id=user-{n},env={n}" for n in cell.config.secrets),
            ],
            **({"network": network} if network else {}),
        }
        return report

    def write(self) -> None:
        document = {"group": {"default": {"targets": list(self.targets)}}, "target": self.targets}
        files.write(self.output, json.dumps(document, indent=2) + "\n")
