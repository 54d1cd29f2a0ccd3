"""The org.opencontainers.image labels, which a registry's page shows."""

import os
from contextlib import suppress
from typing import Any

from imgbuild import manifest
from imgbuild.errors import BadInput
from imgbuild.model import Cell, now
from imgbuild.spec.project.pyproject import Project
from imgbuild.support.text import listing, without_credentials


def make_oci_labels(cell: Cell, software: str, version: str, base: manifest.Base) -> dict[str, str]:
    """Return the labels that describe an image. `software` is its framework, with its `version`."""
    env, project = os.environ, _read_project_metadata(cell)
    hosts = f"{listing(cell.targets.archs)}, or the CPU" if cell.targets.archs else "the CPU"
    default_description = (
        None if cell.targets.makes_no_claim else f"{software or cell.id} for {hosts}"
    )
    on_github = (
        "GITHUB_REPOSITORY" in env and f"{env.get('GITHUB_SERVER_URL')}/{env['GITHUB_REPOSITORY']}"
    )
    urls = {key.lower(): url for key, url in (project | project.get("urls", {})).items()}
    stated = next((urls[key] for key in ("source", "source code", "repository") if key in urls), "")
    values = {
        "title": project.get("name") or cell.repository.rpartition("/")[2],
        "description": project.get("description") or default_description,
        "version": cell.release or version,
        "created": now(),
        "base.name": base.name,
        "base.digest": base.digest or base.id,
        "source": on_github or env.get("CI_PROJECT_URL") or without_credentials(str(stated)),
        "revision": cell.commit or env.get("GITHUB_SHA") or env.get("CI_COMMIT_SHA"),
    }
    return {f"org.opencontainers.image.{key}": str(text) for key, text in values.items() if text}


def _read_project_metadata(cell: Cell) -> dict[str, Any]:
    """Return what the pyproject.toml in the context, or else beside the matrix, says of itself."""
    home = cell.requirements.project.folder
    for folder in (home / (cell.config.context or ""), home):
        with suppress(BadInput):
            project = Project(folder / "pyproject.toml")
            return project.poetry | project.table
    return {}
