"""A project's poetry.lock, whose versions, hashes and sources are kept.

Older locks do not say which group or platform a package is for, so each lockfile is walked from the
project's own dependencies, as Poetry walks it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name
from poetry.core.constraints.version import Version, parse_constraint
from poetry.core.exceptions import PoetryCoreError
from poetry.core.factory import Factory
from poetry.core.packages.dependency import Dependency
from poetry.core.packages.project_package import ProjectPackage
from poetry.core.packages.vcs_dependency import VCSDependency
from poetry.core.pyproject.toml import PyProjectTOML
from poetry.core.version.markers import parse_marker

from imgbuild.errors import BadInput
from imgbuild.reference import sonames
from imgbuild.spec.project import project_settings
from imgbuild.spec.project.indexes import PYPI
from imgbuild.spec.project.pyproject import (
    MAX_LOCK_BYTES,
    Project,
    check_names,
    index_by_name,
    read_toml,
)
from imgbuild.spec.project.stated import PYTHONS, Stated, make_marker_environment

Entry = dict[str, Any]  # one [[package]] of the lockfile


class _Need(NamedTuple):
    name: str
    constraint: str
    extras: frozenset[str]


def read(path: Path, stated: Stated, extras: Sequence[str], groups: Sequence[str]) -> None:
    if not path.with_name("pyproject.toml").is_file():
        raise BadInput("poetry.lock has no pyproject.toml beside it", "Keep the two together.")
    project = Project(path.with_name("pyproject.toml"), stated.platform)
    lock, package = read_toml(path, MAX_LOCK_BYTES), _load_package(project)
    check_names(project.path.name, "extra", extras, package.extras)
    check_names(project.path.name, "group", groups, package.dependency_group_names(True))
    project_settings.read(project, stated, [*extras, *groups])
    stated.locked_projects.add(project.path.resolve())
    stated.origin = path.name
    accepted = package.python_constraint
    pythons = [p for p in PYTHONS if accepted.allows(Version.parse(f"{p}.99"))] or PYTHONS
    if pythons != PYTHONS:
        stated.bound("python", f">={pythons[0]},<3.{int(pythons[-1][2:]) + 1}")

    entries: dict[str, list[Entry]] = defaultdict(list)
    for entry in lock.get("package", ()):
        entries[canonicalize_name(entry["name"])].append(entry)
    wanted = _list_wanted(package, extras, groups)
    for dependency in (*package.all_requires, *wanted):
        if difference := _find_difference(dependency, entries[dependency.name]):
            message = f"poetry.lock is behind pyproject.toml: {difference}"
            stated.stale_lock = stated.stale_lock or (message, "Run `poetry lock`.")

    taken: dict[int, tuple[Entry, list[str]]] = {}
    for python in pythons:
        for entry in _walk(
            entries, wanted, make_marker_environment(stated.platform, python), extras
        ):
            taken.setdefault(id(entry), (entry, []))[1].append(python)
    direct = {dependency.name for dependency in wanted}
    for entry, used_by in taken.values():
        tests = [f"python_version == '{python}'" for python in used_by]
        marker = "" if used_by == pythons else f" ; {' or '.join(tests)}"
        name = canonicalize_name(entry["name"])
        _add(entry, marker, lock, path.parent, stated, direct=name in direct)


def _load_package(project: Project) -> ProjectPackage:
    package = ProjectPackage(project.name or "project", "0")
    try:
        file = PyProjectTOML(project.path)
        file.data.setdefault("tool", {}).setdefault("poetry", {})
        Factory.configure_package(package, file, project.path.parent)
    except (PoetryCoreError, ValueError, RuntimeError, OSError) as error:
        message = f"Poetry cannot read {project.path.name}: {error}"
        raise BadInput(message, "Check it with `poetry check`.") from None
    return package


def _list_wanted(
    package: ProjectPackage, extras: Sequence[str], groups: Sequence[str]
) -> list[Dependency]:
    """Return the dependencies for these extras and groups.

    An extra may ask for more of the project's own extras.
    """
    chosen = list(extras)
    wanted = [each for each in package.requires if not each.is_optional()]
    for group in groups:
        wanted += package.dependency_group(group).dependencies
    for extra in chosen:
        wanted += package.extras.get(canonicalize_name(extra), ())
        own = (name for each in wanted if each.name == package.name for name in each.extras)
        chosen += sorted(set(own) - set(chosen))
    return [each for each in wanted if each.name != package.name]


def _find_difference(dependency: Dependency, entries: list[Entry]) -> str | None:
    """Say how the lockfile differs from a dependency.

    Poetry's own content hash is worked out differently by each release, so it is not used.
    """
    if not entries:
        return f"it lacks {dependency.name}"
    fitting = [each for each in entries if _fits(each, str(dependency.constraint))]
    if not fitting:
        return f"it has no {dependency.name} {dependency.pretty_constraint}"
    references = {each.get("source", {}).get("reference", PYPI).lower() for each in fitting}
    reference = dependency.source_name
    if isinstance(dependency, VCSDependency):
        reference = dependency.reference
    if reference and reference.lower() not in references:
        return f"it does not have {dependency.name} from {reference}"
    return None


def _fits(entry: Entry, constraint: str) -> bool:
    return parse_constraint(constraint).allows(Version.parse(entry["version"]))


def _applies(marker: str, env: Mapping[str, str], extras: Sequence[str] = ()) -> bool:
    return parse_marker(marker).validate({**env, "extra": {"", *extras}})


def _walk(
    entries: dict[str, list[Entry]],
    wanted: list[Dependency],
    env: Mapping[str, str],
    extras: Sequence[str],
) -> Iterator[Entry]:
    """Yield the entries that an install for this Python takes."""
    needs = [
        _Need(each.name, str(each.constraint), frozenset(each.extras))
        for each in wanted
        if _applies(str(each.marker), env, extras)
    ]
    # A lockfile may have several versions of a package. Each pass applies all limits seen so far.
    limits: dict[str, set[str]] = defaultdict(set)
    while True:
        queue, chosen, count = list(needs), {}, sum(map(len, limits.values()))
        for need in queue:
            limits[need.name].add(need.constraint)
            if entry := _choose(entries[need.name], limits[need.name], env, extras):
                chosen[need.name] = entry
                queue += (each for each in _needs(entry, need.extras, env) if each not in queue)
        if count == sum(map(len, limits.values())):
            yield from chosen.values()
            return


def _choose(
    entries: list[Entry], constraints: set[str], env: Mapping[str, str], extras: Sequence[str]
) -> Entry | None:
    def rank(entry: Entry) -> tuple[object, ...]:
        markers = entry.get("markers", "")
        markers = markers.values() if isinstance(markers, dict) else [markers]
        pythons = parse_constraint(entry.get("python-versions", "*"))
        return (
            any(_applies(marker, env, extras) for marker in markers),
            pythons.allows(Version.parse(env["python_full_version"])),
            all(_fits(entry, constraint) for constraint in constraints),
            Version.parse(entry["version"]),
        )

    return max(entries, key=rank, default=None)


def _needs(entry: Entry, extras: frozenset[str], env: Mapping[str, str]) -> Iterator[_Need]:
    listed = index_by_name(entry.get("extras", {}))
    asked = [text.split(" ")[0].split("[")[0] for extra in extras for text in listed.get(extra, ())]
    if own := {
        canonicalize_name(name)
        for extra in extras
        for text in listed.get(extra, ())
        if canonicalize_name(text.split("[")[0]) == canonicalize_name(entry["name"])
        for name in text.partition("[")[2].partition("]")[0].split(",")
    }:
        yield _Need(canonicalize_name(entry["name"]), "*", frozenset(own))
    for name, value in index_by_name(entry.get("dependencies", {})).items():
        for each in value if isinstance(value, list) else [value]:
            each = each if isinstance(each, dict) else {"version": each}
            is_asked = not each.get("optional") or name in {canonicalize_name(n) for n in asked}
            if is_asked and _applies(each.get("markers", ""), env, list(extras)):
                more = frozenset(map(canonicalize_name, each.get("extras", ())))
                yield _Need(name, each.get("version", "*"), more)


def _add(
    entry: Entry, marker: str, lock: dict[str, Any], beside: Path, stated: Stated, *, direct: bool
) -> None:
    name, source = canonicalize_name(entry["name"]), entry.get("source", {})
    files = entry.get("files") or index_by_name(lock.get("metadata", {}).get("files", {})).get(
        name, ()
    )
    digests = (file["hash"].partition(":") for file in files)
    hashes = tuple(sorted(digest for kind, _, digest in digests if kind == "sha256"))
    if source.get("type", "legacy") == "legacy":
        pin = f"{name}=={entry['version']}{marker}"
        only_pins = sonames.is_toolkit_wheel(name) and not direct
        stated.add(pin, beside, constrains=only_pins, direct=direct, hashes=hashes)
        stated.bind_locked(pin, source.get("url", PYPI), beside)
        return
    place, fragment = source["url"], []
    if source["type"] == "git":
        place = f"git+{_convert_to_url(place)}@{source['resolved_reference']}"
    elif source["type"] != "url":
        place = str(beside / place)
    if "subdirectory" in source:
        fragment.append(f"subdirectory={source['subdirectory']}")
    fragment += (f"sha256={digest}" for digest in hashes[:1])
    place += f"#{'&'.join(fragment)}" if fragment else ""
    stated.add(f"{name} @ {place}{marker}", beside, direct=direct)


def _convert_to_url(repository: str) -> str:
    """Return a git repository as a URL. git@host:path is git's short form of an ssh address."""
    return repository if "://" in repository else "ssh://" + repository.replace(":", "/", 1)
