"""Deciding which kind a row is, and which keys that kind has."""

from collections.abc import Iterator

from imgbuild.model import RowKind, placeholders
from imgbuild.spec import schema

NOT_FOR_LOCKED_ROWS = "It is for a row with a `dockerfile` or an `image`, and no `framework`."
OF_A_BUILD = ("target", "build_args", "cache_from", "cache_to")  # of a project's Dockerfile
_OF_EVERY_ROW = (
    *("name", "archs", "platforms", "driver", "allow_jit", "repository", "tags", "nightly_tags"),
    *("labels", "optional", "tests", "gpu_tests", "tested_on", "start_test", "ready", "features"),
)
_OF_A_DOCKERFILE = ("dockerfile", "context", "secrets", *OF_A_BUILD)


def decide_kind(keys: schema.Row) -> RowKind:
    if keys.image:
        return RowKind.IMAGE
    return RowKind.DOCKERFILE if keys.dockerfile and not keys.framework else RowKind.LOCKED


def list_misplaced_keys(
    kind: RowKind, keys: schema.Row, own: schema.Row
) -> Iterator[tuple[str, str, str]]:
    """Yield each key that this row cannot have, with the problem and the fix.

    `keys` includes the matrix's defaults, and `own` is the row alone.
    """
    texts = {"image": [keys.image or ""], "labels": [*keys.labels.values()]}
    for key, values in (texts | {"build_args": [*keys.build_args.values()]}).items():
        for name in placeholders.list_names(values):
            if name.startswith("version:") or (name.startswith("image:") and key != "build_args"):
                where = "a tag" if name.startswith("version:") else "`build_args`"
                yield key, f"{{{name}}} has no value here", f"Use it only in {where}."
    if kind is RowKind.LOCKED:
        for key in (key for key in ("context", "require") if getattr(keys, key)):
            yield key, "this row has a `framework`", NOT_FOR_LOCKED_ROWS
        return
    misplaced = keys.model_fields_set - {*_OF_EVERY_ROW, "require", "image"}
    problem = f"with no `framework`, {keys.dockerfile} is built as it is"
    fix = "Do that in the Dockerfile, or give the row a `framework`."
    if kind is RowKind.IMAGE:  # other rows may need a Dockerfile's keys from `defaults`
        misplaced -= {*_OF_A_DOCKERFILE} - own.model_fields_set
        problem, fix = "a row with `image` builds nothing", "Do that where the image is built."
    else:
        misplaced -= {*_OF_A_DOCKERFILE}
    for key in sorted(misplaced):
        yield "copy" if key == "copies" else key, problem, fix
    for key in ("tags", "nightly_tags"):
        if any("{version}" in tag for tag in getattr(keys, key)):
            fix = "Name a package, as in {version:torch}."
            yield key, "with no `framework` there is no {version}", fix
