"""A plan to a Dockerfile: one for any builder, and one that uses what BuildKit has."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import jinja2

from imgbuild import frameworks
from imgbuild.model import Cell, ImageConfig, Index, Indexes
from imgbuild.reference.tables import arch_lists
from imgbuild.render.plan import BASE, ImagePlan, Step

LAYER = "/opt/imgbuild/tools/layer"
CACHE_MOUNT = "--mount=type=cache,id=imgbuild,target=/opt/imgbuild/cache"
LAUNCHER = ("/opt/conda/bin/tini", "--", "/usr/local/bin/imgbuild-exec")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_DEFAULT_COMMAND = {"python": "python", "node": "node", "c": "bash"}


@dataclass(frozen=True, kw_only=True)
class Dialect:
    buildkit: bool
    keys: Mapping[str, str] = field(default_factory=dict)  # to name steps by, in BuildKit's cache
    prefetched: frozenset[str] = frozenset()  # the steps whose wheels are in files/held/<step>/


def word(text: str) -> str:
    """Text as one Dockerfile word, in which nothing is expanded."""
    if re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII):
        return text
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'


def step_keys(
    plan: ImagePlan, digests: Mapping[str, str], salt: str, *, in_stages: bool
) -> dict[str, str]:
    """For each step, a hash of it and of all that it builds on. Cells with one key share the step.

    Unless steps run `in_stages` of their own, each builds on all that came before.
    """

    def key(parent: str, *parts: object) -> str:
        return hashlib.sha256(json.dumps([parent, *parts]).encode()).hexdigest()[:12]

    def under(*places: str) -> list[tuple[str, str]]:
        return sorted(pair for pair in digests.items() if pair[0].startswith(places))

    image = key(salt, under("vendor/tools/"))
    keys = {BASE: image}
    for step in plan.steps:
        parent = keys[step.needs] if in_stages and step.needs else image
        keys[step.name] = key(parent, step.command, under(*step.inputs))
        image = key(image, keys[step.name])
    for step in (plan.launcher, *plan.runs):
        keys[step.name] = key(image, step.name, sorted(digests.items()))
    return keys


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"word": word, "json": json.dumps}
    text = Path(__file__).with_name("Dockerfile.j2").read_text(encoding="utf-8")
    return environment.from_string(text)


def _env(cell: Cell) -> dict[str, str]:
    return {
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility,video",
        **arch_lists(cell.targets.archs),
        "LANG": "C.UTF-8",
        "TINI_VERBOSITY": "0",  # it warns when it is not process 1, as under --init or Apptainer
        **frameworks.ALL[cell.requirements.framework].env,
        **{name: value for name, value in cell.config.env if name not in _SEARCH_PATHS},
    }


def _in_front(config: ImageConfig, name: str) -> str:
    """The user's part of a search path. It goes before the image's own, which it cannot replace."""
    folders = dict(config.env).get(name, "").split(":")
    return "".join(f"{word(f)}:" for f in folders if f not in ("", f"${name}", f"${{{name}}}"))


def _index_arguments(uv_settings: str, indexes: Indexes) -> dict[str, str]:
    """The indexes for a build without imgbuild. An address that is a secret is left out."""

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


def dockerfile(cell: Cell, plan: ImagePlan, dialect: Dialect) -> str:
    def has_own_stage(step: Step) -> bool:
        """The classic builder has no mounts, so only a stage keeps an input out of the image."""
        if dialect.buildkit:
            return step.needs is not None
        return step.name in dialect.prefetched or any(
            each.startswith(("files/", "fetched/")) for each in step.inputs
        )

    def command(step: Step) -> list[str]:
        key = [f"--key={dialect.keys[step.name]}"] if dialect.keys else []
        out = [f"--out=/out/{step.name}"] if has_own_stage(step) and step.ships else []
        return [LAYER, *key, *out, *step.command]

    def stage(name: str) -> str:
        return "-".join(filter(None, [name, dialect.keys.get(name)]))

    language = frameworks.ALL[cell.requirements.framework].language
    fallback = [] if cell.config.entrypoint else [_DEFAULT_COMMAND[language]]
    copied = (each for step in plan.every if not has_own_stage(step) for each in step.inputs)
    return _template().render(
        cell=cell,
        config=cell.config,
        plan=plan,
        buildkit=dialect.buildkit,
        prefetched=dialect.prefetched,
        has_own_stage=has_own_stage,
        command=command,
        stage=stage,
        base=BASE,
        cache_mount=CACHE_MOUNT,
        copied=sorted({f"/{Path(each).name}" for each in copied}),
        index_arguments=_index_arguments(
            cell.requirements.project.uv_settings, plan.indexes
        ).items(),
        entrypoint=[*LAUNCHER, *cell.config.entrypoint],
        is_node=language == "node",
        has_compiler=any(step.command[0] == "compiler" for step in plan.steps),
        has_nvcc=any(step.name == "nvcc" for step in plan.steps),
        env=_env(cell).items(),
        in_front={name: _in_front(cell.config, name) for name in _SEARCH_PATHS},
        default_command=cell.config.command or fallback,
    )
