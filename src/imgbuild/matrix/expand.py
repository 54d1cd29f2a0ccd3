"""Rows to cells."""

import itertools
import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from imgbuild import frameworks
from imgbuild.compat.cards import needs_arm, parse_arch
from imgbuild.compat.tables import number
from imgbuild.errors import BadInput
from imgbuild.matrix import packages, schema
from imgbuild.matrix.document import Document, Location
from imgbuild.model import Cell, Compression, Copy
from imgbuild.support.text import did_you_mean

MAX_BEFORE_EXCLUSIONS = 10_000
MAX_CELLS = 1_000
MAX_ID = 128 - len("-YYYYMMDD-123456789abc-withdrawn")  # the longest tag that publishing makes


@dataclass(frozen=True, kw_only=True)
class Matrix:
    folder: Path
    repository: str
    compression: Compression
    cells: tuple[Cell, ...]
    warnings: tuple[str, ...] = ()

    def tag(self, cell: Cell) -> str:
        return f"{self.repository}:{cell.id}"

    def select(self, patterns: Sequence[str]) -> "Matrix":
        ids = [cell.id for cell in self.cells]
        for pattern in patterns:
            if not any(fnmatchcase(id_, pattern) for id_ in ids):
                raise BadInput(f"--only {pattern} matches no cell", did_you_mean(pattern, ids))
        chosen = (c for c in self.cells if any(fnmatchcase(c.id, p) for p in patterns or ["*"]))
        return replace(self, cells=tuple(chosen))


def load(path: Path) -> Matrix:
    document = Document(path)
    file = schema.validate(document)
    rows = [_Row(document, file, index) for index in range(len(file.images))]
    if (count := sum(row.count for row in rows)) > MAX_BEFORE_EXCLUSIONS:
        problem = f"the rows multiply to {count:,} cells; the limit is {MAX_BEFORE_EXCLUSIONS:,}"
        raise document.error(("images",), problem, "Shorten the lists, or split the file.")

    exclusions = [exclusion.model_dump(exclude_defaults=True) for exclusion in file.exclude]
    unused = set(range(len(exclusions)))
    cells: dict[str, Cell] = {}
    for row in rows:
        for cell in row.cells():
            hits = {i for i, rule in enumerate(exclusions) if _excludes(rule, cell, row.keys.name)}
            unused -= hits
            # Ids that differ only in case would share a folder on macOS and Windows.
            if not hits and (other := cells.setdefault(cell.id.lower(), cell)) != cell:
                problem = f"this row and the one on line {other.line} both make {cell.id}"
                raise document.error(row.location, problem, "Give one of them its own `name`.")
    if len(cells) > MAX_CELLS:
        problem = f"the matrix has {len(cells):,} cells; the limit is {MAX_CELLS:,}"
        raise document.error(("images",), problem, "Exclude some, or split the file.")
    if not cells:
        raise document.error(("images",), "no cells are left", "Add a row, or loosen `exclude`.")
    return Matrix(
        folder=path.absolute().parent,
        repository=file.repository,
        compression=file.compression,
        cells=tuple(cells.values()),
        warnings=tuple(
            str(document.error(("exclude", i), "this excludes no cell", "Correct or remove it."))
            for i in sorted(unused)
        ),
    )


def _excludes(rule: dict[str, list[str]], cell: Cell, name: str | None) -> bool:
    def matches(key: str, pattern: str) -> bool:
        if key == "framework":
            pattern = frameworks.ALIASES.get(pattern.lower(), pattern.lower())
        value = name or cell.framework if key == "name" else getattr(cell, key) or "auto"
        return fnmatchcase(value, pattern)

    return bool(rule) and all(any(matches(key, p) for p in rule[key]) for key in rule)


class _Row:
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
            env=tuple(sorted(keys.env.items())),
            labels=tuple(sorted(keys.labels.items())),
            user=keys.user,
            workdir=keys.workdir,
            command=tuple(keys.command),
            tests=tuple(keys.tests),
            index=keys.index,
            wheel=self.wheel(keys.wheel) if keys.wheel else None,
            devel=keys.devel,
        )
        for version, *chosen in itertools.product(*self.axes):
            cuda, cudnn, python = (None if value == "auto" else value for value in chosen)
            parts = {"": version.replace("*", "x"), "cuda": cuda, "cudnn": cudnn, "py": python}
            id_ = "-".join([keys.name or shared.framework, *(k + v for k, v in parts.items() if v)])
            if len(id_) > MAX_ID:
                problem = f"the id {id_[:30]}... is longer than {MAX_ID} characters"
                raise self.document.error(self.location, problem, "Shorten the `name`.")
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

    def packages(self) -> packages.Stated:
        is_node = frameworks.ALL[str(self.keys.framework)].language == "node"
        parse = packages.npm_requirement if is_node else packages.python_requirement
        stated = packages.Stated()
        for index, text in enumerate(self.keys.packages):
            try:
                stated.wanted.append(parse(text))
            except BadInput as error:
                raise self.fail("packages", error.message, error.fix, index) from None
        for index, text in enumerate(self.keys.requirements):
            if is_node:
                fix = "List npm packages under `packages`."
                raise self.fail("requirements", "these files are for Python images", fix)
            path = self.path("requirements", text)
            try:
                packages.read_requirements(path, stated)
            except BadInput as error:
                raise self.fail("requirements", error.message, error.fix, index) from None
        return stated
