"""What a project tells uv, Poetry or PDM about where its packages come from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from imgbuild.errors import BadInput
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.model import NO_INDEX
from imgbuild.spec.project.indexes import PYPI, Declared, Role, read_uv_access, read_uv_indexes
from imgbuild.spec.project.pyproject import Project, read_toml
from imgbuild.spec.project.stated import TORCH_INDEX, Stated, parse

# uv's settings that decide what is resolved. They are handed to uv as they are written.
_FOR_UV = (
    *("index-strategy", "resolution", "prerelease", "prerelease-package", "dependency-metadata"),
    *("exclude-newer", "exclude-newer-package", "keyring-provider", "allow-insecure-host"),
    *("no-build-package", "build-constraint-dependencies"),
)


def _read_uv_settings(folder: Path) -> tuple[dict[str, Any], Path]:
    """Return the table that uv would use in that folder, and its file."""
    if (folder / "pyproject.toml").is_file():
        folder = Project(folder / "pyproject.toml").root.path.parent
    for each in (folder, *folder.resolve().parents):
        if (each / "uv.toml").is_file():
            return read_toml(each / "uv.toml"), each / "uv.toml"
        if (file := each / "pyproject.toml").is_file() and (table := Project(file).uv):
            return table, file
    return {}, folder / "uv.toml"


def read_indexes(folder: Path, stated: Stated) -> None:
    """Read the indexes that `uv pip` would search in a folder, for packages that no pyproject.toml
    lists.
    """
    table, file = _read_uv_settings(folder)
    stated.origin = file.name
    stated.indexes.access |= read_uv_access(table)
    for each in (*read_uv_indexes(table.get("pip", {})), *read_uv_indexes(table)):
        if not TORCH_INDEX.search(each.url):
            stated.add_index(each, file.parent)


def read(project: Project, stated: Stated, chosen: Sequence[str]) -> None:
    """Read the row's own project. `chosen` are the extras and groups that the row takes."""
    stated.projects.add(project.path.resolve())
    table, file = _read_uv_settings(project.path.parent)
    stated.origin = file.name
    stated.indexes.access |= read_uv_access(table)
    for each in read_uv_indexes(table):
        stated.add_index(each, file.parent)
    has_no_default = any(i.get("default") and i.get("explicit") for i in table.get("index", ()))
    if table.get("no-index") or has_no_default:
        stated.indexes.add(NO_INDEX, "default")
    stated.from_source += map(canonicalize_name, table.get("no-binary-package", ()))
    stated.uv_settings |= {key: table[key] for key in _FOR_UV if key in table}
    if table.get("prerelease") == "allow":
        stated.prereleases = True
        del stated.uv_settings["prerelease"]

    stated.origin = project.path.name
    stated.bound("python", project.table.get("requires-python", ""))
    root = project.root
    for text in root.uv.get("constraint-dependencies", ()):
        stated.add(text, root.path.parent, constrains=True)
    for key in ("override-dependencies", "exclude-dependencies"):
        for item in root.uv.get(key, ()):
            if key == "override-dependencies" and isinstance(item, str):
                stated.overrides.append(str(parse(item)))
            else:
                stated.uv_settings.setdefault(key, []).append(item)
    for each in (*_list_poetry_indexes(project), *_list_pdm_indexes(project)):
        stated.add_index(each, project.path.parent)
    bind_packages(project, stated, chosen)


def bind_packages(project: Project, stated: Stated, chosen: Sequence[str]) -> None:
    """Bind each package that the project takes from one index to that index alone."""
    folder = project.path.parent
    for name in project.names_with_sources():
        source, _ = project.source_of(name, chosen)
        if "index" in source:
            _bind(name, *find_uv_index(project, source["index"]), stated)
    poetry = {"pypi": Declared(PYPI)} | {str(i.name): i for i, _ in _list_poetry_sources(project)}
    for name, entry in project.poetry_dependencies():
        if source_name := entry.get("source", "").lower():
            if source_name not in poetry:
                fix = "Add it as [[tool.poetry.source]]."
                raise BadInput(f"{project.path.name} has no source '{source_name}'", fix)
            _bind(name, poetry[source_name], folder, stated)
    for each in project.tools.get("pdm", {}).get("source", ()):
        for name in (name for name in each.get("include_packages", ()) if "*" not in name):
            _bind(canonicalize_name(name), Declared(each["url"], name=each["name"]), folder, stated)


def _bind(name: str, declared: Declared, beside: Path, stated: Stated) -> None:
    if not TORCH_INDEX.search(declared.url):
        located = stated.locate(declared, beside)
        stated.indexes.add(located, "explicit")
        stated.indexes.bind(name, located)
    elif name in OWN_PACKAGES:
        stated.add_index(Declared(declared.url), beside)
    else:
        stated.note(f"{name} comes from the default index: only torch's own come from PyTorch's")


def find_uv_index(project: Project, name: str) -> tuple[Declared, Path]:
    table, file = _read_uv_settings(project.path.parent)
    root = project.root
    for declaring, path in ((project.uv, project.path), (root.uv, root.path), (table, file)):
        for each in read_uv_indexes(declaring):
            if each.name == name:
                return each, path.parent
    raise BadInput(f"{project.path.name} has no index '{name}'", "Add it as [[tool.uv.index]].")


def _list_poetry_sources(project: Project) -> list[tuple[Declared, str]]:
    """Return Poetry's sources with their priorities. Poetry ignores the case of their names."""
    found = []
    for each in project.poetry.get("source", ()):
        priority = each.get("priority", "secondary" if each.get("secondary") else "primary")
        url = each.get("url", PYPI)
        found.append((Declared(url, name=each["name"].lower()), priority))
    return found


def _list_poetry_indexes(project: Project) -> Iterator[Declared]:
    """Yield Poetry's indexes in order.

    Primary sources replace PyPI, and supplemental ones are searched after it.
    """
    sources = [
        pair for pair in _list_poetry_sources(project) if not TORCH_INDEX.search(pair[0].url)
    ]
    first = [each for each, priority in sources if priority in ("default", "primary")]
    later = [each for each, priority in sources if priority in ("supplemental", "secondary")]
    if first or later:
        *extra, last = [*(first or [Declared(PYPI)]), *later]
        yield from extra
        yield replace(last, role="default")
    for each, priority in _list_poetry_sources(project):
        if priority == "primary" and TORCH_INDEX.search(each.url):
            yield each


def _list_pdm_indexes(project: Project) -> Iterator[Declared]:
    for each in project.tools.get("pdm", {}).get("source", ()):
        if "url" in each and not TORCH_INDEX.search(each["url"]):
            role: Role = "default" if each["name"] == "pypi" else "extra"
            yield Declared(each["url"], role, each["name"], each.get("type") == "find_links")
