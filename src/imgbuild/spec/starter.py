"""A first matrix for a project that imgbuild lays out itself, from its dependency files."""

import ast
import configparser
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from imgbuild import frameworks
from imgbuild.errors import BadInput
from imgbuild.spec import yaml_text
from imgbuild.spec.project import dependencies
from imgbuild.spec.project.pyproject import Project
from imgbuild.spec.project.stated import Stated

# A lockfile first, since it keeps the team's versions.
DEPENDENCY_FILES = (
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
_FOR_THE_CPU = re.compile(r"([a-z]+[-_])?cpu([-_]only)?")
_NOT_FOR_AN_IMAGE = re.compile(
    r"\b(cpu|rocm\w*|xpu|tpu|mps|dev|tests?|testing|docs?|lint|typing)\b"
)
_MOST_TO_RESOLVE = 6


def find_framework(names: Collection[str]) -> str | None:
    return next((name for name, signs in _SIGNS if any(s in names for s in signs.split())), None)


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """The hosts that a first matrix is for."""

    archs: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    driver: str | None = None
    is_stated: bool = False  # whether the user has named its GPUs
    why: str = "the GPUs that every image must support; names such as RTX 3090 work too"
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
    dockerfile: str | None = None  # one that starts from imgbuild's image
    for_cpu: "Starter | None" = None  # the same project with its extra or group for the CPU

    def stated(self) -> Stated:
        stated = Stated(self.folder, frameworks.ALL[self.framework])
        if self.file:
            extras = [self.extra] if self.extra and self._file_has_extras else []
            groups = [self.group] if self.group else []
            dependencies.read(self.folder / self.file, stated, extras, groups)
        return stated

    @property
    def _file_has_extras(self) -> bool:
        return self.file in ("uv.lock", "poetry.lock", "pyproject.toml")

    def text(self, schema: str | None, fleet: Fleet, added: Mapping[str, Sequence[str]]) -> str:
        keys = [f"framework: {self.framework}  # one of {', '.join(frameworks.ALL)}"]
        keys += self._write_keys(added)
        shared = [f"driver: {fleet.driver}"] if fleet.driver else []
        shared += [f"platforms: [{', '.join(fleet.platforms)}]"] if fleet.platforms else []
        lines = yaml_text.format_head(schema, self.repository)
        if fleet.rows:
            lines += ["", "defaults:", *(f"  {line}" for line in (*keys, *shared))]
            lines += ["", "images:  # no one build supports all of these GPUs"]
            for name, archs in fleet.rows:
                tags = f'tags: ["{{release}}{name.removeprefix(self.framework)}"]'
                lines += yaml_text.format_item(
                    [f"name: {name}", f"archs: [{', '.join(archs)}]", tags]
                )
        else:
            shared.insert(0, f"archs: [{', '.join(fleet.archs)}]  # {fleet.why}")
            lines += ["", "defaults:", *(f"  {line}" for line in shared), "", "images:"]
            tags = 'tags: ["{release}"]  # with --release; add latest or others'
            lines += yaml_text.format_item([*keys, tags])
        if self.for_cpu:
            lines += yaml_text.format_item(
                self._write_cpu_keys(self.for_cpu, added, inherits=bool(fleet.rows))
            )
        return "\n".join(lines) + "\n"

    def _write_cpu_keys(
        self, row: "Starter", added: Mapping[str, Sequence[str]], *, inherits: bool
    ) -> Iterator[str]:
        yield from (f"name: {self.framework}-cpu", f"framework: {self.framework}", "archs: [cpu]")
        yield from row._write_keys({"apt": added["apt"]} if "apt" in added else {})
        if inherits:  # what `defaults` has for the GPU images
            taken = {"extras": row.extra and row._file_has_extras, "groups": row.group}
            yield from (
                f"{key}: []" for key in ("extras", "groups", "without") if not taken.get(key)
            )
        yield 'tags: ["{release}-cpu"]'

    def _write_keys(self, added: Mapping[str, Sequence[str]]) -> Iterator[str]:
        if self.framework == "cuda":
            yield "version: 12.8  # of CUDA"
        else:
            yield "version: latest  # the newest that fits; or 2.7.*, 2.6.0, or a list"
        if self.file:
            yield f"requirements: {yaml_text.format_list([self.file])}"
        if self.extra and self._file_has_extras:
            yield f"extras: [{self.extra}]  # it has the framework"
        if self.group:
            yield f"groups: [{self.group}]  # it has the framework"
        for key, values in added.items():
            yield f"{key}: [{', '.join(values)}]  # {_WHY[key]}"
        if self.dockerfile:
            yield f"dockerfile: {yaml_text.quote(self.dockerfile)}"
            return
        if self.is_package and self.extra and not self._file_has_extras:
            yield f'packages: [".[{self.extra}]"]  # the project, and the extra with its framework'
        else:
            yield (
                "packages: [.]  # the project itself" if self.is_package else "# packages: [pandas]"
            )
        if self.file or self.is_package:
            yield "workdir: /app"
            if self.copy == (".",):
                yield "copy: [.]  # less what .dockerignore names"
            elif self.copy:
                yield "copy:  # all but private files, and sources that `packages` installs"
                yield from (f"  {name}: {name}" for name in map(yaml_text.quote, self.copy))


def make_starter(folder: Path, resolve: Callable[[Starter], Collection[str]]) -> Starter:
    """Find a project's row. `resolve` gives all that a row would install."""
    project = Project(folder / "pyproject.toml") if (folder / "pyproject.toml").is_file() else None
    present = (name for name in DEPENDENCY_FILES if (folder / name).is_file())
    file = next((n for n in present if n != "pyproject.toml" or _lists_dependencies(project)), None)
    plain = Starter(folder=folder, file=file, is_package=_is_package(folder, project))
    if not (plain.file or plain.is_package):
        return replace(plain, framework="torch")
    extras, groups = list(_list_extras(plain, project)), []
    if project and file in ("uv.lock", "poetry.lock", "pyproject.toml"):
        groups = [*project.groups, *project.poetry.get("group", ())]
    rows = [plain, *(replace(plain, extra=name) for name in _rank_for_image(extras))]
    rows += (replace(plain, group=name) for name in _rank_for_image(groups))
    for_cpu = [replace(plain, extra=name) for name in extras if _FOR_THE_CPU.fullmatch(name)]
    for_cpu += (replace(plain, group=name) for name in groups if _FOR_THE_CPU.fullmatch(name))
    if for_cpu:  # beside it, the one for GPUs is meant to be chosen, even if neither is needed
        rows.sort(key=lambda row: not _FOR_A_GPU.search(row.extra or row.group or ""))

    def named(row: Starter) -> set[str]:
        stated = row.stated()
        return stated.direct | stated.transitive

    is_locked = file in ("uv.lock", "poetry.lock", "pylock.toml")
    for position, row in enumerate(rows):
        with suppress(*(BadInput,) if row is not plain else ()):
            found = find_framework(named(row))
            if not found and not is_locked and position < _MOST_TO_RESOLVE:
                found = find_framework(resolve(row))
            if found:
                other = replace(for_cpu[0], framework=found) if for_cpu else None
                return replace(row, framework=found, for_cpu=other)
    return plain


def _lists_dependencies(project: Project | None) -> bool:
    if not project or not project.states_dependencies:
        return False
    if project.table.get("dependencies") or "dependencies" in project.dynamic:
        return True
    is_alone = not any(project.path.with_name(name).is_file() for name in DEPENDENCY_FILES[4:])
    return is_alone and bool(project.extras or project.groups)


def _is_package(folder: Path, project: Project | None) -> bool:
    if project and False in (project.uv.get("package"), project.poetry.get("package-mode")):
        return False
    if project and project.poetry and "packages" not in project.poetry:
        # Poetry writes a [build-system] for every project, also for one that is only scripts.
        module = project.name.replace("-", "_")
        return any(any(folder.glob(f"{home}{module}*")) for home in ("", "src/"))
    is_stated = project and ("build-system" in project.document or project.uv.get("package"))
    return (folder / "setup.py").is_file() or bool(is_stated)


def _list_extras(row: Starter, project: Project | None) -> Iterator[str]:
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


def _rank_for_image(names: Iterable[str]) -> list[str]:
    """Return the extras or groups that could be meant for an image, those named for a GPU first."""
    valid = {canonicalize_name(name) for name in names if re.fullmatch(r"[\w.-]+", name, re.ASCII)}
    usable = (name for name in valid if not _NOT_FOR_AN_IMAGE.search(name))
    return sorted(
        usable, key=lambda n: (not (_FOR_A_GPU.search(n) or n in frameworks.ALL), n == "all", n)
    )
