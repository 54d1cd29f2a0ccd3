"""Deciding which packages must support the targets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.frameworks import ALL as FRAMEWORKS
from imgbuild.model import Artifact, Requirements, Targets
from imgbuild.reference import facts
from imgbuild.verdict import code, parts
from imgbuild.verdict.per_gpu import Demands

requirement = cache(Requirement)


def _list_named(wanted: Requirements) -> list[Requirement]:
    is_npm = wanted.framework and FRAMEWORKS[wanted.framework].language == "node"
    return [] if is_npm else list(map(requirement, wanted.packages.named))


def list_required_names(wanted: Requirements) -> frozenset[str]:
    """Return the Python packages that a row names, which must support its targets."""
    packages = wanted.packages
    named = {each.name for each in _list_named(wanted)} | {
        s.name for s in packages.sources if s.name
    }
    excused = {*packages.optional, *packages.without, *packages.transitive}
    return frozenset(map(canonicalize_name, named)) - excused


def collect_demands(wanted: Requirements, targets: Targets) -> Demands:
    stated = [(each.name, tuple(each.extras)) for each in _list_named(wanted)]
    stated += ((source.name, source.extras) for source in wanted.packages.sources if source.name)
    extras = {(canonicalize_name(n), canonicalize_name(e)) for n, listed in stated for e in listed}
    return Demands(
        **vars(targets),
        required=list_required_names(wanted),
        extras=frozenset(extras),
        optional=frozenset(wanted.packages.optional),
        without=frozenset(wanted.packages.without),
    )


def list_dependencies(roots: Iterable[Artifact], entries: Sequence[Artifact]) -> set[str]:
    by_name = {entry.name: entry for entry in entries}
    queue, reached = list(roots), set[str]()
    for entry in queue:
        fresh = {requirement(text).name for text in entry.depends} - reached
        reached |= fresh
        queue += (by_name[name] for name in fresh if name in by_name)
    return reached


def list_implied_names(entries: Sequence[Artifact], asked: Demands, cuda: str | None) -> set[str]:
    """Return the GPU packages that named packages with no GPU code of their own cannot work
    without.

    Beside a dependency for many GPUs, one for a generation or two is an optional accelerator.
    """
    by_name = {entry.name: entry for entry in entries if entry.name not in asked.optional}

    @cache
    def has_gpu_code(name: str) -> bool:
        entry = by_name[name]
        known, split = facts.of(name, entry.version), parts.split(entry, cuda)
        own = bool(split.mains or split.cudas) or code.compiles(entry) or code.is_bindings(entry)
        return own and not known.libraries_are_optional

    def is_narrow(name: str) -> bool:
        mains = parts.split(by_name[name], cuda).mains
        return bool(mains) and not code.compiles(by_name[name]) and parts.are_narrow(mains)

    found = set[str]()
    for name in asked.required & by_name.keys():
        if not has_gpu_code(name):
            extras = [extra for owner, extra in asked.extras if owner == name]
            reached = _find_gpu_dependencies(has_gpu_code, name, extras, by_name)
            found |= {each for each in reached if not is_narrow(each)} or reached
    return {n for n in found if not facts.of(n, by_name[n].version).often_on_cpu} - asked.required


def _find_gpu_dependencies(
    has_gpu_code: Callable[[str], bool],
    name: str,
    extras: Sequence[str],
    by_name: Mapping[str, Artifact],
) -> set[str]:
    """Return the dependencies with GPU code that are reached through packages with none."""
    queue, found = [(name, frozenset(extras))], set()
    for owner, wanted in queue:
        entry = by_name[owner]
        added = (text for extra, text in entry.extras if extra in wanted)
        for each in map(requirement, (*entry.depends, *added)):
            step = (each.name, frozenset(map(canonicalize_name, each.extras)))
            if each.name in by_name and has_gpu_code(each.name):
                found.add(each.name)
            elif each.name in by_name and step not in queue:
                queue.append(step)
    return found
