"""A pyproject.toml: its dependencies, and the workspace that it belongs to."""

import tomllib
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from imgbuild.errors import BadInput
from imgbuild.model import AMD64, Platform
from imgbuild.scan.metadata import linux
from imgbuild.spec.document import read_limited
from imgbuild.spec.project import requirements
from imgbuild.spec.project.stated import Stated, parse
from imgbuild.support.text import did_you_mean

MAX_LOCK_BYTES = 32 << 20


def read_toml(path: Path, limit: int = 1 << 20) -> dict[str, Any]:
    try:
        return tomllib.loads(read_limited(path, requirements.BESIDE, limit).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path.name} is not valid TOML: {error}", "Correct it, in UTF-8.") from None


class Project:
    def __init__(self, path: Path, platform: Platform = AMD64) -> None:
        self.path, self.document, self.platform = path, read_toml(path), platform
        self.table: dict[str, Any] = self.document.get("project", {})
        self.tools: dict[str, Any] = self.document.get("tool", {})
        self.uv: dict[str, Any] = self.tools.get("uv", {})
        self.poetry: dict[str, Any] = self.tools.get("poetry", {})
        self.name = canonicalize_name(self.table.get("name") or self.poetry.get("name", ""))
        self.dynamic_fields: list[str] = self.table.get("dynamic", [])
        self.dynamic = self.tools.get("setuptools", {}).get("dynamic", {})
        self.groups = index_by_name(self.document.get("dependency-groups", {}))
        if "dev-dependencies" in self.uv:
            self.groups["dev"] = [*self.groups.get("dev", ()), *self.uv["dev-dependencies"]]
        self.extras = index_by_name(self.table.get("optional-dependencies", {}))
        self.extras |= index_by_name(self.dynamic.get("optional-dependencies", {}))

    @cached_property
    def root(self) -> "Project":
        """The root of its uv workspace, or itself."""
        if "workspace" not in self.uv:
            for folder in self.path.resolve().parent.parents:
                if (file := folder / "pyproject.toml").is_file():
                    above = Project(file, self.platform)
                    return above if self.path.resolve() in above.members() else self
        return self

    def members(self) -> list[Path]:
        """Return the pyproject.toml of each member of the workspace whose root this is."""
        workspace, folder = self.uv.get("workspace", {}), self.path.resolve().parent

        def matching(key: str) -> set[Path]:
            patterns = (f"{pattern}/pyproject.toml" for pattern in workspace.get(key, ()))
            return {path.resolve() for pattern in patterns for path in folder.glob(pattern)}

        return sorted({folder / self.path.name} | (matching("members") - matching("exclude")))

    @property
    def states_dependencies(self) -> bool:
        if "dependencies" in self.dynamic_fields:
            return "dependencies" in self.dynamic
        return bool(self.table or self.groups) and not (
            "dependencies" not in self.table and self.poetry.get("dependencies")
        )

    def check_names(self, extras: Sequence[str], groups: Sequence[str]) -> None:
        check_names(self.path.name, "extra", extras, self.extras)
        check_names(self.path.name, "group", groups, self.groups)

    def group(self, *names: str) -> list[str]:
        try:
            return list(resolve_dependency_groups(self.groups, *names))
        except ExceptionGroup as errors:
            raise BadInput(f"{self.path.name}: {errors.exceptions[0]}", "Correct it.") from None

    def read(self, stated: Stated, extras: Sequence[str], groups: Sequence[str]) -> None:
        if not self.states_dependencies:
            fix = "Take it out of `requirements`, and name its folder under `packages`."
            if self.path.with_name("poetry.lock").is_file():
                fix = "Name poetry.lock in its place."
            raise BadInput(f"only a build of {self.path.name} can tell its dependencies", fix)
        self.check_names(extras, groups)
        stated.origin = self.path.name
        wanted = [self.dynamic.get("dependencies") or self.table.get("dependencies", [])]
        wanted.append(self.group(*groups))
        chosen = list(extras)
        wanted += (self.extras[name] for name in chosen)
        for listed in wanted:
            for text in self._list_lines(listed, stated):
                if canonicalize_name(parse(text).name) != self.name:
                    stated.add(self.add_source(text, [*chosen, *groups]), self.path.parent)
                    continue
                more = sorted({*map(canonicalize_name, parse(text).extras)} - {*chosen})
                self.check_names(more, ())
                chosen += more
                wanted += (self.extras[name] for name in more)

    def _list_lines(self, listed: Any, stated: Stated) -> Iterator[str]:
        if isinstance(listed, list):
            yield from listed
            return
        for path in self.files_of(listed):
            requirements.read(path, stated)
        stated.origin = self.path.name

    def files_of(self, dynamic: dict[str, Any]) -> list[Path]:
        """Return the files from which setuptools reads one list of dependencies."""
        names = dynamic["file"]
        return [self.path.parent / name for name in ([names] if isinstance(names, str) else names)]

    def names_with_sources(self) -> list[str]:
        return sorted(index_by_name(self.root.uv.get("sources", {}) | self.uv.get("sources", {})))

    def source_of(self, name: str, chosen: Sequence[str]) -> tuple[dict[str, Any], Path]:
        """Return a package's entry in [tool.uv.sources], and the folder that its path starts at."""
        owner = self if name in index_by_name(self.uv.get("sources", {})) else self.root
        options = index_by_name(owner.uv.get("sources", {})).get(name, [])
        fitting = (
            each
            for each in (options if isinstance(options, list) else [options])
            if "marker" not in each or Marker(each["marker"]).evaluate(linux(self.platform))
            if not (only := each.get("extra") or each.get("group"))
            or canonicalize_name(only) in chosen
        )
        return next(fitting, {}), owner.path.parent

    def add_source(self, text: str, chosen: Sequence[str]) -> str:
        """Return a requirement with the path or URL that [tool.uv.sources] gives its package."""
        wanted = parse(text)
        name = canonicalize_name(wanted.name)
        source, beside = self.source_of(name, chosen)
        if "git" in source:
            place = "git+" + source["git"].removeprefix("git+")
            if revision := source.get("rev") or source.get("tag") or source.get("branch"):
                place += f"@{revision}"
        elif source.get("workspace"):
            place = str(self._find_member(name))
        elif "path" in source:
            place = str(beside.absolute() / source["path"])
        elif not (place := source.get("url")):
            return text
        if "subdirectory" in source:
            place += f"#subdirectory={source['subdirectory']}"
        marker = f" ; {wanted.marker}" if wanted.marker else ""
        return f"{name}[{','.join(wanted.extras)}] @ {place}{marker}"

    def _find_member(self, name: str) -> Path:
        for path in self.root.members():
            if Project(path).name == name:
                return path.parent
        fix = "Add its folder to `members` in [tool.uv.workspace]."
        raise BadInput(f"{self.path.name} has no workspace member {name}", fix)

    def poetry_dependencies(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the entries of Poetry's tables that apply on Linux and give more than a version."""
        groups = (each.get("dependencies", {}) for each in self.poetry.get("group", {}).values())
        for table in (self.poetry.get("dependencies", {}), *groups):
            for name, value in index_by_name(table).items():
                for entry in value if isinstance(value, list) else [value]:
                    if isinstance(entry, dict) and _applies(entry, self.platform):
                        yield name, entry


def _applies(entry: dict[str, Any], platform: Platform) -> bool:
    fits = "markers" not in entry or Marker(entry["markers"]).evaluate(
        {**linux(platform), "extra": ""}
    )
    return fits and entry.get("platform", "linux") == "linux"


def check_names(file: str, kind: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            fix = did_you_mean(name, known) if known else f"Remove `{kind}s`."
            raise BadInput(f"{file} has no {kind} '{name}'", fix)


def index_by_name(table: dict[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in table.items()}
