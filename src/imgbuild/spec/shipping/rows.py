"""The matrix for a project's Dockerfiles, each as it is."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from imgbuild.spec import dockerfile, yaml_text
from imgbuild.spec.shipping.build import Build, words
from imgbuild.spec.starter import DEPENDENCY_FILES, Fleet
from imgbuild.spec.values import CPU, NONE

Kind = Literal["gpu", "cpu", "none"]
_OTHERS = r"\b(rocm|amdgpu|xpu|oneapi|openvino|intel|vulkan|sycl|ascend|cann|musa|tpu)"
_NVIDIA = r"cuda|nvidia|nvcr\.io|\bcu1[0-9]{2}\b|\bgpu\b|tensorrt"
HARDWARE = re.compile(rf"{_OTHERS}|{_NVIDIA}|\bcpu\b")
_CPU_BUILD = r"whl/cpu|\+cpu\b|-cpu\b|(extras?|group|backend)[ =]cpu\b|\[cpu\]"
_BRINGS_CUDA = r"\b(py)?torch\b|vllm|ctranslate2|whisper|cupy|-gpu\b|cuda"
_SAY_NOTHING = (
    "dockerfile",
    "containerfile",
    "docker",
    "dockerfiles",
    "deploy",
    "build",
    "default",
)


def text(builds: Sequence[Build], folder: Path, fleet: Fleet) -> list[str]:
    """Return the lines of `images`, with a row for each build."""
    kinds = [_kind(build, folder) for build in builds]
    has_gpu_image = any(kind == "gpu" for kind, _ in kinds)
    names, lines = _suffixes(builds, folder), ["", "images:"]
    project = (
        re.sub(r"^\W+", "", re.sub(r"[^\w.-]+", "-", folder.name, flags=re.ASCII))[:40] or "app"
    )
    for build, (kind, guess), suffix in zip(builds, kinds, names, strict=True):
        if not kind:
            kind, guess = _without_signs(build, fleet, beside_gpu_image=has_gpu_image)
        kind = "cpu" if fleet.archs == (CPU,) and kind == "gpu" else kind
        lines += yaml_text.item(
            _keys(build, folder, project, suffix, _hosts(build, kind, guess, fleet))
        )
    return lines


def _keys(build: Build, folder: Path, project: str, suffix: str, hosts: list[str]) -> Iterator[str]:
    yield f"name: {yaml_text.quoted(project + suffix)}"
    yield f"dockerfile: {yaml_text.quoted(os.path.relpath(build.file, folder))}"
    if build.context != folder:
        yield f"context: {yaml_text.quoted(os.path.relpath(build.context, folder))}"
    if build.target:
        yield f"target: {yaml_text.quoted(build.target)}"
    if build.arguments:
        yield f"build_args: {yaml_text.mapped(build.arguments)}"
    if build.secrets:
        yield f"secrets: {yaml_text.listed(build.secrets)}"
    yield from hosts
    yield f'tags: ["{{release}}{suffix}"]  # with --release; add latest, "{{major}}" or others'


def _hosts(build: Build, kind: Kind, guess: str, fleet: Fleet) -> list[str]:
    gpus = [card for card in fleet.archs if card != CPU] or ["sm_75", "sm_86"]
    archs = gpus if kind == "gpu" else [CPU if kind == "cpu" else NONE]
    why = f"a guess, since {guess}" if guess else fleet.why if kind == "gpu" else ""
    lines = [f"archs: {yaml_text.listed(archs)}" + (f"  # {why}" if why else "")]
    if platforms := fleet.platforms or build.platforms:
        if kind == "gpu" and platforms[1:] and not fleet.platforms:  # each builds the GPU image
            lines = [lines[0].replace(yaml_text.listed(archs), _on_each(platforms, archs), 1)]
        lines.append(f"platforms: [{', '.join(platforms)}]")
    return lines + ([f"driver: {fleet.driver}"] if fleet.driver and kind == "gpu" else [])


def _on_each(platforms: Sequence[str], archs: Sequence[str]) -> str:
    return "{" + ", ".join(f"{each}: {yaml_text.listed(archs)}" for each in platforms) + "}"


def _kind(build: Build, folder: Path) -> tuple[Kind | None, str]:
    """Return what an image is for, by its names or its instructions, and why if that is a guess."""
    stages = dockerfile.stages(dockerfile.text_of(build.file), build.arguments)
    target = dockerfile.named(stages, build.target) if build.target else None
    chain = dockerfile.lineage(stages, target or stages[-1]) if stages else []
    name = " ".join(words(f"{os.path.relpath(build.file, folder)} {build.label} {build.target}"))
    base = chain[-1].parent.lower() if chain else ""
    used = (dockerfile.named(stages, each) for stage in chain for each in stage.uses)
    steps = (each.text for stage in (*chain, *filter(None, used)) for each in stage.instructions)
    said = " ".join([*steps, *build.arguments.values()]).lower()
    for source, is_certain in ((name, True), (base, True), (said, False)):
        signs: list[tuple[Kind, str]] = [("none", _OTHERS), ("gpu", _NVIDIA), ("cpu", r"\bcpu\b")]
        if not is_certain:
            signs = [("cpu", _CPU_BUILD), ("gpu", _NVIDIA), ("none", _OTHERS)]
        for kind, pattern in signs:
            if found := re.search(pattern, source):
                return kind, "" if is_certain and kind != "none" else f"it has '{found[0]}' in it"
    return None, ""


def _without_signs(build: Build, fleet: Fleet, *, beside_gpu_image: bool) -> tuple[Kind, str]:
    if beside_gpu_image:
        return "cpu", "another Dockerfile is the one for GPUs"
    paths = [build.file, *(build.context / name for name in DEPENDENCY_FILES)]
    texts = (path.read_text("utf-8", "replace") for path in paths if path.is_file())
    if found := re.search(_BRINGS_CUDA, "\n".join(texts).lower()):
        return "gpu", f"the project has '{found[0]}' among its dependencies; or write cpu"
    if fleet.is_stated:
        return "gpu", "nothing in it names CUDA; or write cpu"
    return "cpu", "nothing in it names CUDA; or name GPUs"


def _suffixes(builds: Sequence[Build], folder: Path) -> list[str]:
    """Return what tells each build from the others, as the end of a name. One may have none."""

    def own_words(build: Build) -> list[str]:
        found = words(build.label or f"{os.path.relpath(build.file, folder)} {build.target or ''}")
        return [word for word in dict.fromkeys(found) if word not in _SAY_NOTHING]

    every = list(map(own_words, builds))
    shared = set.intersection(*map(set, every))
    found = list[str]()
    for number, own in enumerate(every, 1):
        suffix = "".join(f"-{word}" for word in own if word not in shared)[:40]
        found.append(f"{suffix}-{number}" if suffix in found else suffix)
    return found
