"""The builds that a project's bake and Compose files declare."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from imgbuild.errors import BadInput
from imgbuild.model import PLATFORMS
from imgbuild.spec.shipping.bake_output import UNSET, Unreadable, print_targets
from imgbuild.spec.shipping.build import Build, explain_why_not_shipped
from imgbuild.spec.values import is_tag, parse_repository_name
from imgbuild.support.credentials import looks_secret

FILE = re.compile(r"docker-bake[\w.-]*\.(hcl|json)|(docker-)?compose[\w.-]*\.ya?ml")
_ARGUMENT, _LABEL = re.compile(r"[A-Za-z_]\w*"), re.compile(r"(?!imgbuild\.)\w[\w./-]*")
_CARRIED = {"context", "dockerfile", "target", "args", "labels", "tags", "platforms", "secret"}
_ONLY_ABOUT_OUTPUT = {"output", "description", "pull", "no-cache", "attest", "call"}


def list_builds(
    file: Path, folder: Path, files: Sequence[Path], left: list[str]
) -> Iterator[Build]:
    """Yield the file's builds. `left` gets a line for each thing that no row can carry."""
    try:
        targets = print_targets(file, folder, files)
    except Unreadable as error:
        left.append(f"{file.name}, which buildx could not read: {error}")
        return
    # A Compose file's paths start at its own folder, and a bake file's where buildx is run.
    homes = [file.parent] if file.suffix in (".yaml", ".yml") else [folder, file.parent]
    for name, target in targets.items():
        subject, stated = f"{name} in {file.name}", target.get("context", ".")
        paths = ((home, home / stated / target.get("dockerfile", "")) for home in homes)
        home, dockerfile = next((pair for pair in paths if pair[1].is_file()), (None, None))
        if explain_why_not_shipped(name):
            left.append(f"{subject}, for its name")
        elif unset := UNSET.search(
            str([target.get(k) for k in ("context", "dockerfile", "target")])
        ):
            left.append(f"{subject}, which needs the host's variable {unset[1]}")
        elif (
            not home or not dockerfile or target.get("dockerfile-inline") or target.get("contexts")
        ):
            left.append(f"{subject}, which needs more than a Dockerfile and a folder here")
        else:
            others = sorted(target.keys() - _CARRIED - _ONLY_ABOUT_OUTPUT)
            left += (f"the setting {key} of {subject}" for key in others if target[key])
            yield Build(
                file=dockerfile.resolve(),
                context=(home / stated).resolve(),
                target=target.get("target"),
                arguments=_read_values(
                    "argument", _ARGUMENT, target.get("args", {}), subject, left
                ),
                labels=_read_values("label", _LABEL, target.get("labels", {}), subject, left),
                images=tuple(_read_images(target.get("tags", ()), subject, left)),
                platforms=tuple(_read_platforms(target.get("platforms", ()), subject, left)),
                secrets=tuple(_read_secrets(target.get("secret", ()), home, folder, subject, left)),
                label=name,
                declared_in=file.stem,
            )


def _read_values(
    kind: str, names: re.Pattern[str], stated: Mapping[str, str], subject: str, left: list[str]
) -> dict[str, str]:
    """Return the arguments or labels that the project's own files state."""
    kept = {}
    for name, printed in stated.items():
        value = (printed or "").replace("$${", "${").replace("%%{", "%{")
        if unset := UNSET.search(value):
            left.append(f"the {kind} {name} of {subject}, which comes from the host's {unset[1]}")
        elif looks_secret(name, value):
            left.append(f"the {kind} {name} of {subject}, which may be a secret")
        elif not names.fullmatch(name) or not value.isprintable():
            left.append(f"the {kind} {name} of {subject}, which a matrix cannot hold")
        else:
            kept[name] = value
    return kept


def _read_images(names: Sequence[str], subject: str, left: list[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        repository, tag = (re.split(r":(?=[^/]*$)", name) + ["latest"])[:2]  # noqa: RUF005
        try:
            if unset := UNSET.search(name):
                left.append(f"a tag of {subject}, which comes from the host's {unset[1]}")
            elif is_tag(tag):
                yield parse_repository_name(repository), tag
            else:
                left.append(f"the tag {name} of {subject}")
        except BadInput:
            left.append(f"the tag {name} of {subject}")


def _read_platforms(stated: Sequence[str], subject: str, left: list[str]) -> Iterator[str]:
    for platform in (each.removesuffix("/v8") for text in stated for each in text.split(",")):
        if platform in PLATFORMS:
            yield platform
        else:
            left.append(f"the platform {platform} of {subject}")


def _read_secrets(
    stated: Sequence[Any], home: Path, folder: Path, subject: str, left: list[str]
) -> Iterator[str]:
    """Yield where each secret comes from, as a row's `secrets` takes it. No value is read."""
    for each in stated:
        keys = each if isinstance(each, dict) else dict(re.findall(r"(\w+)=([^,]*)", each))
        name, file = keys.get("id", ""), keys.get("src") or keys.get("source")
        variable = keys.get("env") or (file if keys.get("type") == "env" else None)
        file = re.sub(r"^(imgbuild-unset-HOME|~)(?=/)", "~", file or "")
        if UNSET.search(f"{name} {variable} {file}") or not re.fullmatch(r"[\w.-]+", name):
            left.append(f"the secret {name} of {subject}, whose source depends on the host")
        elif file and not variable:
            is_relative = not file.startswith("~") and (home / file).is_relative_to(folder)
            yield f"id={name},src={os.path.relpath(home / file, folder) if is_relative else file}"
        elif not _ARGUMENT.fullmatch(variable or name):
            left.append(f"the secret {name} of {subject}, which names no variable or file")
        else:
            yield name if variable in (None, name) else f"id={name},env={variable}"
