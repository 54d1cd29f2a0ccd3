"""Two wheels that have different files at one path."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from imgbuild.errors import CellFailed
from imgbuild.reference import sonames
from imgbuild.scan.records import LITTER

Claims = Mapping[str, Mapping[str, int]]  # for each package, its paths and their CRCs
# Documents, and files for building against a package. No running program reads them.
_NEVER_RUN = re.compile(r"(\.(md|rst|pyi|i|cmake|pc)|/(LICEN[CS]E|NOTICE|README)(\.txt)?)$")


def _top(path: str) -> str | None:
    _, found, inside = path.rpartition("/site-packages/")
    return inside.split("/")[0] if found else None


def _main_folder(paths: Collection[str]) -> str | None:
    tops = Counter(top for top in map(_top, paths) if top and not top.endswith(".dist-info"))
    return max((top for top in tops if top not in LITTER), key=tops.__getitem__, default=None)


def _starts_a_namespace(path: str, paths: Collection[str]) -> bool:
    """Packages that share a namespace each bring an __init__.py for it, with their code below."""
    folder = path.removesuffix("__init__.py")
    return folder != path and any(each.startswith(folder) and each != path for each in paths)


def check(claims: Claims, optional: Collection[str]) -> None:
    """Stray files outside a package's own folder, such as a README or tests, may overlap."""
    owners: dict[str, tuple[str, int]] = {}
    for name, paths in claims.items():
        if name in optional or sonames.is_toolkit_wheel(name):  # the verdicts cover NVIDIA's
            continue
        for path, crc in paths.items():
            other, theirs = owners.setdefault(path, (name, crc))
            if theirs == crc or not _top(path) or _NEVER_RUN.search(path):
                continue
            both = (paths, claims[other])
            if _top(path) in map(_main_folder, both) and not _starts_a_namespace(path, paths):
                raise CellFailed(
                    "python-dependency",
                    f"{other} and {name} have different files at one path",
                    f"Keep one: add `without: [{name}]` or `without: [{other}]`.",
                    (path,),
                )
