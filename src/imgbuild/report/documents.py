"""The JSON that commands print."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_jsonable_python

from imgbuild.errors import ImgbuildError
from imgbuild.model import CellResult, Library
from imgbuild.support.text import clean

SCHEMA = 1
_INTERNAL = {"components", "base", "row", "source", "recipe", "fingerprint"}


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return clean(value) if isinstance(value, str) else value


def document(ok: bool, error: ImgbuildError | None = None, **content: Any) -> str:
    head = {"schema": SCHEMA, "ok": ok, **({"error": clean(str(error))} if error else {})}
    return json.dumps(head | to_jsonable_python(content), indent=None)


def cell(result: CellResult) -> dict[str, Any]:
    data: dict[str, Any] = to_jsonable_python(result, exclude=_INTERNAL)
    return data | {key: _cleaned(data[key]) for key in ("findings", "tests")}


def libraries(found: Iterable[Library]) -> list[dict[str, Any]]:
    def counts(targets: dict[str, int]) -> dict[str, int]:
        return {
            f"sm_{t}": targets[t] for t in sorted(targets, key=lambda t: (int(t.rstrip("af")), t))
        }

    return [
        {"path": clean(lib.path), "sass": counts(lib.main.sass()), "ptx": counts(lib.main.ptx())}
        for lib in found
    ]
