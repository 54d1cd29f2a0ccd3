"""What a registry holds of one cell: its tags, the images that wait, and those withdrawn."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from imgbuild.model import Cell
from imgbuild.release import tags
from imgbuild.release.forward import make_tag_pattern
from imgbuild.release.history import TagHistory
from imgbuild.spec.own_tags import KEPT_TAG
from imgbuild.support.text import numbers

_NEWEST = 10  # how many are listed of the tags that one pattern gives, and of waiting images


@dataclass(frozen=True)
class Tagged:
    tag: str
    digest: str
    release: str | None
    withdrawn: bool


@dataclass(frozen=True)
class CellStatus:
    id: str
    repository: str
    tags: list[Tagged]
    waiting: list[Tagged]  # pushed since the live image, and never let through
    withdrawn: list[Tagged]


def read_status(cell: Cell, *, every: bool) -> CellStatus:
    """Read a cell's tags. Without `every`, only the newest of each kind are read."""
    history, most = tags.read_history(tags.open_registry(cell), cell.id), None if every else _NEWEST
    withdrawn = history.withdrawn_images()

    def describe(tag: str) -> Tagged:
        digest = history.tags[tag]
        return Tagged(tag, digest, history.release_of(digest), digest in withdrawn)

    def is_own(tag: str) -> bool:
        """A tag that the row spells out is listed even if another tool has written it."""
        sealed = history.sealed(history.tags[tag])
        return sealed.cell == cell.id if sealed else tag in (*cell.tags, *cell.nightly_tags)

    names = [cell.id] if cell.id in history.tags else []
    with ThreadPoolExecutor(8) as pool:
        for template in dict.fromkeys((*cell.tags, *cell.nightly_tags)):
            pattern = make_tag_pattern(template.replace("{id}", cell.id), ".+")
            matching = [t for t in history.tags if pattern.fullmatch(t) and not KEPT_TAG.search(t)]
            # Other cells' tags may match too, so more are read than are listed.
            newest = sorted(matching, key=lambda t: (numbers(t), t), reverse=True)[
                : most and 5 * most
            ]
            own = (tag for tag, ours in zip(newest, pool.map(is_own, newest), strict=True) if ours)
            names += list(own)[:most]
    waiting = [tag for tag in _list_unreleased(history, most) if history.tags[tag] not in withdrawn]
    groups = (dict.fromkeys(names), waiting, sorted(withdrawn.values(), reverse=True))
    return CellStatus(cell.id, cell.repository, *(list(map(describe, each)) for each in groups))


def _list_unreleased(history: TagHistory, most: int | None) -> list[str]:
    """Return the dated tags, newest first, of the images since the last one that went out."""
    waiting = []
    for dated in reversed(history.in_order(history.dated()[-(most or 0) :])):
        if history.was_live(dated):
            break
        waiting.append(dated)
    return waiting
