"""A pyproject.toml, with uv's sources and indexes."""

import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from imgbuild.binaries.metadata import linux
from imgbuild.errors import BadInput
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.matrix import requirements
from imgbuild.matrix.document import read_limited
from imgbuild.matrix.packages import TORCH_INDEX, Stated, parse
from imgbuild.support.text import did_you_mean

MAX_LOCK_BYTES = 32 << 20


def toml(path: Path, limit: int = 1 << 20) -> dict[str, Any]:
    try:
        return tomllib.loads(read_limited(path, requirements.BESIDE, limit).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path.name} is not valid TOML: {error}", "Correct it, in UTF-8.") from None


class Project:
    def __init__(self, path: Path) -> None:
        self.path, self.document = path, toml(path)
        self.table: dict[str, Any] = self.document.get("project", {})
        self.tools: dict[str, Any] = self.document.get("tool", {})
        self.uv: dict[str, Any] = self.tools.get("uv", {})
        self.dynamic = self.tools.get("setuptools", {}).get("dynamic", {})
        self.groups = _by_name(self.document.get("dependency-groups", {}))
        if "dev-dependencies" in self.uv:
            self.groups["dev"] = [*self.groups.get("dev", ()), *self.uv["dev-dependencies"]]
        self.extras = _by_name(self.table.get("optional-dependencies", {}))
        self.extras |= _by_name(self.dynamic.get("optional-dependencies", {}))

    @property
    def states_dependencies(self) -> bool:
        if "dependencies" in self.table.get("dynamic", ()):
            return "dependencies" in self.dynamic
        return bool(self.table or self.groups) and not (
            "dependencies" not in self.table and self.tools.get("poetry", {}).get("dependencies")
        )

    def check_names(self, extras: Sequence[str], groups: Sequence[str]) -> None:
        for kind, names, known in (("extra", extras, self.extras), ("group", groups, self.groups)):
            for name in (name for name in names if name not in known):
                fix = did_you_mean(name, known) if known else f"Remove `{kind}s`."
                raise BadInput(f"{self.path.name} has no {kind} '{name}'", fix)

    def read(self, stated: Stated, extras: Sequence[str], groups: Sequence[str]) -> None:
        if not self.states_dependencies:
            fix = "Take it out of `requirements`, and name its folder under `packages`."
            raise BadInput(f"only a build of {self.path.name} can tell its dependencies", fix)
        self.check_names(extras, groups)
        self.read_settings(stated)
        wanted = [self.dynamic.get("dependencies") or self.table.get("dependencies", [])]
        try:
            wanted.append(list(resolve_dependency_groups(self.groups, *groups)))
        except ExceptionGroup as errors:
            raise BadInput(f"{self.path.name}: {errors.exceptions[0]}", "Correct it.") from None
        chosen = list(extras)
        wanted += (self.extras[name] for name in chosen)
        for listed in wanted:
            for text in self._lines(listed, stated):
                name = canonicalize_name(parse(text).name)
                if name != canonicalize_name(self.table.get("name", "")):
                    stated.add(self._sourced(text, stated, [*chosen, *groups]), self.path.parent)
                    continue
                more = sorted({*map(canonicalize_name, parse(text).extras)} - {*chosen})
                self.check_names(more, ())
                chosen += more
                wanted += (self.extras[name] for name in more)

    def read_settings(self, stated: Stated) -> None:
        stated.origin = self.path.name
        stated.bound("python", self.table.get("requires-python", ""))
        for text in self.uv.get("constraint-dependencies", ()):
            stated.add(text, self.path.parent, constrains=True)
        stated.overrides += (str(parse(t)) for t in self.uv.get("override-dependencies", ()))
        stated.from_source += map(canonicalize_name, self.uv.get("no-binary-package", ()))
        stated.prereleases |= self.uv.get("prerelease") == "allow"
        urls = [each["url"] for each in self.uv.get("index", ()) if not each.get("explicit")]
        for url in (*urls, *self.uv.get("extra-index-url", ()), self.uv.get("index-url")):
            if url:
                stated.add_place(url)
        for url in self.uv.get("find-links", ()):
            stated.add_place(url, flat=True)

    def _lines(self, listed: Any, stated: Stated) -> Iterator[str]:
        if isinstance(listed, list):
            yield from listed
            return
        names = listed["file"]  # setuptools reads them from files
        for name in [names] if isinstance(names, str) else names:
            requirements.read(self.path.parent / name, stated)
        stated.origin = self.path.name

    def source_of(self, name: str, chosen: Sequence[str]) -> dict[str, Any]:
        options = _by_name(self.uv.get("sources", {})).get(name, [])
        fitting = (
            each
            for each in (options if isinstance(options, list) else [options])
            if "marker" not in each or Marker(each["marker"]).evaluate(linux())
            if not (only := each.get("extra") or each.get("group"))
            or canonicalize_name(only) in chosen
        )
        return next(fitting, {})

    def use_index(self, name: str, index: str, stated: Stated) -> None:
        """For that package alone."""
        urls = {each.get("name"): each["url"] for each in self.uv.get("index", ())}
        if index not in urls:
            raise BadInput(
                f"{self.path.name} has no index '{index}'", "Add it as [[tool.uv.index]]."
            )
        if not TORCH_INDEX.search(urls[index]):
            stated.add_place(f"{urls[index].rstrip('/')}/{name}/", flat=True)
        elif name in OWN_PACKAGES:
            stated.add_place(urls[index])
        else:
            stated.note(
                f"{name} comes from the default index: only torch's own come from PyTorch's"
            )

    def _sourced(self, text: str, stated: Stated, chosen: Sequence[str]) -> str:
        wanted = parse(text)
        name = canonicalize_name(wanted.name)
        source = self.source_of(name, chosen)
        if "index" in source:
            self.use_index(name, source["index"], stated)
        if "git" in source:
            ref = source.get("rev") or source.get("tag") or source.get("branch")
            place = "git+" + source["git"].removeprefix("git+") + f"@{ref}" * bool(ref)
        elif source.get("workspace"):
            place = str(self._member(name))
        elif "path" in source:
            place = str(self.path.parent / source["path"])
        elif not (place := source.get("url")):
            return text
        place += f"#subdirectory={source.get('subdirectory')}" * ("subdirectory" in source)
        return f"{name}[{','.join(wanted.extras)}] @ {place}" + f" ; {wanted.marker}" * bool(
            wanted.marker
        )

    def _member(self, name: str) -> Path:
        for pattern in self.uv.get("workspace", {}).get("members", ()):
            for path in self.path.parent.glob(f"{pattern}/pyproject.toml"):
                if canonicalize_name(toml(path).get("project", {}).get("name", "")) == name:
                    return path.parent
        fix = "Name the pyproject.toml at the workspace's root, or its uv.lock."
        raise BadInput(f"{self.path.name} has no workspace member {name}", fix)


def _by_name(table: dict[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in table.items()}
