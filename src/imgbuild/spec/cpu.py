"""What a row asks for, less what only a GPU image needs."""

import re
from dataclasses import replace

from imgbuild import frameworks
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.model import Requirements
from imgbuild.reference import sonames
from imgbuild.spec.project.stated import name_of
from imgbuild.support.text import some_of

_BROUGHT_BY_TORCH = ("triton", "pytorch-triton", "cuda-bindings", "cuda-pathfinder")
_GPU_BUILDS = (
    *("onnxruntime-gpu", "tensorflow-gpu"),
    *(f"jax-cuda{major}-{part}" for major in (12, 13) for part in ("plugin", "pjrt")),
)
# These are left out of a CPU image when another package asks for one.
FOR_GPUS = (*sonames.toolkit_wheels(), *_BROUGHT_BY_TORCH, *_GPU_BUILDS)


def adapt_for_cpu(wanted: Requirements, in_row: set[str]) -> Requirements:
    """Return the requirements without CUDA.

    `in_row` has the names under `packages`, of which Triton and the like are kept.
    """
    packages, project = wanted.packages, wanted.project
    framework = frameworks.ALL[wanted.framework]
    if framework.language == "node":
        return replace(wanted, cuda_from=None)
    gone = {*FOR_GPUS} - in_row.intersection(_BROUGHT_BY_TORCH)
    dropped = sorted({name_of(text) for text in packages.named} & gone)
    # The version that is asked of the framework's GPU build holds for its CPU build.
    named = (
        re.sub("(?i)^([a-z]+)[-_]gpu", r"\1", text)
        if name_of(text) == f"{framework.name}-gpu"
        else text
        for text in packages.named
    )
    rebuilt = {*OWN_PACKAGES, *gone}
    hashes = [h for h in packages.hashes if not (h[0] and name_of(h[0]) in rebuilt)]
    notes = []
    if dropped or len(hashes) < len(packages.hashes) or wanted.bounds_on("cuda"):
        without = f", and leaves out {some_of(dropped, 4)}" if dropped else ""
        notes = [f"the CPU image takes the CPU build of each version that is pinned{without}"]
    return replace(
        wanted,
        cuda_from=None,
        packages=replace(
            packages,
            named=tuple(text for text in named if name_of(text) not in gone),
            hashes=tuple(hashes),
        ),
        project=replace(
            project,
            bounds=tuple(bound for bound in project.bounds if bound.key != "cuda"),
            notes=(*project.notes, *notes),
        ),
    )
