"""The settings of an image that a project's own Dockerfile has finished."""

from dataclasses import replace
from typing import Any

from imgbuild import frameworks
from imgbuild.model import NO_RELEASE, RELEASE, Cell
from imgbuild.oci.description import Description
from imgbuild.render.dockerfile import DEFAULT_COMMAND, LAUNCHER, by_use_of_release


def finished(cell: Cell, image: Description) -> Description:
    """Put the launcher in front, and apply the settings that the row had to leave until now."""
    if not cell.config.dockerfile:
        return image
    config: dict[str, Any] = dict(image.config)
    release = cell.release or NO_RELEASE
    own = tuple(config.get("Entrypoint") or ())
    if not cell.is_as_written and own[: len(LAUNCHER)] != LAUNCHER:
        config["Entrypoint"] = [*LAUNCHER, *own]
    if cell.config.user and (config.get("User") or "0").partition(":")[0] in ("root", "0"):
        config["User"] = cell.config.user
    if not cell.is_as_written:
        late = {n: text.replace(RELEASE, release) for n, text in by_use_of_release(cell)[1].items()}
        config["Env"] = [f"{name}={text}" for name, text in (image.env | late).items()]
    stated = (label for label in cell.config.labels if cell.is_as_written or RELEASE in label[1])
    labels = {name: text.replace(RELEASE, release) for name, text in stated}
    config["Labels"] = image.labels | labels
    return replace(image, config=config)


def as_shipped(cell: Cell, image: Description) -> Cell:
    """Return the cell, with the way that its sealed image starts in place of the row's."""
    if not cell.config.dockerfile:
        return cell
    config, framework = image.config, frameworks.ALL.get(cell.requirements.framework)
    entrypoint = tuple(config.get("Entrypoint") or ())[len(LAUNCHER) if framework else 0 :]
    command = tuple(config.get("Cmd") or ())
    is_default = framework and command == (DEFAULT_COMMAND[framework.language],)
    kind, *check = (config.get("Healthcheck") or {}).get("Test") or ["NONE"]
    shell = (config.get("Shell") or ["/bin/sh", "-c"]) if kind == "CMD-SHELL" else []
    shipped = replace(
        cell.config,
        entrypoint=entrypoint,
        command=() if is_default else command,
        healthcheck=(*shell, *check),
        workdir=config.get("WorkingDir") or None,
    )
    return replace(cell, config=shipped)
