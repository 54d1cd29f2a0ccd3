"""The settings of an image that a project's own Dockerfile has finished."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from imgbuild import frameworks
from imgbuild.manifest import Manifest
from imgbuild.model import NO_RELEASE, RELEASE, Cell
from imgbuild.oci.description import Description
from imgbuild.render.dockerfile import DEFAULT_COMMAND


def apply_row_settings(
    cell: Cell,
    image: Description,
    labels: Mapping[str, str],
    env: Mapping[str, str] | None = None,
    entrypoint_prefix: Sequence[str] = (),
) -> Description:
    """Apply the row's user, and these labels, variables and start of the entrypoint."""
    config: dict[str, Any] = dict(image.config)

    release = cell.release or NO_RELEASE
    entrypoint = list(config.get("Entrypoint") or ())
    if entrypoint[: len(entrypoint_prefix)] != list(entrypoint_prefix):
        config["Entrypoint"] = [*entrypoint_prefix, *entrypoint]
    if cell.config.user and (config.get("User") or "0").partition(":")[0] in ("root", "0"):
        config["User"] = cell.config.user
    if env is not None:
        variables = image.env | {name: text.replace(RELEASE, release) for name, text in env.items()}
        config["Env"] = [f"{name}={text}" for name, text in variables.items()]
    config["Labels"] = image.labels | {name: cell.fill(text) for name, text in labels.items()}
    return replace(image, config=config)


def read_start_settings(cell: Cell, image: Description, sealed: Manifest) -> Cell:
    """Return the cell with the entrypoint, command and healthcheck that its sealed image has."""
    config, prefix = image.config, sealed.runtime.entrypoint_prefix
    command = tuple(config.get("Cmd") or ())
    is_default = prefix and command == (DEFAULT_COMMAND[frameworks.ALL[sealed.framework].language],)
    healthcheck = config.get("Healthcheck") or {}
    kind, *check = healthcheck.get("Test") or ["NONE"]
    entrypoint = tuple(config.get("Entrypoint") or ())[len(prefix) :]
    shell = (config.get("Shell") or ["/bin/sh", "-c"]) if kind == "CMD-SHELL" else []
    shipped = replace(
        cell.config,
        entrypoint=entrypoint,
        command=() if is_default and not (entrypoint or cell.config.command) else command,
        healthcheck=(*shell, *check),
        start_period=(healthcheck.get("StartPeriod") or 0) // 10**9,
        volumes=tuple(config.get("Volumes") or ()),
        workdir=config.get("WorkingDir") or None,
    )
    return replace(cell, config=shipped)
