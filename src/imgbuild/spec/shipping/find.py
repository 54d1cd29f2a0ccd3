"""Looking through a repository for the Dockerfiles that it ships."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from imgbuild.spec import dockerfile
from imgbuild.spec.dockerfile import UNKNOWN, Stage
from imgbuild.spec.shipping import declared
from imgbuild.spec.shipping.build import Build, explain_why_not_shipped
from imgbuild.spec.shipping.hardware import HARDWARE
from imgbuild.support import git

_NAME = re.compile(r"(docker|container)file([._-].+)?|.+\.(docker|container)file", re.I)
_NO_DOCKERFILE = re.compile(r"\.(dockerignore|j2|jinja2?|te?mpl(ate)?|in|md|py|sh|bak|old|orig)$")
_WORKFLOWS = (
    *(".github/workflows/*.y*ml", ".gitlab-ci.y*ml", ".gitlab/**/*.y*ml", ".circleci/config.yml"),
    *(
        ".buildkite/*.y*ml",
        ".drone.yml",
        "azure-pipelines*.y*ml",
        "cloudbuild*.y*ml",
        "Jenkinsfile",
    ),
)
_BUILDS_IMAGES = re.compile(
    r"docker/(build-push|bake|metadata)-action"
    r"|(docker|podman|buildx|compose)[ .].{0,60}\b(build|bake)"
    r"|buildah|kaniko|buildctl|depot/|cloud-builders/docker|Docker@[0-9]|Dockerfile"
)
_PROJECT_FILES = ("pyproject.toml", "requirements.txt", "setup.py", "package.json", ".dockerignore")


def find_builds(
    folder: Path, chosen: Sequence[Path], is_ours: Callable[[Path], bool]
) -> tuple[list[Build], list[str]]:
    """Return the builds that ship, and a line for each thing that is left out.

    If any Dockerfiles are `chosen`, only those count. `is_ours` tells what imgbuild has written.
    """
    paths, left = [path for path in _list_files(folder) if not is_ours(path)], list[str]()
    found = [p for p in paths if _NAME.fullmatch(p.name) and not _NO_DOCKERFILE.search(p.name)]

    def ships(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        if (word := explain_why_not_shipped(name)) and not chosen:
            left.append(f"{name}, for the '{word}' in its path")
        return not word

    files = [path.resolve() for path in chosen] or list(filter(ships, found))
    lists = [p for p in paths if files and declared.FILE.fullmatch(p.name) and ships(p)]
    named = [build for path in lists for build in declared.list_builds(path, folder, paths, left)]
    taken = [build for build in named if build.file in files]
    plain = (path for path in files if all(build.file != path for build in taken))
    guessed = [build for path in plain for build in _guess_builds(path, folder, left)]
    left += _list_unread_workflows(folder)
    return [*_merge_equal(taken), *guessed], left


def _merge_equal(declared_builds: Sequence[Build]) -> list[Build]:
    """Make one build of those that give the same image, with all of their tags and platforms."""
    merged: dict[object, Build] = {}
    for build in declared_builds:
        key = (build.file, build.context, build.target, *sorted(build.arguments.items()))
        first = merged.get(key, build)
        merged[key] = replace(
            first,
            images=tuple(dict.fromkeys([*first.images, *build.images])),
            platforms=tuple(dict.fromkeys([*first.platforms, *build.platforms])),
            secrets=tuple(dict.fromkeys([*first.secrets, *build.secrets])),
        )
    return list(merged.values())


def _list_unread_workflows(folder: Path) -> Iterator[str]:
    """Yield a line for each CI workflow that builds images. `init` cannot read what it builds."""
    for path in sorted(path for pattern in _WORKFLOWS for path in folder.glob(pattern)):
        if path.is_file() and _BUILDS_IMAGES.search(path.read_text("utf-8", "replace")):
            yield (
                f"the workflow {path.relative_to(folder).as_posix()}, which was not read: compare "
                "its images, arguments, platforms and tags with the rows"
            )


def starts_from_ours(file: Path) -> bool:
    """Say whether a Dockerfile is written for imgbuild's own image."""
    stages = dockerfile.parse_stages(
        dockerfile.read_text(file), {"IMGBUILD_IMAGE": "imgbuild/ours"}
    )
    return any(stage.parent == "imgbuild/ours" for stage in stages)


def _list_files(folder: Path) -> list[Path]:
    """List what git tracks or could, or outside a checkout all but environments and caches."""
    paths = git.list_files(folder, "--cached", "--others", "--exclude-standard")
    for home, folders, names in () if paths else os.walk(folder):
        folders[:] = (name for name in folders if not name.startswith("."))
        paths += (Path(home, name) for name in names)
    foreign = re.compile("/(node_modules|site-packages)/")
    own = (path for path in paths if not foreign.search(f"/{path.relative_to(folder)}"))
    return sorted(
        filter(Path.is_file, own), key=lambda path: (len(path.parts), len(path.name), path)
    )


def _guess_builds(file: Path, folder: Path, left: list[str]) -> Iterator[Build]:
    """Yield the builds of a Dockerfile that no other file says how to build."""
    stages = dockerfile.parse_stages(dockerfile.read_text(file), {})
    if not (
        shipped := [stage for stage in stages if not explain_why_not_shipped(stage.name)] or stages
    ):
        left.append(f"{file.name}, which has no FROM line")
        return
    used = {name.lower() for stage in shipped for name in (stage.parent, *stage.uses)}
    is_chosen_by_argument = any(
        "$" in s.start.words[0] and s.parent.lower() in (e.name for e in stages) for s in shipped
    )
    ends = [s for s in shipped if s.name not in used and HARDWARE.search(s.name)]
    context = _guess_context(file, folder, stages)
    for stage in ends if ends[1:] and not is_chosen_by_argument else shipped[-1:]:
        is_default = stage is stages[-1] and not ends[1:]
        target = None if is_default or stage.name.isdecimal() else stage.name
        yield Build(file=file, context=context, target=target)


def _guess_context(file: Path, folder: Path, stages: list[Stage]) -> Path:
    """Return the folder that holds most of what a Dockerfile copies: its own, or one above."""
    patterns = {p.lstrip("/") for s in stages for p in s.reads if UNKNOWN not in p}
    places = [each for each in file.parents if each.is_relative_to(folder)] or [file.parent]

    def fit(place: Path) -> tuple[int, bool, bool]:
        found = sum(bool(glob.glob(each, root_dir=place, include_hidden=True)) for each in patterns)
        is_project = any((place / name).is_file() for name in _PROJECT_FILES)
        return found, is_project, place == folder and not is_project

    return max(places, key=fit)
