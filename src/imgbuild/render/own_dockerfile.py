"""A project's own Dockerfile: the files and images that it reads, and where it starts from."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from imgbuild.errors import BadInput
from imgbuild.model import PLATFORMS, Cell, Platform, placeholders
from imgbuild.render.user_files import Chooser, UserFile
from imgbuild.spec import dockerfile
from imgbuild.spec.dockerfile import UNKNOWN, Stage
from imgbuild.support.text import did_you_mean, without_credentials

ARGUMENT = "IMGBUILD_IMAGE"
HOW_TO_START = f"Put `ARG {ARGUMENT}` before the first FROM, and start it `FROM ${{{ARGUMENT}}}`."
_LOOKED_UP = re.compile(r"\[(?:\S+ )?internal\] load metadata for (\S+)")
_OURS = "imgbuild.invalid/row"
CELLS = "imgbuild.invalid/cell"  # {image:ID} stands for its tag ID
_FROM_OUTSIDE = ".imgbuild.Dockerfile"  # the name of a Dockerfile that lies outside its context


@dataclass(frozen=True, kw_only=True)
class OwnDockerfile:
    name: str  # its place in the context
    folder: Path  # the context
    rules: Path | None  # its .dockerignore
    arguments: dict[str, str]
    files: dict[str, UserFile]  # all that it reads
    # Its other images, each with its platform, by the platform of the engine that builds it.
    bases: dict[Platform, tuple[tuple[str, Platform], ...]]
    downloads: tuple[str, ...]
    takes_git: bool  # whether it reads the context's .git, which `files` leaves out


def refuse_other_base(cell: Cell, why: str) -> BadInput:
    stage = f"the stage {cell.config.target}" if cell.config.target else "the last stage"
    fix = f"{HOW_TO_START} Or build it as it is, in a row with a `name` and no `framework`."
    return BadInput(f"{stage} of {cell.config.dockerfile} {why}", fix)


def read(cell: Cell, generated: set[Path], shown: Sequence[str] = ()) -> OwnDockerfile:
    """Find what a cell's Dockerfile uses, from its text and from what a builder has `shown`."""
    home, name = cell.requirements.project.folder.resolve(), str(cell.config.dockerfile)
    folder, file = (home / (cell.config.context or "")).resolve(), home / name
    name = os.path.relpath(file, folder) if file.is_relative_to(folder) else _FROM_OUTSIDE
    text, names = dockerfile.read_text(file), placeholders.list_names(cell.texts_in_image)
    cells = {name: f"{CELLS}:{name[6:]}" for name in names if name.startswith("image:")}
    arguments = {
        k: cell.fill(placeholders.fill(value, cells)) for k, value in cell.config.build_args
    }
    patterns, bases, starts, downloads = _list_read_patterns(shown), {}, [], list[str]()
    for builder in PLATFORMS:
        known = _list_platform_arguments("TARGET", cell.platform) | _list_platform_arguments(
            "BUILD", builder
        )
        every = dockerfile.parse_stages(text, known | arguments | {ARGUMENT: _OURS})
        target = _find_target(cell, every)
        starts.append(dockerfile.list_ancestors(every, target)[-1].parent)
        # The classic builder runs every stage before the target, needed or not.
        for stage in every[: every.index(target) + 1]:
            patterns.update(stage.reads)
            downloads += map(without_credentials, stage.downloads)
        bases[builder] = _list_bases(cell, _list_images(every, target), shown)
    if not cell.has_lockfile and _OURS in starts:
        fix = "Give the row the `framework` and `version` to make that image from."
        raise BadInput(f"{cell.config.dockerfile} starts from imgbuild's image", fix)
    if cell.has_lockfile and not any(start == _OURS or UNKNOWN in start for start in starts):
        raise refuse_other_base(
            cell, f"starts from {starts[0] or 'no image'}, and not from imgbuild's"
        )
    places = (Path(f"{file}.dockerignore"), folder / ".dockerignore", folder / ".containerignore")
    rules = next((path for path in places if path.is_file()), None)
    # Each checkout of one commit has other files in .git, so the commit stands for them.
    chooser = Chooser(
        folder,
        generated | {folder / ".git"},
        rules=str(rules or ""),
        as_docker=not cell.has_lockfile,
    )
    files = {name: UserFile.at(file.resolve())}
    if rules:
        files[f"{name}.dockerignore" if rules == places[0] else rules.name] = UserFile.at(
            rules.resolve()
        )
    paths = {path for pattern in patterns for path in _list_matches(folder, pattern)}
    in_git = {p for p in paths if not cell.has_lockfile and p.is_relative_to(folder / ".git")}
    for path in paths - in_git:
        files |= chooser.in_place(path)
    is_ignored = chooser.ignored and chooser.ignored(PurePosixPath(".git/HEAD"))
    has_git = not cell.has_lockfile and (folder / ".git").is_dir() and not is_ignored
    return OwnDockerfile(
        name=name,
        folder=folder,
        rules=rules,
        arguments=arguments,
        files=files,
        bases=bases,
        downloads=tuple(dict.fromkeys(each.partition("?")[0] for each in downloads)),
        takes_git=has_git and bool(in_git or folder in paths),
    )


def _list_platform_arguments(prefix: str, platform: Platform) -> dict[str, str]:
    """Return the arguments that BuildKit defines for a platform."""
    values = {"PLATFORM": platform, "ARCH": platform.architecture, "OS": "linux"}
    return {prefix + name: value for name, value in values.items()}


def _list_read_patterns(shown: Sequence[str]) -> set[str]:
    """Return the files that a builder's instructions read.

    The builder prints each instruction alone, with most variables filled in.
    """
    lines = (re.sub(r"^(\[[^]]*\] )?(ONBUILD )?", "", each).partition("\n")[0] for each in shown)
    every = (dockerfile.parse_stages(f"FROM any\n{line}", {})[0] for line in lines)
    return {pattern for stage in every for pattern in stage.reads if UNKNOWN not in pattern}


def _list_bases(
    cell: Cell, named: Iterator[tuple[str, str]], shown: Sequence[str]
) -> tuple[tuple[str, Platform], ...]:
    """Return the images that the text names, and any other that BuildKit has looked up."""
    found = {
        (image, Platform(platform) if platform in PLATFORMS else cell.platform)
        for image, platform in named
        if image.lower() not in (_OURS, "scratch", "") and UNKNOWN not in image
    }
    known = {normalize_name(image) for image, _ in found}
    looked_up = filter(None, map(_LOOKED_UP.fullmatch, shown))
    others = (match[1] for match in looked_up if normalize_name(match[1]) not in known)
    found |= {
        (image, cell.platform) for image in others if not image.startswith("imgbuild.invalid/")
    }
    return tuple(sorted(found))


def normalize_name(image: str) -> str:
    """Return one spelling for all the names of an image."""
    name = re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", image)
    return name if re.search(r"[:@][^/]*$", name) else f"{name}:latest"


def _find_target(cell: Cell, every: list[Stage]) -> Stage:
    if not every:
        raise BadInput(f"{cell.config.dockerfile} has no FROM line", "Name a Dockerfile.")
    if not (stage := dockerfile.find_stage(every, cell.config.target or every[-1].name)):
        fix = did_you_mean(str(cell.config.target), (each.name for each in every))
        raise BadInput(f"{cell.config.dockerfile} has no stage {cell.config.target}", fix)
    return stage


def _list_images(every: list[Stage], target: Stage) -> Iterator[tuple[str, str]]:
    needed = [target]
    for stage in needed:
        earlier = every[: every.index(stage)]
        sources = [(earlier, stage.parent, stage.platform), *((every, n, "") for n in stage.uses)]
        for among, name, platform in sources:
            if not (other := dockerfile.find_stage(among, name)):
                yield name, platform
            elif other not in needed:
                needed.append(other)


def _list_matches(folder: Path, pattern: str) -> Iterator[Path]:
    """Yield the files that match a pattern.

    A pattern with an unknown part stands for its folder. A link comes with what it names.
    """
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
