"""A matrix file to its cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from imgbuild import frameworks
from imgbuild.errors import BadInput
from imgbuild.model import Cell, Compression
from imgbuild.spec import schema
from imgbuild.spec.document import Document
from imgbuild.spec.row import Row
from imgbuild.support.text import did_you_mean

MAX_BEFORE_EXCLUSIONS = 10_000
MAX_CELLS = 1_000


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
    rows = [Row(document, file, index) for index in range(len(file.images))]
    if (count := sum(row.count for row in rows)) > MAX_BEFORE_EXCLUSIONS:
        problem = f"the rows multiply to {count:,} cells; the limit is {MAX_BEFORE_EXCLUSIONS:,}"
        raise document.error(("images",), problem, "Shorten the lists, or split the file.")

    exclusions = [exclusion.model_dump(exclude_defaults=True) for exclusion in file.exclude]
    unused = set(range(len(exclusions)))
    cells: dict[str, Cell] = {}
    lines: dict[str, int] = {}
    for row in rows:
        for cell in row.cells():
            hits = {i for i, rule in enumerate(exclusions) if _excludes(rule, cell, row.keys.name)}
            unused -= hits
            if hits:
                continue
            # Ids that differ only in case would share a folder on macOS and Windows.
            line = lines.setdefault(cell.id.lower(), document.line(row.location))
            if cells.setdefault(cell.id.lower(), cell) != cell:
                problem = f"this row and the one on line {line} both make {cell.id}"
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
        values = {**vars(cell.requirements), "id": cell.id}
        values["name"] = name or cell.requirements.framework
        return fnmatchcase(values[key] or "auto", pattern)

    return bool(rule) and all(any(matches(key, p) for p in rule[key]) for key in rule)
