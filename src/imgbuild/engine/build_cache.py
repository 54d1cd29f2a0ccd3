"""Finding and removing the records in BuildKit's cache that certain steps have made."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from imgbuild.engine.client import Engine

Step = tuple[str, str, str]  # its name, start and end, by the engine's clock
_SLACK = timedelta(seconds=1)


def list_records(engine: Engine, steps: Sequence[Step]) -> dict[str, int]:
    """Return the ID and size of each unused record that one of these steps has made."""
    if not steps:
        return {}
    api = engine.api
    with engine.translating_errors():
        reply = api._get(api._url("/system/df"), params={"type": "build-cache"})
        records = api._result(reply, json=True).get("BuildCache") or ()
    spans = [(name, *map(datetime.fromisoformat, times)) for name, *times in steps]
    return {r["ID"]: r["Size"] for r in records if not r["InUse"] and _is_made_by(r, spans)}


def _is_made_by(record: dict[str, Any], spans: Sequence[Sequence[Any]]) -> bool:
    """Say whether a record dates from one of the steps, and is described as that step's."""
    created = datetime.fromisoformat(record["CreatedAt"])
    described = re.sub(r"\W", "", record.get("Description", ""))
    for name, start, end in spans:
        if start - _SLACK <= created <= end + _SLACK:
            is_context = record["Type"] == "source.local" and "internal]" in name
            # A builder prints a step with its arguments filled in, and a here-document cut short.
            words = re.findall(r"\w+", name.partition("] ")[2])
            found = sum(word in described for word in words[1:])
            if is_context or "<<" in name or (words[1:] and 2 * found >= len(words[1:])):
                return True
    return False


def remove_records(engine: Engine, ids: Sequence[str]) -> int:
    """Remove these records, and return the bytes that this has freed."""
    freed = 0
    with engine.translating_errors():
        for start in range(0, len(ids), 200):
            chosen = {"id": ["|".join(ids[start : start + 200])]}  # the engine takes one pattern
            freed += engine.api.prune_builds(filters=chosen, all=True).get("SpaceReclaimed") or 0
    return freed
