"""One item of `images` to its cells."""

import itertools
import json
import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from imgbuild import frameworks
from imgbuild.errors import BadInput
from imgbuild.model import Cell, Copy, Index
from imgbuild.reference.cards import needs_arm, parse_arch
from imgbuild.reference.tables import number
from imgbuild.spec import schema
from imgbuild.spec.document import Document, Location
from imgbuild.spec.project import dependencies, folders, indexes, project_settings
from imgbuild.spec.project.environment import conda_spec
from imgbuild.spec.project.stated import Stated, npm_requirement
from imgbuild.support import secrets

MAX_ID = 128 - len("-YYYYMMDD-123456789abc-withdrawn")  # the longest tag that publishing makes


class Row:
    """One item of `images`, with the defaults filled in."""

    def __init__(self, document: Document, file: schema.MatrixFile, index: int) -> None:
        self.document = document
        self.location: Location = ("images", index)
        self.own = own = file.images[index]
        self.keys = file.defaults.model_copy(
            update={k: getattr(own, k) for k in own.model_fields_set}
        )
        examples = {"framework": "torch", "version": "2.6.0", "archs": "[sm_75, RTX 3090]"}
        for key, example in examples.items():
            if not getattr(self.keys, key):
                fix = f"Add it here or under `defaults`, such as `{key}: {example}`."
                raise document.error(self.location, f"this image has no '{key}'", fix)
        self.axes = (self.keys.version, self.keys.cuda, self.keys.cudnn, self.keys.python)
        self.count = math.prod(map(len, self.axes))

    def fail(self, key: str, message: str, fix: str, *item: int | str) -> BadInput:
        stated = ("copies" if key == "copy" else key) in self.own.model_fields_set
        location = (*(self.location if stated else ("defaults",)), key, *item)
        return self.document.error(location, f"{key}: {message}", fix)

    def cells(self) -> Iterator[Cell]:
        keys = self.keys
        stated = self.packages()
        shared = Cell(
            id="",
            version="",
            framework=str(keys.framework),
            line=self.document.line(self.location),
            archs=tuple(sorted(set(map(parse_arch, keys.archs)), key=number)),
            arm_targets=tuple(filter(needs_arm, keys.archs)),
            optional=tuple(sorted(set(keys.optional))),
            without=tuple(sorted(set(keys.without))),
            compiler=keys.compiler,
            driver=keys.driver,
            allow_jit=keys.allow_jit,
            base=keys.base,
            packages=tuple(sorted(set(stated.wanted))),
            constraints=tuple(sorted(set(stated.constraints))),
            hashes=tuple(sorted(set(stated.hashes))),
            apt=tuple(sorted(keys.apt)),
            copy=tuple(self.copy(*pair) for pair in keys.copies.items()),
            env=tuple(sorted((stated.env | keys.env).items())),
            labels=tuple(sorted(keys.labels.items())),
            user=keys.user,
            workdir=keys.workdir,
            command=tuple(keys.command),
            tests=tuple(keys.tests),
            index=self.index(keys.index) if keys.index else None,
            wheel=self.wheel(keys.wheel) if keys.wheel else None,
            devel=keys.devel,
            folder=stated.folder,
            sources=tuple(dict.fromkeys(stated.sources)),
            from_source=tuple(sorted({*keys.from_source, *stated.from_source})),
            only_wheels=tuple(sorted(set(stated.only_wheels))),
            overrides=tuple(sorted(set(stated.overrides))),
            prereleases=stated.prereleases,
            brought=tuple(sorted(stated.brought - stated.direct)),
            indexes=stated.indexes.finish(),
            indirect_sources=tuple(stated.indirect_sources),
            uv_settings=json.dumps(stated.uv_settings, sort_keys=True, default=str),
            behind=tuple(stated.behind[:1]),
            bounds=tuple(dict.fromkeys(stated.bounds)),
            notes=tuple(dict.fromkeys(stated.notes)),
            files=tuple(keys.requirements),
            conda=tuple(sorted(set(stated.conda))),
            cuda_from=keys.cuda_from,
            build_env=tuple(sorted(keys.build_env.items())),
            secrets=tuple(sorted(set(keys.secrets))),
            run=tuple(keys.run),
            entrypoint=tuple(keys.entrypoint),
            expose=tuple(keys.expose),
            volumes=tuple(keys.volumes),
            healthcheck=tuple(keys.healthcheck),
            skips_start_test=not keys.start_test,
        )
        for version, *chosen in itertools.product(*self.axes):
            cuda, cudnn, python = (None if value == "auto" else value for value in chosen)
            parts = {"": version.replace("*", "x"), "cuda": cuda, "cudnn": cudnn, "py": python}
            id_ = "-".join([keys.name or shared.framework, *(k + v for k, v in parts.items() if v)])
            if len(id_) > MAX_ID:
                problem = f"the id {id_[:30]}... is longer than {MAX_ID} characters"
                raise self.document.error(self.location, problem, "Shorten the `name`.")
            cuda = cuda or next((bound.specifier for bound in shared.demanded("cuda")), None)
            cell = replace(shared, id=id_, version=version, cuda=cuda, cudnn=cudnn, python=python)
            self.check_framework(cell)
            yield cell

    def check_framework(self, cell: Cell) -> None:
        framework = frameworks.ALL[cell.framework]
        if cell.floats and framework.runtime_differs:
            raise self.fail(
                "version", f"{framework.name} needs an exact one", "Write one like 4.22.0."
            )
        for key in ("cuda", "cudnn") if not framework.wheel_names else ():
            if getattr(cell, key):
                fix = "Remove it: `version` is the CUDA release, and `packages` can pin cuDNN."
                raise self.fail(key, f"it selects nothing on `framework: {framework.name}`", fix)
        for name in set(cell.without) & {
            n for n, _ in framework.variants("99" if cell.floats else cell.version)[0]
        }:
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
            return indexes.remote(secrets.expand(text))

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

    def packages(self) -> Stated:
        keys, framework = self.keys, frameworks.ALL[str(self.keys.framework)]
        folder = self.document.path.absolute().parent
        stated = Stated(folder, framework, bool(keys.index or keys.wheel))
        is_node = framework.language == "node"
        for index, text in enumerate(keys.packages):
            with self.blaming("packages", index):
                if is_node:
                    stated.wanted.append(npm_requirement(text))
                else:
                    stated.add(text, folder)
        own_sources = list(stated.sources)
        for index, text in enumerate(keys.conda):
            with self.blaming("conda", index):
                stated.conda.append(" ".join(conda_spec(text)).strip())
        if is_node and keys.requirements:
            fix = "List npm packages under `packages`."
            raise self.fail("requirements", "these files are for Python images", fix)
        paths = [self.path("requirements", text) for text in keys.requirements]
        for key in ("extras", "groups"):
            if getattr(keys, key) and not any(map(dependencies.has_extras, paths)):
                fix = "Name a pyproject.toml or a lock under `requirements`."
                raise self.fail(key, "no dependency file can have any", fix)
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
