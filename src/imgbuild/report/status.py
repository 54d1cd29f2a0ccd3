"""The table that `matrix status` prints."""

from collections.abc import Sequence

from rich.text import Text

from imgbuild.release.status import CellStatus
from imgbuild.report.terminal import table


def describe_status(cells: Sequence[CellStatus]) -> Text:
    rows = []
    for cell in cells:
        states = {"live": cell.tags, "waiting for a GPU test or a release": cell.waiting}
        for state, listed in (states | {"withdrawn": cell.withdrawn}).items():
            for each in listed:
                shown = "withdrawn" if each.withdrawn else state
                rows.append([cell.id, each.tag, each.release or "-", each.digest[:19], shown])
        if not (cell.tags or cell.waiting or cell.withdrawn):
            rows.append([cell.id, "-", "-", "-", f"not published in {cell.repository}"])
    return table(["cell", "tag", "release", "digest", "state"], rows)
