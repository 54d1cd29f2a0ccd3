"""The releases that `latest` or a prefix may stand for."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from imgbuild import catalogue, frameworks
from imgbuild.choose.finder import Finder
from imgbuild.choose.predict import question
from imgbuild.choose.propose import passes
from imgbuild.model import Cell
from imgbuild.reference import tables
from imgbuild.support.text import agree, numbers


def specifier(cell: Cell) -> str:
    own = [] if cell.version == "latest" else [f"=={cell.version}"]
    return ",".join([*own, *(bound.specifier for bound in cell.demanded("framework"))])


def candidates(cell: Cell, finder: Finder) -> Iterator[str]:
    """Newest first. One that would have to be downloaded is skipped if its neighbours fail."""
    framework = frameworks.ALL[cell.framework]
    if cell.wheel:
        yield Version(cell.wheel.name.split("-")[1]).public
        return
    known = framework.releases()
    listed = known
    if finder.online and framework.wheel_names:
        offered = [Version(each).public for each in finder.versions(framework.wheel_names[0])]
        listed = offered if cell.index else [*known, *offered]

    def serves(release: str) -> bool:
        return bool(passes(replace(question(cell), version=release, cuda=None)))

    wanted = sorted(SpecifierSet(specifier(cell)).filter(set(listed)), key=Version, reverse=True)
    for release in wanted:
        older = [each for each in known if Version(each) < Version(release)]
        newer = [each for each in known if Version(each) > Version(release)]
        promising = (
            not older
            or serves(older[-1])
            or (serves(newer[0]) if newer else not any(map(serves, older)))
        )
        is_due = release in known or cell.index or release == wanted[-1]
        if is_due or (promising and _has_its_cuda(cell, release, older[-1:], newer[:1])):
            yield release


def _has_its_cuda(cell: Cell, release: str, older: list[str], newer: list[str]) -> bool:
    framework = frameworks.ALL[cell.framework]
    return (
        not (cell.cuda and framework.has_own_index)
        or _may_be_for(cell.cuda, framework.name, older, newer)
        or release in _on_own_index(framework.name, cell.cuda)
    )


def _may_be_for(cuda: str, name: str, older: list[str], newer: list[str]) -> bool:
    """A later release is never made for an earlier CUDA."""
    wanted = numbers(cuda)[:2]
    made_for = {
        each.version: numbers(each.built_for.cuda)[: len(wanted)]
        for each in catalogue.builds(name)
        if each.built_for.cuda
    }
    return all(made_for.get(each, wanted) <= wanted for each in older) and all(
        made_for.get(each, wanted) >= wanted for each in newer
    )


@cache
def _on_own_index(name: str, cuda: str) -> set[str]:
    from imgbuild.fetch import torch_index

    toolkits = (each for each in tables.TOOLKITS if agree(each, cuda))
    return {Version(r.version).public for t in toolkits for r in torch_index.releases(name, t)}
