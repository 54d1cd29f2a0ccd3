"""A matrix file to its cells."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from imgbuild import frameworks
from imgbuild.errors import BadInput
from imgbuild.model import Cell, Compression, Platform, placeholders
from imgbuild.spec import own_tags, run_values, schema
from imgbuild.spec.document import Document
from imgbuild.spec.row import Row
from imgbuild.support.text import did_you_mean, listing

MAX_BEFORE_EXCLUSIONS = 10_000
MAX_CELLS = 1_000


@dataclass(frozen=True, kw_only=True)
class Matrix:
    folder: Path
    compression: Compression
    cells: tuple[Cell, ...]  # those that are selected
    every: tuple[Cell, ...]
    warnings: tuple[str, ...] = ()

    def platforms_of(self, cell: Cell) -> list[Cell]:
        return [each for each in self.every if each.id == cell.id]

    def select(self, patterns: Sequence[str], platforms: Sequence[Platform] = ()) -> "Matrix":
        ids = [cell.id for cell in self.cells]
        for pattern in patterns:
            if not any(fnmatchcase(id_, pattern) for id_ in ids):
                raise BadInput(f"--only {pattern} matches no cell", did_you_mean(pattern, set(ids)))
        named = [c for c in self.cells if any(fnmatchcase(c.id, p) for p in patterns or ["*"])]
        if not (chosen := [c for c in named if not platforms or c.platform in platforms]):
            fix = "Leave --platform out, or add it to a row's `platforms`."
            raise BadInput(f"no selected cell is for {listing(platforms, 'or')}", fix)
        return replace(self, cells=tuple(chosen))

    def with_cells(self, change: Callable[[Cell], Cell]) -> "Matrix":
        """Return the matrix with each selected cell changed."""
        changed = {cell.key: change(cell) for cell in self.cells}
        every = tuple(changed.get(cell.key, cell) for cell in self.every)
        return replace(self, cells=tuple(changed.values()), every=every)

    def one_for_each_id(self) -> "Matrix":
        return replace(
            self, cells=tuple({cell.id: cell for cell in reversed(self.cells)}.values())[::-1]
        )


def load(path: Path, release: str | None = None) -> Matrix:
    document = Document(path)
    file = schema.validate(document)
    rows = [Row(document, file, index) for index in range(len(file.images))]
    if (count := sum(row.count for row in rows)) > MAX_BEFORE_EXCLUSIONS:
        problem = f"the rows multiply to {count:,} cells; the limit is {MAX_BEFORE_EXCLUSIONS:,}"
        raise document.error(("images",), problem, "Shorten the lists, or split the file.")

    exclusions = [exclusion.model_dump(exclude_defaults=True) for exclusion in file.exclude]
    unused = set(range(len(exclusions)))
    cells: dict[str, tuple[Cell, ...]] = {}
    lines: dict[str, int] = {}
    for row in rows:
        for group in row.cells():
            cell = min(group, key=lambda each: each.targets.cpu)
            hits = {i for i, rule in enumerate(exclusions) if _excludes(rule, cell)}
            unused -= hits
            if hits:
                continue
            # Ids that differ only in case would share a folder on macOS and Windows.
            line = lines.setdefault(cell.id.lower(), document.line(row.location))
            if cells.setdefault(cell.id.lower(), group) != group:
                problem = f"this row and the one on line {line} both make {cell.id}"
                raise document.error(row.location, problem, "Give one of them its own `name`.")
    if len(cells) > MAX_CELLS:
        problem = f"the matrix has {len(cells):,} cells; the limit is {MAX_CELLS:,}"
        raise document.error(("images",), problem, "Exclude some cells, or split the file.")
    if not cells:
        raise document.error(("images",), "no cells are left", "Add a row, or loosen `exclude`.")
    warnings = [
        str(document.error(("exclude", i), "this excludes no cell", "Correct or remove it."))
        for i in sorted(unused)
    ]
    folder, every = path.absolute().parent, [cell for group in cells.values() for cell in group]
    release = own_tags.parse_release_name(release)
    is_imgbuilds_own = (folder / "src/imgbuild/render/Dockerfile.j2").exists()
    has_template = (folder / "templates/Dockerfile.j2").exists() and not is_imgbuilds_own
    if has_template and not any(cell.config.dockerfile for cell in every):
        warnings.append(
            "templates/Dockerfile.j2 is not read. For steps of your own, set `dockerfile`"
        )
    needs_commit = any("commit" in cell.stored_names for cell in every)
    commit = own_tags.read_commit(folder) if release or needs_commit else None
    if needs_commit and not commit:
        warnings.append("tags with {commit} are left out, since this is no git checkout")
    try:  # for any release, so that a clash shows before the day of one
        versions = {cell.id: cell.requirements.version.replace("*", "x") for cell in every}
        own_tags.check((_add_stand_in_values(cell, release) for cell in every), versions)
    except BadInput as error:
        raise document.error(("images",), error.message, error.fix) from None
    for cell in every:
        for name in placeholders.list_names(cell.texts_in_image):
            if name.startswith("image:") and (wanted := name[6:]).lower() not in cells:
                fix = did_you_mean(wanted, [each.id for each in every])
                raise document.error(("images",), f"{{{name}}} in {cell.id} names no cell", fix)
    made = tuple(replace(cell, release=release, commit=commit) for cell in every)
    made = tuple(run_values.add_values(cell, strict=False) for cell in made)
    return Matrix(
        folder=folder,
        compression=file.compression,
        cells=made,
        every=made,
        warnings=tuple(warnings),
    )


def _add_stand_in_values(cell: Cell, release: str | None) -> Cell:
    """Give a cell a value for each placeholder. Packages' versions may differ between cells."""
    values = dict.fromkeys(cell.stored_names, "x") | {"commit": "c" * 40, "date": "20000101"}
    values |= {name: re.sub(r"\W", "", name) for name in values if name.startswith("env:")}
    values |= {name: cell.id for name in values if name.startswith("version:")}
    return replace(cell, release=release or "98.76.54", values=tuple(values.items()))


def _excludes(rule: dict[str, list[str]], cell: Cell) -> bool:
    def matches(key: str, pattern: str) -> bool:
        if key == "framework":
            pattern = frameworks.ALIASES.get(pattern.lower(), pattern.lower())
        values = {**vars(cell.requirements), "id": cell.id, "name": cell.name}
        return fnmatchcase(values[key] or "auto", pattern)

    return bool(rule) and all(any(matches(key, p) for p in rule[key]) for key in rule)
