"""One item of `images` to its cells."""

import itertools
import math
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from imgbuild import frameworks
from imgbuild.errors import BadInput
from imgbuild.model import (
    Cell,
    Copy,
    ImageConfig,
    Index,
    Packages,
    ProjectSettings,
    Requirements,
    RowKind,
    Targets,
)
from imgbuild.reference.cards import parse_arch
from imgbuild.spec import row_kinds, schema
from imgbuild.spec.cpu import adapt_for_cpu
from imgbuild.spec.document import Document, Location
from imgbuild.spec.fleet import list_targets
from imgbuild.spec.project import dependencies, folders, indexes, project_settings
from imgbuild.spec.project.environment import parse_conda_spec
from imgbuild.spec.project.stated import Stated, parse, parse_npm_requirement
from imgbuild.support import secrets
from imgbuild.verdict.glibc import stack_is_allowed

MAX_ID = 128 - len("-YYYYMMDD-123456789abc-withdrawn")  # the longest tag that publishing makes
_EXAMPLES = {"framework": "torch", "version": "2.6.0", "name": "asr", "archs": "[sm_75, RTX 3090]"}


def _sort_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _freeze(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple(sorted(value.items()))
    return tuple(value) if isinstance(value, list) else value


class Row:
    """One item of `images`, with the defaults filled in."""

    def __init__(self, document: Document, file: schema.MatrixFile, index: int) -> None:
        self.document, self.repository = document, file.repository
        self.location: Location = ("images", index)
        self.own = own = file.images[index]
        self.keys = file.defaults.model_copy(
            update={k: getattr(own, k) for k in own.model_fields_set}
        )
        self.kind = row_kinds.decide_kind(self.keys)
        is_locked = self.kind is RowKind.LOCKED
        needed = ("framework", "version", "archs") if is_locked else ("name", "archs")
        for key in (key for key in needed if not getattr(self.keys, key)):
            fix = f"Add it here or under `defaults`, such as `{key}: {_EXAMPLES[key]}`."
            raise document.error(self.location, f"this image has no '{key}'", fix)
        self.check_keys()
        self.axes = (self.keys.version or [""], self.keys.cuda, self.keys.cudnn, self.keys.python)
        self.count = math.prod(map(len, self.axes))

    def fail(self, key: str, message: str, fix: str, *item: int | str) -> BadInput:
        stated = ("copies" if key == "copy" else key) in self.own.model_fields_set
        location = (*(self.location if stated else ("defaults",)), key, *item)
        return self.document.error(location, f"{key}: {message}", fix)

    def check_keys(self) -> None:
        """Refuse the keys that belong to another kind of row."""
        for key, problem, fix in row_kinds.list_misplaced_keys(self.kind, self.keys, self.own):
            raise self.fail(key, problem, fix)
        if self.kind is RowKind.LOCKED and any(targets.makes_no_claim for targets in self.fleet()):
            raise self.fail(
                "archs", "a locked row cannot have `none`", row_kinds.NOT_FOR_LOCKED_ROWS
            )

    def cells(self) -> Iterator[tuple[Cell, ...]]:
        """Yield the cells of each id, one for each platform."""
        keys, fleet = self.keys, self.fleet()
        shared = {targets: self.shared(targets) for targets in fleet}
        name, platforms = keys.name or str(keys.framework), tuple(t.platform for t in fleet)
        longest = MAX_ID - (len("-arm64") if fleet[1:] else 0)
        for version, *chosen in itertools.product(*self.axes):
            cuda, cudnn, python = (None if value == "auto" else value for value in chosen)
            if all(targets.cpu for targets in fleet):
                cuda = cudnn = None
            parts = {"": version.replace("*", "x"), "cuda": cuda, "cudnn": cudnn, "py": python}
            id_ = "-".join([name, *(k + v for k, v in parts.items() if v)])
            if len(id_) > longest:
                problem = f"the id {id_[:30]}... is longer than {longest} characters"
                raise self.document.error(self.location, problem, "Shorten the `name`.")
            cells = []
            for targets, (wanted, config) in shared.items():
                wanted = replace(wanted, version=version, python=python)
                if not targets.cpu:
                    bound = next((each.specifier for each in wanted.bounds_on("cuda")), None)
                    wanted = replace(wanted, cuda=cuda or bound, cudnn=cudnn)
                if self.kind is RowKind.LOCKED:
                    self.check_framework(wanted)
                cell = Cell(id=id_, targets=targets, requirements=wanted, config=config, name=name)
                repository, *mirrors = keys.repository or self.repository
                own = {"repository": repository, "mirrors": tuple(mirrors)}
                own |= {"tags": tuple(keys.tags), "nightly_tags": tuple(keys.nightly_tags)}
                cells.append(replace(cell, kind=self.kind, platforms=platforms, **own))
            yield tuple(cells)

    def shared(self, targets: Targets) -> tuple[Requirements, ImageConfig]:
        """Return what the row's cells for one platform have in common."""
        keys = self.keys
        if self.kind is not RowKind.LOCKED:
            project = ProjectSettings(folder=self.document.path.absolute().parent)
            packages = Packages(optional=_sort_names(keys.optional))
            wanted = Requirements(framework="", version="", packages=packages, project=project)
            return wanted, self.config({}, targets)
        stated = self.stated(targets)
        wanted = Requirements(
            framework=str(keys.framework),
            version="",
            index=self.index(keys.index) if keys.index else None,
            wheel=self.wheel(keys.wheel) if keys.wheel else None,
            packages=replace(
                stated.packages(),
                optional=_sort_names(keys.optional),
                without=_sort_names(keys.without),
                from_source=_sort_names([*keys.from_source, *stated.from_source]),
                build_env=tuple(sorted(keys.build_env.items())),
            ),
            project=stated.settings(keys.requirements),
            base=keys.base,
            apt=tuple(sorted(keys.apt)),
            cuda_from=keys.cuda_from,
            has_run_lines=bool(keys.run or keys.dockerfile),
            keeps_nvcc=bool(keys.devel and keys.dockerfile and not targets.cpu),
            has_no_compiler=keys.compiler is False,
            allows_executable_stack=stack_is_allowed(keys.env),
        )
        if targets.cpu:
            wanted = adapt_for_cpu(
                wanted, {re.split(r"[^\w.-]", text)[0] for text in keys.packages}
            )
        return wanted, self.config(stated.env, targets)

    def fleet(self) -> list[Targets]:
        keys = self.keys
        with self.blaming("archs"):
            return list_targets(keys.archs, keys.platforms, keys.driver, allow_jit=keys.allow_jit)

    def config(self, env_of_files: dict[str, str], targets: Targets) -> ImageConfig:
        values = dict(self.keys)
        values["copy"] = [self.copy(*pair) for pair in self.keys.copies.items()]
        values["env"] = env_of_files | self.keys.env
        values["dockerfile"] = self.dockerfile()
        values["context"] = self.context()
        if not values["dockerfile"]:  # `defaults` may hold them for other rows
            values |= {"cache_from": (), "cache_to": ()}
        start = self.keys.start_test or schema.StartTest()
        values |= {"start_args": start.args, "start_env": start.env, "start_period": 0}
        values["start_test"] = self.keys.start_test is not None
        if self.keys.ready and not values["start_test"]:
            raise self.fail("ready", "`start_test` is false, so nothing starts", "Remove one.")
        values["tested_on"] = [arch for arch in self.tested_on() if arch in targets.archs]
        values["secrets"] = _sort_names(self.keys.secrets)
        for secret in (each for each in self.keys.secrets if "=" in each):
            if self.keys.run or not self.keys.dockerfile:
                fix = "Name a variable of the host. Only a Dockerfile's mounts have ids."
                raise self.fail("secrets", f"a `run` line cannot read '{secret}'", fix)
        return ImageConfig(
            **{each.name: _freeze(values[each.name]) for each in fields(ImageConfig)}
        )

    def tested_on(self) -> list[str]:
        with self.blaming("tested_on"):
            archs = {parse_arch(card): card for card in self.keys.tested_on}
        for arch in archs.keys() - {arch for targets in self.fleet() for arch in targets.archs}:
            if "tested_on" in self.own.model_fields_set:  # a default holds where it applies
                raise self.fail("tested_on", f"{archs[arch]} is not among `archs`", "Add it there.")
        return sorted(archs)

    def dockerfile(self) -> str | None:
        keys, folder = self.keys, self.document.path.absolute().parent
        if not keys.dockerfile or keys.image:
            for key in (key for key in row_kinds.OF_A_BUILD if getattr(self.own, key)):
                raise self.fail(key, "the row has no `dockerfile`", "Name one, or remove this key.")
            return None
        if "IMGBUILD_IMAGE" in keys.build_args:
            raise self.fail("build_args", "imgbuild sets IMGBUILD_IMAGE", "Remove it.")
        path = self.path("dockerfile", keys.dockerfile)
        name = os.path.relpath(path, folder)
        if (name.startswith("../") and self.kind is RowKind.LOCKED) or not path.is_file():
            fix = "Name a file in the matrix's folder, which is the build's context, or below it."
            raise self.fail("dockerfile", f"'{keys.dockerfile}' cannot be built from here", fix)
        return name

    def context(self) -> str | None:
        if not (text := self.keys.context):
            return None
        if not (path := self.path("context", text)).is_dir():
            raise self.fail("context", f"'{text}' is no folder", "Name the folder to build in.")
        return os.path.relpath(path, self.document.path.absolute().parent)

    def check_framework(self, wanted: Requirements) -> None:
        framework = frameworks.ALL[wanted.framework]
        if wanted.floats and framework.runtime_differs:
            raise self.fail(
                "version", f"{framework.name} needs an exact one", "Write one like 4.22.0."
            )
        for key in ("cuda", "cudnn") if not framework.wheel_names else ():
            if getattr(wanted, key):
                fix = "Remove it: `version` is the CUDA release, and `packages` can pin cuDNN."
                raise self.fail(key, f"it selects nothing on `framework: {framework.name}`", fix)
        own = dict(framework.variants("99" if wanted.floats else wanted.version)[0])
        for name in own.keys() & wanted.packages.without:
            raise self.fail("without", f"{name} is the row's framework", "Use `framework: cuda`.")

    def path(self, key: str, text: str) -> Path:
        path = self.document.path.absolute().parent / text.replace("\\", "/")
        if not (path.is_file() or path.is_dir()):
            fix = "A relative path starts at the matrix file's folder."
            raise self.fail(key, f"there is no file or folder '{text}'", fix, text)
        return path

    def copy(self, source: str, destination: str) -> Copy:
        path = self.path("copy", source)
        target = posixpath.normpath(posixpath.join(self.keys.workdir or "/", destination))
        if path.is_file() and (destination.endswith("/") or destination == "."):
            target = posixpath.join(target, path.name)
        return Copy(source=path, destination=target)

    def index(self, text: str) -> Index:
        with self.blaming("index"):
            return indexes.make_remote_index(secrets.expand(text))

    def wheel(self, text: str) -> Path:
        path = self.path("wheel", text)
        try:
            name, version, _, _ = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            fix = "Keep the name that the build gave it."
            raise self.fail("wheel", f"'{path.name}' is not a wheel's name", fix) from None
        framework = frameworks.ALL[str(self.keys.framework)]
        if name not in framework.wheel_names:
            fix = "Give a wheel of the framework; others go under `packages`."
            raise self.fail("wheel", f"'{path.name}' is not a build of {framework.name}", fix)
        for stated in self.keys.version:
            allowed = SpecifierSet("" if stated == "latest" else f"=={stated}")
            if not framework.runtime_differs and not allowed.contains(
                version.public, prereleases=True
            ):
                fix = f"Write `version: {version.public}`."
                raise self.fail("wheel", f"'{path.name}' is not version {stated}", fix)
        return path

    def stated(self, targets: Targets) -> Stated:
        keys, framework = self.keys, frameworks.ALL[str(self.keys.framework)]
        folder = self.document.path.absolute().parent
        stated = Stated(
            folder, framework, targets.platform, bool(keys.index or keys.wheel), targets.cpu
        )
        is_node = framework.language == "node"
        for index, text in enumerate(keys.packages):
            with self.blaming("packages", index):
                if is_node:
                    stated.wanted.append(parse_npm_requirement(text))
                else:
                    stated.add(text, folder)
        for index, text in enumerate(keys.constraints):
            with self.blaming("constraints", index):
                stated.add(str(parse(text)), folder, constrains=True)
        own_sources = list(stated.sources)
        for index, text in enumerate(keys.conda):
            with self.blaming("conda", index):
                stated.conda.append(" ".join(parse_conda_spec(text)).strip())
        if is_node and keys.requirements:
            fix = "List npm packages under `packages`."
            raise self.fail("requirements", "these files are for Python images", fix)
        paths = [self.path("requirements", text) for text in keys.requirements]
        for key in ("extras", "groups"):
            if getattr(keys, key) and not any(map(dependencies.has_extras, paths)):
                fix = "Name a pyproject.toml or a lockfile under `requirements`."
                raise self.fail(key, "none of the dependency files has extras or groups", fix)
        for index, path in enumerate(paths):
            with self.blaming("requirements", index):
                dependencies.read(path, stated, keys.extras, keys.groups)
        with self.blaming("packages"), dependencies.checking_forms("a project's settings file"):
            folders.read(stated, own_sources)
            if keys.packages and not (is_node or paths or stated.projects):
                project_settings.read_indexes(folder, stated)
        return stated

    @contextmanager
    def blaming(self, key: str, *item: int) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            raise self.fail(key, error.message, error.fix, *item) from None
