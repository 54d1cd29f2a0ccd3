"""Guessing whether a Dockerfile's image is for NVIDIA's GPUs, for the CPU, or for other hardware.

In doubt an image is for GPUs. That guess fails loudly at the first build if it is wrong, whereas a
wrong `cpu` or `none` would release the image with no GPU check.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from imgbuild.spec import dockerfile
from imgbuild.spec.dockerfile import Stage
from imgbuild.spec.shipping.build import Build, split_words
from imgbuild.spec.starter import DEPENDENCY_FILES, Fleet

Kind = Literal["gpu", "cpu", "none"]
_OTHERS = (
    r"\b(rocm|amdgpu|xpu|oneapi|openvino|intel|vulkan|sycl|ascend|cann|musa|tpu|hpu|gaudi|neuron)"
    r"(?![a-z])"
)
_NVIDIA = r"\bcuda|\bnvidia|nvcr\.io|\bcu1[0-9]{2}\b|tensorrt"
_GPU, _CPU = r"\bgpu\b", r"\bcpu\b"
HARDWARE = re.compile(f"{_OTHERS}|{_NVIDIA}|{_GPU}|{_CPU}")
_FRAMEWORK_FOR_CPU = (
    r"whl/cpu|\+cpu\b|(tensorflow|torch)-cpu\b|(extras?|group|backend)[ =]cpu\b|\[cpu\]"
)
_BRINGS_CUDA = r"\b(py)?torch\b|vllm|ctranslate2|whisper|cupy|-gpu\b|cuda"
_INSTALLS_FROM_FILE = re.compile(
    r"\s(-r|--requirement|-e)\b|\b(uv|poetry|pdm|pipenv|pixi) (sync|install)|env (create|update)"
    r"|install[^&;|]*\s['\"]?(\.|/\w)"
)
_ARM_IMAGE = re.compile(r"(docker\.io/)?arm64v8/|nvcr\.io/nvidia/l4t")


class Guess(NamedTuple):
    kind: Kind
    why: str  # empty if a name or the base says that the image is for NVIDIA's GPUs


def guess_kinds(builds: Sequence[Build], folder: Path, fleet: Fleet) -> list[Guess]:
    """Return what each build's image is for."""
    guesses = [_guess_from_signs(build, folder) for build in builds]
    if any(guess and guess.kind == "gpu" for guess in guesses):
        otherwise = Guess("cpu", "nothing in it names CUDA, and another Dockerfile is for GPUs")
    elif fleet.is_stated:
        otherwise = Guess("gpu", "nothing in it names CUDA; or write cpu")
    else:
        otherwise = Guess("cpu", "nothing in it names CUDA; or name GPUs")
    return [guess or otherwise for guess in guesses]


def is_only_for_arm(build: Build) -> bool:
    _, chain = _read_stages(build)
    start = chain[-1] if chain else None
    return bool(start and (_ARM_IMAGE.match(start.parent) or start.platform == "linux/arm64"))


def _read_stages(build: Build) -> tuple[list[Stage], list[Stage]]:
    """Return all stages of a Dockerfile, and those that the build's image is built on."""
    stages = dockerfile.parse_stages(dockerfile.read_text(build.file), build.arguments)
    target = dockerfile.find_stage(stages, build.target) if build.target else None
    return stages, dockerfile.list_ancestors(stages, target or stages[-1]) if stages else []


def _guess_from_signs(build: Build, folder: Path) -> Guess | None:
    stages, chain = _read_stages(build)
    path = os.path.relpath(build.file, folder)
    name = " ".join(split_words(f"{path} {build.label} {build.declared_in} {build.target}"))
    base = chain[-1].parent.lower() if chain else ""
    if re.search(_NVIDIA, f"{base} {name}"):
        return Guess("gpu", "")
    signs: list[tuple[Kind, str]] = [("none", _OTHERS), ("gpu", _GPU), ("cpu", _CPU)]
    for source, subject in ((name, "its name"), (base, "its base")):
        for kind, pattern in signs:
            if sign := re.search(pattern, source):
                return Guess(kind, "" if kind == "gpu" else f"{subject} has '{sign[0]}' in it")

    used = (dockerfile.find_stage(stages, each) for stage in chain for each in stage.uses)
    steps = (each.text for stage in (*chain, *filter(None, used)) for each in stage.instructions)
    text = " ".join([*steps, *build.arguments.values()]).lower()
    if sign := re.search(f"{_NVIDIA}|{_GPU}", text):
        return Guess("gpu", f"it has '{sign[0]}' in it")
    if sign := re.search(_FRAMEWORK_FOR_CPU, text):
        return Guess("cpu", f"it has '{sign[0]}' in it")
    if _INSTALLS_FROM_FILE.search(text) or not re.search(r"\bpip3? install", text):
        paths = (build.context / name for name in DEPENDENCY_FILES)
        files = (path.read_text("utf-8", "replace").lower() for path in paths if path.is_file())
        text = "\n".join([text, *files])
    if sign := re.search(_BRINGS_CUDA, text):
        return Guess("gpu", f"it installs '{sign[0]}'; or write cpu")
    return None
