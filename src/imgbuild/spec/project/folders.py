"""The settings of the packages that are folders on this machine.

A folder's own pyproject.toml may take a dependency from a private index, from git or from another
folder. Its built metadata gives only the name, which would then be looked for on the public index.
"""

from collections.abc import Collection
from pathlib import Path

from imgbuild.model import Source
from imgbuild.spec.project import project_settings
from imgbuild.spec.project.pyproject import Project
from imgbuild.spec.project.stated import Stated, name_of


def read(stated: Stated, own: Collection[Source]) -> None:
    """Read the settings of local packages.

    `own` are the folders under `packages`, whose other settings hold for the row too.
    """
    queue = list(stated.sources)
    for source in queue:
        folder = Path(source.address)
        if source.kind != "path" or not folder.is_dir():
            continue
        if not (folder / "pyproject.toml").is_file():
            if source in own:
                project_settings.read_indexes(folder, stated)
            continue
        project = Project(folder / "pyproject.toml", stated.platform)
        if project.path.resolve() in stated.locked_projects:
            continue
        if source in own and project.path.resolve() not in stated.projects:
            project_settings.read(project, stated, source.extras)
        elif project.path.resolve() not in stated.projects:
            stated.origin = f"{source.place}/pyproject.toml"
            project_settings.bind_packages(project, stated, source.extras)
        for found in _list_local_sources(project, source, stated):
            if all(found.name != each.name for each in queue):
                queue.append(found)
                stated.indirect_sources.append(found)


def _list_local_sources(project: Project, source: Source, stated: Stated) -> list[Source]:
    lines = [project.add_source(name, source.extras) for name in _list_dependencies(project)]
    lines += (
        f"{name} @ {project.path.parent / entry['path']}"
        for name, entry in project.poetry_dependencies()
        if "path" in entry and (project.path.parent / entry["path"]).exists()
    )
    found = Stated(stated.folder, stated.framework, stated.platform)
    for line in lines:
        if " @ " in line:
            found.add(line, project.path.parent)
    return found.sources


def _list_dependencies(project: Project) -> list[str]:
    """Return the names with a source, less those that only a dependency group has."""
    in_groups = {name_of(text) for text in project.group(*project.groups)}
    listed = [project.table.get("dependencies", ()), *project.extras.values()]
    published = {name_of(text) for each in listed if isinstance(each, list) for text in each}
    return [name for name in project.names_with_sources() if name not in in_groups - published]
