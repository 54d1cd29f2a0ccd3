"""A plan to a Dockerfile: the whole image, or a part that imgbuild gives to a builder."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import jinja2

from imgbuild import frameworks
from imgbuild.lock.lockfile import SourcePin
from imgbuild.model import NO_RELEASE, RELEASE, Cell, ImageConfig, Index, Indexes
from imgbuild.model.placeholders import needs_stored_value
from imgbuild.model.runtime import ASSEMBLED
from imgbuild.reference.tables import arch_lists
from imgbuild.render.plan import INPUTS, ImagePlan, Step, list_last_names, locate_source
from imgbuild.spec.dockerfile import read_text

LAYER = ("bash", "/opt/imgbuild/tools/layer.sh")
_SETTINGS = "type=secret,id=imgbuild,target=/dev/imgbuild-settings"
LAUNCHER = ASSEMBLED.entrypoint_prefix
RELEASE_ARGUMENT = "IMGBUILD_RELEASE"
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
DEFAULT_COMMAND = {"python": "python", "node": "node", "c": "bash"}


def word(text: str) -> str:
    """Quote text as one Dockerfile word, in which nothing is expanded."""
    if re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII):
        return text
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"word": word, "json": json.dumps, "value": _with_release}
    text = Path(__file__).with_name("Dockerfile.j2").read_text(encoding="utf-8")
    return environment.from_string(text)


def _collect_env(cell: Cell) -> dict[str, str]:
    for_gpus = {
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility,video",
        **arch_lists(cell.targets.archs),
    }
    return {
        **({} if cell.targets.cpu else for_gpus),
        "LANG": "C.UTF-8",
        "TINI_VERBOSITY": "0",  # it warns when it is not process 1, as under --init or Apptainer
        **frameworks.ALL[cell.requirements.framework].env,
        **{name: value for name, value in cell.config.env if name not in _SEARCH_PATHS},
    }


def _with_release(text: str) -> str:
    """Quote text as `word` does, with the release as a build argument, so that no release changes
    the file.
    """
    if RELEASE not in text:
        return word(text)
    pieces = (word(f" {piece}")[2:-1] for piece in text.split(RELEASE))
    return '"' + f"${{{RELEASE_ARGUMENT}}}".join(pieces) + '"'


def split_by_use_of_release(cell: Cell) -> tuple[dict[str, str], dict[str, str]]:
    """Return the variables to set before the project's steps, and those that can wait until after
    them.
    """
    env, lines = _collect_env(cell), "\n".join(cell.config.run)
    if cell.config.dockerfile:
        lines += "\n" + read_text(cell.requirements.project.folder / cell.config.dockerfile)
    late = {n: v for n, v in env.items() if RELEASE in v and not re.search(rf"\b{n}\b", lines)}
    return {name: value for name, value in env.items() if name not in late}, late


def _find_path_prefix(config: ImageConfig, name: str) -> str:
    """Return the user's part of a search path.

    It goes before the image's own, which it cannot replace.
    """
    folders = dict(config.env).get(name, "").split(":")
    return "".join(f"{word(f)}:" for f in folders if f not in ("", f"${name}", f"${{{name}}}"))


def _make_index_arguments(uv_settings: str, indexes: Indexes) -> dict[str, str]:
    """Return the indexes for a build without imgbuild. An address that is a secret is left out."""

    def is_public(index: Index) -> bool:
        return index.url.startswith("http") and not index.has_secret_address

    order = [*indexes.searched, *filter(None, [indexes.default])]
    pages = [index.public for index in order if index.flat and is_public(index)]
    pages += (
        replace(index, url=index.public).page(name)
        for name, index in indexes.bound
        if is_public(index) and index not in order
    )
    arguments = {
        "UV_INDEX": " ".join(i.public for i in order if is_public(i) and not i.flat),
        "UV_FIND_LINKS": ",".join(dict.fromkeys(pages)),
        "UV_INDEX_STRATEGY": json.loads(uv_settings).get("index-strategy"),
    }
    return {name: value for name, value in arguments.items() if value}


def _plan_install(pin: SourcePin) -> Step:
    inputs = (locate_source(pin),) if pin.is_wheel else ()
    command = ("wheels", *(list_last_names(inputs) or [f"source-{pin.name}"]))
    return Step(name=pin.name, about=f"{pin.name}.", command=command, inputs=inputs, installs=True)


def render_dockerfile(
    cell: Cell,
    plan: ImagePlan,
    part: Literal["whole", "top", "side"],
    *,
    buildkit: bool,  # whether to mount what a step needs, in place of copying it
    side: Sequence[Step] = (),  # with none, the side part is the layer from `cuda_from`
) -> str:
    def inside(place: str) -> str:
        return f"{INPUTS}/{list_last_names([place])[0]}"

    def mounts(step: Step) -> list[str]:
        found = [f"type=secret,id=user-{n},target=/dev/imgbuild-secret-{n}" for n in step.secrets]
        if buildkit:
            tools = "from=tools,source=/out/opt/imgbuild" if part == "whole" else "source=vendor"
            found.append(f"{tools}/tools,target=/opt/imgbuild/tools")
            # Before a step with a secret, Docker 26's BuildKit hashes the whole image.
            found += [_SETTINGS] if step.installs or step.command[0] in ("apt", "run") else []
            found += (f"source={place},target={inside(place)}" for place in step.inputs)
        return found

    language = frameworks.ALL[cell.requirements.framework].language
    fallback = [] if cell.config.entrypoint else [DEFAULT_COMMAND[language]]
    arguments = _make_index_arguments(cell.requirements.project.uv_settings, plan.indexes)
    early, late = split_by_use_of_release(cell)
    # The seal sets the labels that need a date, a commit or the like.
    labels = tuple(label for label in cell.config.labels if not needs_stored_value(label[1]))
    if cell.config.dockerfile:  # seal/settings.py sets these, after the project's own steps
        late, labels = {}, tuple(label for label in labels if RELEASE not in label[1])
    return _load_template().render(
        cell=cell,
        config=cell.config,
        plan=plan,
        part=part,
        steps=plan.installs if part == "whole" else side,
        borrows=plan.borrowed and part != "top" and not side,
        buildkit=buildkit,
        inside=inside,
        mounts=mounts,
        command=lambda step: [*LAYER, *step.command],
        installing=_plan_install,
        settings=_SETTINGS,
        index_arguments=arguments.items(),
        entrypoint=[*LAUNCHER, *cell.config.entrypoint],
        is_node=language == "node",
        env={name: value for name, value in early.items() if RELEASE not in value}.items(),
        for_runs={name: value for name, value in early.items() if RELEASE in value}.items(),
        late=late.items(),
        labels=labels,
        names_release=late or any(RELEASE in value for _, value in labels),
        release_argument=f"{RELEASE_ARGUMENT}={NO_RELEASE}",
        in_front={name: _find_path_prefix(cell.config, name) for name in _SEARCH_PATHS},
        default_command=cell.config.command or fallback,
    )
