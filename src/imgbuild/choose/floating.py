"""The releases that `latest` or a prefix may stand for."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from imgbuild import catalogue, frameworks
from imgbuild.choose import platforms
from imgbuild.choose.finder import Finder
from imgbuild.choose.propose import BareRow, passes
from imgbuild.errors import Unavailable
from imgbuild.model import Platform, Requirements, Targets
from imgbuild.reference import tables
from imgbuild.support.text import agree, numbers


def make_specifier(wanted: Requirements) -> str:
    own = [] if wanted.version == "latest" else [f"=={wanted.version}"]
    return ",".join([*own, *(bound.specifier for bound in wanted.bounds_on("framework"))])


def list_candidates(wanted: Requirements, targets: Targets, finder: Finder) -> Iterator[str]:
    """Yield the releases to try, newest first.

    A release that is not in the catalogue would have to be downloaded.

    So it is skipped if the catalogued releases on either side of it do not support the targets.
    """
    if not wanted.floats:
        yield wanted.version
        return
    framework = frameworks.ALL[wanted.framework]
    if wanted.wheel:
        yield Version(wanted.wheel.name.split("-")[1]).public
        return
    if targets.cpu and framework.wheel_names:
        ((name, _),) = framework.cpu_build("99", targets.platform)
        if not finder.online:
            raise Unavailable(f"the catalogue has no CPU build of {name}")
        public = dict.fromkeys(Version(each).public for each in finder.versions(name))
        yield from SpecifierSet(make_specifier(wanted)).filter(public)
        return
    known = framework.releases(targets.platform)
    listed = known
    if finder.online and framework.wheel_names:
        offered = [Version(each).public for each in finder.versions(framework.wheel_names[0])]
        listed = offered if wanted.index else [*known, *offered]

    if not wanted.index and not (wanted.cuda and framework.has_own_index):
        exact = (replace(wanted, version=each) for each in listed)
        with_cuda = [e.version for e in exact if platforms.has_cuda_build(e, targets.platform)]
        listed = (
            with_cuda if any(SpecifierSet(make_specifier(wanted)).filter(with_cuda)) else listed
        )
    row = replace(BareRow.of(wanted, targets), cuda=None)

    def serves(release: str) -> bool:
        return bool(passes(replace(row, version=release)))

    allowed = sorted(
        SpecifierSet(make_specifier(wanted)).filter(set(listed)), key=Version, reverse=True
    )
    is_any_tried = False
    for release in allowed:
        older = [each for each in known if Version(each) < Version(release)]
        newer = [each for each in known if Version(each) > Version(release)]
        promising = any(map(serves, [*older[-1:], *newer[:1]])) or not (older or newer)
        if older and not newer:
            promising = promising or _lacks_only_new_gpus(replace(row, version=older[-1]))
        is_last_hope = release == allowed[-1] and not is_any_tried
        is_always_tried = release in known or wanted.index or is_last_hope
        if is_always_tried or (
            promising and _has_its_cuda(wanted, targets.platform, release, older[-1:], newer[:1])
        ):
            is_any_tried = True
            yield release


def _lacks_only_new_gpus(row: BareRow) -> bool:
    """Say whether a release lacks only GPUs that are newer than its own.

    A later release may add a GPU, and never brings one back.
    """
    served = [arch for arch in tables.DESKTOP_ARCHS if passes(row.aimed(archs=(arch,)))]
    newest = max(map(tables.number, served), default=1000)
    return all(arch in served or tables.number(arch) > newest for arch in row.targets.archs)


def _has_its_cuda(
    wanted: Requirements, platform: Platform, release: str, older: list[str], newer: list[str]
) -> bool:
    framework = frameworks.ALL[wanted.framework]
    return (
        not (wanted.cuda and framework.has_own_index)
        or _may_be_for(wanted.cuda, framework.name, older, newer)
        or release in _list_on_own_index(framework.name, wanted.cuda, platform)
    )


def _may_be_for(cuda: str, name: str, older: list[str], newer: list[str]) -> bool:
    """Say whether a release may be built for this CUDA.

    A later release is never made for an earlier CUDA.
    """
    allowed = numbers(cuda)[:2]
    cudas = ((each.version, each.built_for.cuda) for each in catalogue.builds(name))
    made_for = {version: numbers(cuda)[: len(allowed)] for version, cuda in cudas if cuda}
    return all(made_for.get(each, allowed) <= allowed for each in older) and all(
        made_for.get(each, allowed) >= allowed for each in newer
    )


@cache
def _list_on_own_index(name: str, cuda: str, platform: Platform) -> set[str]:
    from imgbuild.fetch import torch_index

    builds = (f"cu{each.replace('.', '')}" for each in tables.TOOLKITS if agree(each, cuda))
    offered = (each for build in builds for each in torch_index.releases(name, build, platform))
    return {Version(each.version).public for each in offered}
