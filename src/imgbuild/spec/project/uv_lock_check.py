"""Whether a uv.lock is behind its pyproject.toml.

A lockfile records the requirements that it was made from, and these are compared with today's.
`uv lock --check` can confirm a lockfile, but it also fails for want of the network or of a Python.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from imgbuild.spec.project import requirements
from imgbuild.spec.project.indexes import is_pypi, is_remote, read_uv_indexes
from imgbuild.spec.project.project_settings import find_uv_index
from imgbuild.spec.project.pyproject import Project
from imgbuild.spec.project.stated import list_allowed_pythons, make_marker_environment, parse

Table = dict[str, Any]
_FOLDER_KEYS = ("editable", "virtual", "directory")


class _Need(NamedTuple):
    """A requirement as it applies to one Python on Linux."""

    name: str
    extras: frozenset[str]
    versions: SpecifierSet
    origin: str
    python: str


def list_local_projects(lock: Table, project: Project) -> Iterator[tuple[Project, Table]]:
    """Yield the project and its local dependencies, each with its entry in the lockfile."""
    for package in lock.get("package", ()):
        for key in package["source"].keys() & _FOLDER_KEYS:
            file = project.path.parent / package["source"][key] / "pyproject.toml"
            if file.is_file():
                yield Project(file, project.platform), package


def list_differences(lock: Table, project: Project) -> Iterator[str]:
    pythons = list_allowed_pythons(lock.get("requires-python", ""))
    images = {python: make_marker_environment(project.platform, python) for python in pythons}

    def compare(
        owner: Project, stated: dict[str, Iterable[Any]], locked: list[Table], extra: str = ""
    ) -> Iterator[str]:
        """`stated` has requirements by the extra or group that lists them."""
        ours = {
            need
            for chosen, listed in stated.items()
            for text in listed
            if isinstance(text, str)
            for need in _needs(parse(text), _find_stated_origin(owner, text, chosen), images, extra)
        }
        theirs = {
            need
            for entry in locked
            if "name" in entry
            for need in _needs(_parse_requirement(entry), _find_locked_origin(entry), images, extra)
        }
        for name in sorted({need.name for need in ours ^ theirs} - {owner.name}):
            yield f"what it asks of {name} has changed"

    for kind in ("override", "constraint"):
        locked = lock.get("manifest", {}).get(f"{kind}s", [])
        yield from compare(project, {"": project.uv.get(f"{kind}-dependencies", ())}, locked)
    local = list(list_local_projects(lock, project))
    for path in project.members():
        if (member := Project(path)).table and all(p["name"] != member.name for _, p in local):
            yield f"it lacks the project {member.name}"
    for each, package in local:
        metadata = package.get("metadata", {})
        locked = metadata.get("requires-dist", [])
        if each.table and not {"dependencies", "optional-dependencies"} & {*each.dynamic_fields}:
            main = each.table.get("dependencies", ())
            for extra, listed in {"": (), **each.extras}.items():
                yield from compare(each, {extra: listed, "": main}, locked, extra)
        elif "dependencies" in each.dynamic:
            texts = map(requirements.read_text, each.files_of(each.dynamic["dependencies"]))
            lines = [line for text in texts for _, line in requirements.number_lines(text)]
            yield from compare(each, {"": lines}, locked)
        for group in each.groups if each.path.resolve() in project.members() else ():
            locked = metadata.get("requires-dev", {}).get(group, [])
            yield from compare(each, {group: each.group(group)}, locked)
    yield from _list_from_replaced_default(lock, project)


def _list_from_replaced_default(lock: Table, project: Project) -> Iterator[str]:
    declared = list(read_uv_indexes(project.uv))
    if any(each.role == "default" for each in declared) and not any(
        is_pypi(each.url) for each in declared
    ):
        for package in lock.get("package", ()):
            if is_pypi(package["source"].get("registry", "")):
                yield f"it has {package['name']} from PyPI, which is no longer the default index"


def _needs(
    wanted: Requirement, origin: str, images: dict[str, dict[str, str]], extra: str
) -> Iterator[_Need]:
    extras = frozenset(map(canonicalize_name, wanted.extras))
    has_versions = origin == "" or origin.startswith("index")
    versions = wanted.specifier if has_versions else SpecifierSet()
    for python, markers in images.items():
        if not wanted.marker or wanted.marker.evaluate(markers | {"extra": extra}):
            yield _Need(canonicalize_name(wanted.name), extras, versions, origin, python)


def _parse_requirement(entry: Table) -> Requirement:
    text = f"{entry['name']}[{','.join(entry.get('extras', ()))}]{entry.get('specifier', '')}"
    return parse(f"{text}; {entry['marker']}" if "marker" in entry else text)


def _normalize_index(url: str) -> str:
    parts = urlsplit(url)
    return f"index {parts.hostname}{parts.path.rstrip('/')}" if is_remote(url) else "index"


def _normalize_file(url: str) -> str:
    return "file " + unquote(urlsplit(url).path.rpartition("/")[2])


def _find_locked_origin(entry: Table) -> str:
    if "index" in entry:
        return _normalize_index(entry["index"])
    if "git" in entry:
        query = dict(parse_qsl(urlsplit(entry["git"]).query))
        return "git " + (query.get("rev") or query.get("tag") or query.get("branch", ""))
    if "url" in entry:
        return _normalize_file(entry["url"])
    return "path" if entry.keys() & {"path", *_FOLDER_KEYS} else ""


def _find_stated_origin(project: Project, text: str, chosen: str) -> str:
    name = canonicalize_name(parse(text).name)
    source, _ = project.source_of(name, [chosen])
    if "index" in source:
        return _normalize_index(find_uv_index(project, source["index"])[0].url)
    if "path" in source or source.get("workspace"):
        return "path"
    if not (url := parse(project.add_source(text, [chosen])).url):
        return ""
    if url.startswith("git+"):
        return "git " + unquote(urlsplit(url).path.partition("@")[2])
    return _normalize_file(url) if is_remote(url) else "path"
