"""The matrix for a project's Dockerfiles, each as it is."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from imgbuild.model import ARM64
from imgbuild.spec import yaml_text
from imgbuild.spec.shipping.build import Build, split_words
from imgbuild.spec.shipping.hardware import Guess, guess_kinds, is_only_for_arm
from imgbuild.spec.starter import Fleet
from imgbuild.spec.values import CPU, NONE

_SAY_NOTHING = {
    *("dockerfile", "containerfile", "docker", "dockerfiles", "deploy", "build", "default"),
    *("compose", "bake"),
}


def write_rows(
    builds: Sequence[Build], folder: Path, fleet: Fleet, repository: str, notes: list[str]
) -> list[str]:
    """Return the lines of `images`, with a row for each build. `notes` gets each guess."""
    lines, taken = ["", "images:"], set[tuple[str, str]]()
    project = (
        re.sub(r"^\W+", "", re.sub(r"[^\w.-]+", "-", folder.name, flags=re.ASCII))[:40] or "app"
    )
    guesses = guess_kinds(builds, folder, fleet)
    for build, guess, suffix in zip(builds, guesses, _choose_suffixes(builds, folder), strict=True):
        if fleet.archs == (CPU,) and guess.kind == "gpu":
            guess = Guess("cpu", "")
        elif guess.kind != "gpu":
            notes.append(
                f"{project}{suffix} has `archs: [{guess.kind}]`, so no GPU is checked. That is a "
                f"guess, since {guess.why}"
            )
        keys = [f"name: {yaml_text.quote(project + suffix)}", *_write_build_keys(build, folder)]
        keys += _write_hosts(build, guess, fleet)
        keys += _write_names(build, suffix, repository, taken, notes)
        lines += yaml_text.format_item(keys)
    return lines


def _write_build_keys(build: Build, folder: Path) -> Iterator[str]:
    yield f"dockerfile: {yaml_text.quote(os.path.relpath(build.file, folder))}"
    if build.context != folder:
        yield f"context: {yaml_text.quote(os.path.relpath(build.context, folder))}"
    if build.target:
        yield f"target: {yaml_text.quote(build.target)}"
    if build.arguments:
        yield f"build_args: {yaml_text.format_mapping(build.arguments)}"
    if build.secrets:
        yield f"secrets: {yaml_text.format_list(build.secrets)}"
    if build.labels:
        yield f"labels: {yaml_text.format_mapping(build.labels)}"


def _write_names(
    build: Build, suffix: str, repository: str, taken: set[tuple[str, str]], notes: list[str]
) -> Iterator[str]:
    """Yield a row's repositories and tags. `taken` has the tags that earlier rows have."""
    declared = [name for name, _ in build.images if "/" in name and "/" not in repository]
    repositories, tags = list(dict.fromkeys(declared)), list[str]()
    for tag in dict.fromkeys(tag for _, tag in build.images):
        names = {(each, tag) for each in repositories or [repository]}
        if names & taken:
            notes.append(f"left out the tag {tag} of {build.label}, which another row has")
        else:
            tags.append(tag)
            taken |= names
    if repositories:
        yield f"repository: {yaml_text.format_list(repositories)}"
    hint = "" if tags else '  # with --release; add latest, "{major}" or others'
    yield f"tags: {yaml_text.format_list([f'{{release}}{suffix}', *tags])}{hint}"


def _write_hosts(build: Build, guess: Guess, fleet: Fleet) -> list[str]:
    gpus, kind = [card for card in fleet.archs if card != CPU] or ["sm_75", "sm_86"], guess.kind
    archs = gpus if kind == "gpu" else [CPU if kind == "cpu" else NONE]
    why = f"a guess, since {guess.why}" if guess.why else fleet.why if kind == "gpu" else ""
    lines = [f"archs: {yaml_text.format_list(archs)}" + (f"  # {why}" if why else "")]
    if platforms := (ARM64,) if is_only_for_arm(build) else fleet.platforms or build.platforms:
        if kind == "gpu" and platforms[1:] and not fleet.platforms:  # each builds the GPU image
            lines = [
                lines[0].replace(yaml_text.format_list(archs), _format_archs(platforms, archs), 1)
            ]
        lines.append(f"platforms: [{', '.join(platforms)}]")
    return lines + ([f"driver: {fleet.driver}"] if fleet.driver and kind == "gpu" else [])


def _format_archs(platforms: Sequence[str], archs: Sequence[str]) -> str:
    return "{" + ", ".join(f"{each}: {yaml_text.format_list(archs)}" for each in platforms) + "}"


def _choose_suffixes(builds: Sequence[Build], folder: Path) -> list[str]:
    """Return what tells each build from the others, as the end of a name. One may have none."""

    def own_words(build: Build) -> list[str]:
        found = split_words(
            build.label or f"{os.path.relpath(build.file, folder)} {build.target or ''}"
        )
        if sum(other.label == build.label for other in builds) > 1:
            found += split_words(build.declared_in)
        return [word for word in dict.fromkeys(found) if word not in _SAY_NOTHING]

    every = list(map(own_words, builds))
    shared = set.intersection(*map(set, every))
    found = list[str]()
    for number, own in enumerate(every, 1):
        suffix = "".join(f"-{word}" for word in own if word not in shared)[:40]
        found.append(f"{suffix}-{number}" if suffix in found else suffix)
    return found
