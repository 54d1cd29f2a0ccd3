"""The JSON that commands print."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from imgbuild.errors import ImgbuildError
from imgbuild.model import Library, RunRecord
from imgbuild.report.gpus import list_gpu_results
from imgbuild.support.text import clean

SCHEMA = 1
_INTERNAL = {"components", "base", "row", "source", "recipe", "fingerprint", "sealed_identity"}
_INTERNAL |= {"platform", "is_part", "is_cpu", "release", "index", "joined", "pull_bytes"}
_IF_KNOWN = ("sizes", "diff", "values", "gpus")
_OF_A_PLATFORM = (
    "status",
    "note",
    "resolved",
    "targets",
    "archs",
    "packages",
    "image",
    "tests",
    "features",
)
_IF_SET = ("emulated", "package", "driver", "node")  # in a test
_WORST_FIRST = ("error", "failed", "passed", "skipped")


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return clean(value) if isinstance(value, str) else value


def document(ok: bool, error: ImgbuildError | None = None, **content: Any) -> str:
    head = {"schema": SCHEMA, "ok": ok, **({"error": clean(str(error))} if error else {})}
    return json.dumps(head | to_jsonable_python(content), indent=None)


def cells(results: Iterable[RunRecord]) -> list[dict[str, Any]]:
    """Return one entry for each id.

    The entry describes the first platform, and has passed only if every platform has.
    """
    by_id: dict[str, list[RunRecord]] = {}
    for result in results:
        by_id.setdefault(result.id, []).append(result)
    return list(map(_cell, by_id.values()))


def _cell(platforms: list[RunRecord]) -> dict[str, Any]:
    first = platforms[0]
    whole = replace(
        first,
        status=min((each.status for each in platforms), key=_WORST_FIRST.index),
        findings=tuple(dict.fromkeys(f for each in platforms for f in each.findings)),
        image=first.pulled_as,
    )
    listed = [
        {"platform": each.platform, "pull_bytes": each.release_state.pull_bytes}
        | {
            key: value
            for key, value in _plain(each).items()
            if key in (*_OF_A_PLATFORM, *_IF_KNOWN)
        }
        for each in platforms
    ]
    return _plain(whole) | {"platforms": listed}


def _plain(result: RunRecord) -> dict[str, Any]:
    data = {key: value for key, value in result.flat().items() if key not in _INTERNAL}
    data["gpus"] = list_gpu_results(result)
    for test in data["tests"]:
        for key in (key for key in _IF_SET if not test[key]):
            del test[key]
    data = {key: value for key, value in data.items() if value or key not in _IF_KNOWN}
    data |= {key: data[key] or None for key in ("framework", "version")}
    return data | {key: _cleaned(data[key]) for key in ("findings", "tests", "features")}


def libraries(found: Iterable[Library]) -> list[dict[str, Any]]:
    def counts(targets: dict[str, int]) -> dict[str, int]:
        return {
            f"sm_{t}": targets[t] for t in sorted(targets, key=lambda t: (int(t.rstrip("af")), t))
        }

    return [
        {"path": clean(lib.path), "sass": counts(lib.main.sass()), "ptx": counts(lib.main.ptx())}
        for lib in found
    ]
