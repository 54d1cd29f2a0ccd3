"""A first matrix, for the project in a folder and the GPUs of this host."""

import ast
import configparser
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from imgbuild import catalogue, frameworks
from imgbuild.errors import BadInput
from imgbuild.spec import adoption
from imgbuild.spec.adoption import Adoption
from imgbuild.spec.project import dependencies
from imgbuild.spec.project.pyproject import Project
from imgbuild.spec.project.stated import Stated

# A lock first, since it keeps the team's versions.
_FILES = (
    *("uv.lock", "poetry.lock", "pylock.toml", "pyproject.toml", "requirements.txt"),
    *("environment.yml", "environment.yaml"),
)
# A framework's own names, and after them the packages that are known to bring one.
_SIGNS = (
    ("torch", "torch"),
    ("tensorflow", "tensorflow tensorflow-gpu"),
    ("jax", "jax jaxlib"),
    ("onnxruntime", "onnxruntime-gpu"),
    ("torch", "torchvision torchaudio vllm lightning pytorch-lightning accelerate peft timm"),
    ("torch", "ultralytics sentence-transformers xformers bitsandbytes openai-whisper"),
    ("jax", "flax optax"),
)
_WHY = {
    "apt": "system libraries that its packages load",
    "without": "each would overwrite another package's files",
}
_FOR_A_GPU = re.compile("gpu|cuda|cu[0-9]+|nvidia")
_NOT_FOR_AN_IMAGE = re.compile(
    r"\b(cpu|rocm\w*|xpu|tpu|mps|dev|tests?|testing|docs?|lint|typing)\b"
)
_MOST_TO_RESOLVE = 6


def framework_among(names: Collection[str]) -> str | None:
    return next((name for name, signs in _SIGNS if any(s in names for s in signs.split())), None)


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """The hosts that a first matrix is for."""

    archs: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    driver: str | None = None
    why: str = "the GPUs that every image must serve; names such as RTX 3090 work too"
    rows: tuple[tuple[str, tuple[str, ...]], ...] = ()  # names and cards, if it must be split


@dataclass(frozen=True, kw_only=True)
class Starter:
    folder: Path
    file: str | None
    is_package: bool
    framework: str = "cuda"
    extra: str | None = None
    group: str | None = None
    copy: tuple[str, ...] = (".",)
    repository: str = "imgbuild"
    adopted: Adoption | None = None
    names_dockerfile: bool = False  # not while it is checked, before the user has edited that file

    def stated(self) -> Stated:
        stated = Stated(self.folder, frameworks.ALL[self.framework])
        for text in self.adopted.packages if self.adopted else ():
            stated.add(text, self.folder)
        for name in self.files:
            extras = [self.extra] if self.extra and self._file_has_extras else []
            groups = [self.group] if self.group else []
            dependencies.read(self.folder / name, stated, extras, groups)
        return stated

    @property
    def files(self) -> list[str]:
        named = self.adopted.requirements if self.adopted else []
        return list(dict.fromkeys(named or filter(None, [self.file])))

    @property
    def _file_has_extras(self) -> bool:
        return self.file in ("uv.lock", "poetry.lock", "pyproject.toml")

    def text(self, schema: str | None, fleet: Fleet, added: Mapping[str, Sequence[str]]) -> str:
        lines = [f"# yaml-language-server: $schema={schema}"] if schema else []
        hint = "" if "/" in self.repository else "  # to publish: registry.example.com/team/ml"
        lines += ["schema: 1", f"repository: {self.repository}{hint}"]
        keys = [f"framework: {self.framework}  # one of {', '.join(frameworks.ALL)}"]
        keys += self._keys(added)
        shared = [f"driver: {fleet.driver}"] if fleet.driver else []
        shared += [f"platforms: [{', '.join(fleet.platforms)}]"] if fleet.platforms else []
        if fleet.rows:
            lines += ["", "defaults:", *(f"  {line}" for line in (*keys, *shared))]
            lines += ["", "images:  # no one build serves all of these GPUs"]
            for name, archs in fleet.rows:
                lines += [f"  - name: {name}", f"    archs: [{', '.join(archs)}]"]
                lines.append(f'    tags: ["{{release}}{name.removeprefix(self.framework)}"]')
        else:
            shared.insert(0, f"archs: [{', '.join(fleet.archs)}]  # {fleet.why}")
            lines += ["", "defaults:", *(f"  {line}" for line in shared), "", "images:"]
            lines += (f"  {' ' if n else '-'} {line}" for n, line in enumerate(keys))
            lines.append('    tags: ["{release}"]  # with --release; add latest or others')
        return "\n".join(lines) + "\n"

    def _keys(self, added: Mapping[str, Sequence[str]]) -> Iterator[str]:
        adopted = self.adopted
        if self.framework == "cuda":
            yield f"version: {(adopted and adopted.cuda) or 12.8}  # of CUDA"
        elif adopted and adopted.version:
            yield f"version: {adopted.version}"
        else:
            yield "version: latest  # the newest that fits; or 2.7.*, 2.6.0, or a list"
        if self.files:
            yield f"requirements: [{', '.join(map(_quoted, self.files))}]"
        if self.extra and self._file_has_extras:
            yield f"extras: [{self.extra}]  # it has the framework"
        if self.group:
            yield f"groups: [{self.group}]  # it has the framework"
        if adopted:
            yield from self._of_dockerfile(adopted, added)
            return
        if self.is_package and self.extra and not self._file_has_extras:
            yield f'packages: [".[{self.extra}]"]  # the project, and the extra with its framework'
        else:
            yield (
                "packages: [.]  # the project itself" if self.is_package else "# packages: [pandas]"
            )
        for key, values in added.items():
            yield f"{key}: [{', '.join(values)}]  # {_WHY[key]}"
        if self.file or self.is_package:
            yield "workdir: /app"
            if self.copy == (".",):
                yield "copy: [.]  # less what .dockerignore names"
            elif self.copy:
                yield "copy:  # all but the package's sources, which would hide the installed ones"
                yield from (f"  {_quoted(name)}: {_quoted(name)}" for name in self.copy)

    def _of_dockerfile(
        self, adopted: Adoption, added: Mapping[str, Sequence[str]]
    ) -> Iterator[str]:
        if adopted.cuda and self.framework != "cuda":
            is_moot = adopted.cuda_is_the_bases and not self._is_built_for(adopted.cuda)
            why = "  # the old base's, but the framework's wheels bring their own"
            yield f"# cuda: {adopted.cuda}{why}" if is_moot else f"cuda: {adopted.cuda}"
        if adopted.python:
            yield f"python: {adopted.python}"
        packages = list(adopted.packages)
        if adopted.installs_itself and self.is_package:
            packages.append(".")
        lists = {**added, "packages": packages, "apt": [*adopted.apt, *added.get("apt", ())]}
        for key, values in (item for item in lists.items() if item[1]):
            yield f"{key}: [{', '.join(map(_quoted, dict.fromkeys(values)))}]"
        if adopted.is_devel:
            yield "devel: true  # gcc and nvcc, as its old base had; only for compiling"
        if self.names_dockerfile:
            yield f"dockerfile: {_quoted(adopted.file)}"

    def _is_built_for(self, cuda: str) -> bool:
        """Whether the version that the project pins is known to be for this CUDA."""
        pinned = {bound.specifier for bound in self.stated().bounds if bound.key == "framework"}
        builds = (
            b for n in frameworks.ALL[self.framework].wheel_names for b in catalogue.builds(n)
        )
        return any(f"=={each.version}" in pinned and each.built_for.cuda == cuda for each in builds)


def _quoted(name: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w./+=-]*", name) and name.lower() != "null"
    return name if is_plain else json.dumps(name)


def for_folder(folder: Path, resolve: Callable[[Starter], Collection[str]]) -> Starter:
    """`resolve` gives all that a row would install, for a project that names no framework."""
    project = Project(folder / "pyproject.toml") if (folder / "pyproject.toml").is_file() else None
    present = (name for name in _FILES if (folder / name).is_file())
    file = next((n for n in present if n != "pyproject.toml" or _lists_dependencies(project)), None)
    plain = Starter(folder=folder, file=file, is_package=_is_package(folder, project))
    if (folder / "Dockerfile").is_file() and (adopted := adoption.read(folder / "Dockerfile")):
        plain = replace(plain, adopted=adopted, file=next(iter(adopted.requirements), file))
        if adopted.framework:
            return replace(plain, framework=adopted.framework)
    elif not (plain.file or plain.is_package):
        return replace(plain, framework="torch")
    rows = [plain, *(replace(plain, extra=name) for name in _by_promise(_extras(plain, project)))]
    if project and file in ("uv.lock", "poetry.lock", "pyproject.toml"):
        groups = [*project.groups, *project.poetry.get("group", ())]
        rows += (replace(plain, group=name) for name in _by_promise(groups))

    def named(row: Starter) -> set[str]:
        stated = row.stated()
        return stated.direct | stated.transitive

    is_locked = file in ("uv.lock", "poetry.lock", "pylock.toml")
    for position, row in enumerate(rows):
        with suppress(*(BadInput,) if position else ()):
            found = framework_among(named(row))
            if not found and not is_locked and position < _MOST_TO_RESOLVE:
                found = framework_among(resolve(row))
            if found:
                return replace(row, framework=found)
    return plain


def _lists_dependencies(project: Project | None) -> bool:
    if not project or not project.states_dependencies:
        return False
    if project.table.get("dependencies") or "dependencies" in project.dynamic:
        return True
    is_alone = not any(project.path.with_name(name).is_file() for name in _FILES[4:])
    return is_alone and bool(project.extras or project.groups)


def _is_package(folder: Path, project: Project | None) -> bool:
    if project and False in (project.uv.get("package"), project.poetry.get("package-mode")):
        return False
    if project and project.poetry and "packages" not in project.poetry:
        # Poetry writes a [build-system] for every project, also for one that is only scripts.
        module = project.name.replace("-", "_")
        return any(any(folder.glob(f"{home}{module}*")) for home in ("", "src/"))
    return (folder / "setup.py").is_file() or bool(project and "build-system" in project.document)


def _extras(row: Starter, project: Project | None) -> Iterator[str]:
    if not row.is_package and row.file not in ("uv.lock", "poetry.lock", "pyproject.toml"):
        return
    if project:
        yield from (*project.extras, *project.poetry.get("extras", ()))
    with suppress(configparser.Error, KeyError, ValueError):
        config = configparser.RawConfigParser()
        config.read(row.folder / "setup.cfg", encoding="utf-8")
        yield from config["options.extras_require"]
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse((row.folder / "setup.py").read_bytes())):
            if not (
                isinstance(node, ast.keyword | ast.Assign) and isinstance(node.value, ast.Dict)
            ):
                continue
            if "extra" in ast.unparse(node).partition("=")[0].lower():
                keys = (key.value for key in node.value.keys if isinstance(key, ast.Constant))
                yield from (key for key in keys if isinstance(key, str))


def _by_promise(names: Iterable[str]) -> list[str]:
    """The extras or groups that could be meant for an image, those named for a GPU first."""
    valid = {canonicalize_name(name) for name in names if re.fullmatch(r"[\w.-]+", name, re.ASCII)}
    usable = (name for name in valid if not _NOT_FOR_AN_IMAGE.search(name))
    return sorted(
        usable, key=lambda n: (not (_FOR_A_GPU.search(n) or n in frameworks.ALL), n == "all", n)
    )
