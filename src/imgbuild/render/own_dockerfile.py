"""A project's own Dockerfile: the files and images that it reads, and where it starts from."""

import glob
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from imgbuild.errors import BadInput
from imgbuild.model import NO_RELEASE, PLATFORMS, RELEASE, Cell
from imgbuild.render.user_files import Chooser, UserFile
from imgbuild.spec import dockerfile
from imgbuild.spec.dockerfile import UNKNOWN, Stage
from imgbuild.support.text import did_you_mean

ARGUMENT = "IMGBUILD_IMAGE"
HOW_TO_START = f"Put `ARG {ARGUMENT}` before the first FROM, and start it `FROM ${{{ARGUMENT}}}`."
BUILDERS_OWN = "builder"  # in place of a platform
_OURS = "imgbuild.invalid/row"


@dataclass(frozen=True, kw_only=True)
class OwnDockerfile:
    name: str  # its place in the context
    arguments: dict[str, str]
    files: dict[str, UserFile]  # the whole context, so the builder can read nothing else
    bases: tuple[tuple[str, str], ...]  # its other images, each with its platform


def not_ours(cell: Cell, why: str) -> BadInput:
    stage = f"the stage {cell.config.target}" if cell.config.target else "the last stage"
    return BadInput(f"{stage} of {cell.config.dockerfile} {why}", HOW_TO_START)


def read(cell: Cell, generated: set[Path]) -> OwnDockerfile:
    folder, name = cell.requirements.project.folder.resolve(), str(cell.config.dockerfile)
    release, cpu = cell.release or NO_RELEASE, cell.platform.architecture
    arguments = {key: value.replace(RELEASE, release) for key, value in cell.config.build_args}
    known = {"TARGETPLATFORM": cell.platform, "TARGETARCH": cpu, "TARGETOS": "linux"}
    known |= {"BUILDPLATFORM": BUILDERS_OWN, "BUILDARCH": UNKNOWN, "BUILDOS": "linux"}
    every = dockerfile.stages(
        dockerfile.text_of(folder / name), known | arguments | {ARGUMENT: _OURS}
    )
    target = _target(cell, every)
    start = dockerfile.lineage(every, target)[-1].parent
    if start != _OURS and UNKNOWN not in start:
        raise not_ours(cell, f"starts from {start or 'no image'}, and not from imgbuild's")
    rules = next(
        (n for n in (f"{name}.dockerignore", ".dockerignore") if (folder / n).is_file()), ""
    )
    chooser = Chooser(folder, generated, rules=rules)
    files = {each: UserFile.at((folder / each).resolve()) for each in (name, rules) if each}
    # The classic builder runs every stage before the target, needed or not.
    for pattern in {p for stage in every[: every.index(target) + 1] for p in stage.reads}:
        for path in _matches(folder, pattern):
            files |= chooser.in_place(path)
    bases = {
        (image, platform if platform in (*PLATFORMS, BUILDERS_OWN) else cell.platform)
        for image, platform in _images(every, target)
        if image.lower() not in (_OURS, "scratch", "") and UNKNOWN not in image
    }
    return OwnDockerfile(name=name, arguments=arguments, files=files, bases=tuple(sorted(bases)))


def _target(cell: Cell, every: list[Stage]) -> Stage:
    if not every:
        raise BadInput(f"{cell.config.dockerfile} has no FROM line", HOW_TO_START)
    if not (stage := dockerfile.named(every, cell.config.target or every[-1].name)):
        fix = did_you_mean(str(cell.config.target), (each.name for each in every))
        raise BadInput(f"{cell.config.dockerfile} has no stage {cell.config.target}", fix)
    return stage


def _images(every: list[Stage], target: Stage) -> Iterator[tuple[str, str]]:
    needed = [target]
    for stage in needed:
        earlier = every[: every.index(stage)]
        sources = [(earlier, stage.parent, stage.platform), *((every, n, "") for n in stage.uses)]
        for among, name, platform in sources:
            if not (other := dockerfile.named(among, name)):
                yield name, platform
            elif other not in needed:
                needed.append(other)


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    """A pattern with an unknown part stands for its folder. A link comes with what it names."""
    if UNKNOWN in pattern:
        pattern = posixpath.dirname(pattern.partition(UNKNOWN)[0])
    pattern = posixpath.normpath(f"/{pattern}").lstrip("/").replace("[^", "[!") or "."
    for name in glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True):
        path = Path(os.path.normpath(folder / name))
        steps = (each for each in (path, *path.parents) if each.is_relative_to(folder))
        found = [*(each for each in steps if each.is_symlink()), path.resolve()]
        yield from (
            each
            for each in found
            if each.parent.resolve() == each.parent and each.is_relative_to(folder)
        )
