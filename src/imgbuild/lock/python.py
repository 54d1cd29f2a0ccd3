"""Resolving Python packages, and sorting them into layers."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import FrameworkChoice
from imgbuild.choose.measure import measure
from imgbuild.errors import CellFailed
from imgbuild.fetch import torch_index
from imgbuild.lock import dependency_files, sources
from imgbuild.lock.lockfile import Layer, Pin, SourcePin
from imgbuild.lock.uv import Resolved, Uv, resolving
from imgbuild.model import ARM64, Artifact, Requirements
from imgbuild.reference import sonames
from imgbuild.spec import cpu
from imgbuild.spec.project.stated import name_of
from imgbuild.support.meters import inherit_reporting


@dataclass(frozen=True, kw_only=True)
class Steering:
    """How a resolution is to differ from what the row says."""

    added: tuple[str, ...] = ()  # CUDA libraries that packages need and do not name
    dropped: tuple[str, ...] = ()  # CUDA libraries that would overwrite the framework's
    limits: tuple[str, ...] = ()  # constraints that only a wheel may meet
    freed: str | None = None  # the user's version of this package is set aside
    second_cudnn: str | None = None  # a major to take from conda-forge, beside the wheel's


@dataclass(frozen=True)
class Resolution:
    pins: Sequence[Pin] = ()
    sources: Sequence[SourcePin] = ()
    sdists: Sequence[Pin] = ()  # those of the pins that have no wheel
    files_read: Mapping[str, str] = field(default_factory=dict)  # as a lockfile has them


def _find_closure(resolved: dict[str, Resolved], roots: set[str]) -> set[str]:
    reached = roots & resolved.keys()
    while more := {n for n, r in resolved.items() if reached.intersection(r.parents)} - reached:
        reached |= more
    return reached


def _make_pin(name: str, found: Resolved, layer: Layer, python: str, finder: Finder) -> Pin:
    """Make a package's pin, with its hashes.

    uv gives no hashes for a page of links, and an index need not state any.
    """
    if found.hashes and not found.index.startswith("file:"):
        return Pin(name=name, version=found.version, layer=layer, sha256=tuple(found.hashes))
    remote = finder.file(name, found.version, (), python)
    digest = remote.sha256 or measure(remote).sha256
    file = remote.file if remote.path else None
    return Pin(name=name, version=found.version, layer=layer, file=file, sha256=(digest,))


def _check_bindings(tool: Uv, resolved: Mapping[str, Resolved]) -> None:
    for name, index in tool.search.bound().items():
        if name in resolved and resolved[name].version and not resolved[name].is_from(index):
            raise CellFailed(
                "python-dependency",
                f"{name} is bound to {index.public}, and a page of links offers another {name}",
                "Take it off that page, or stop using the page.",
            )


def build_pins(
    choice: FrameworkChoice,
    python: str,
    named: Sequence[str],
    prefer: Sequence[Pin],
    finder: Finder,
) -> list[Pin]:
    """Resolve the tools that one package is built with. The framework is the image's own."""
    with resolving(choice.wanted, choice.targets, python) as tool:
        tool.use_indexes(with_host_default=True)  # the usual build tools are added to any build
        provided = [*choice.framework.wheel_names, *choice.framework.modules]
        options = [f"--excludes={tool.file('no.in', provided)}"]
        found = tool.pins(named, [f"{pin.name}=={pin.version}" for pin in prefer], *options)
    return [
        _make_pin(name, each, "compiler", python, finder)
        for name, each in found.items()
        if each.version
    ]


@dataclass(frozen=True, kw_only=True)
class _Asked:
    """What the resolver is asked for, besides the row's sources."""

    own: Artifact | None  # the framework's build, if it is the row's `wheel`
    builds: list[str]  # the framework itself
    roots: list[str]  # those, with its CUDA and what every image has
    named: list[str]
    constraints: list[str]
    left_out: list[str]
    twins: list[str]  # other names of the framework, which are resolved and not installed


def _list_requests(choice: FrameworkChoice, steering: Steering) -> _Asked:
    wanted, framework, packages = choice.wanted, choice.framework, choice.wanted.packages
    own = next((a for a in choice.build if wanted.wheel and a.file == wanted.wheel.name), None)
    builds = [
        f"{a.name} @ {wanted.wheel.absolute().as_uri()}"
        if wanted.wheel and a is own
        else f"{a.name}=={a.version}"
        for a in choice.build
    ]
    roots = [*builds, *choice.cuda.requirements]
    named = [] if framework.language == "node" else list(packages.named)
    named = [name_of(text) if name_of(text) == steering.freed else text for text in named]
    constraints = [text for text in packages.constraints if name_of(text) != steering.freed]
    if framework.language == "python":
        roots += [*framework.companions(wanted.version), "pip"]
    if choice.targets.platform == ARM64:  # not every mirror of conda-forge has tini for it
        roots.append("dumb-init")
    left_out, twins = list(steering.dropped), []
    if choice.targets.cpu:
        kept_in = {*map(name_of, (*named, *builds)), framework.runtime}
        left_out += (name for name in cpu.FOR_GPUS if name not in kept_in)
        # Packages that ask for the framework by its usual name still hold it to a version.
        if framework.runtime == "tensorflow" != choice.build[0].name:
            twins = [f"tensorflow=={choice.build[0].version}"]
            left_out += (n for n in framework.wheel_names[1:] if n != choice.build[0].name)
    return _Asked(
        own=own,
        builds=builds,
        roots=roots,
        named=named,
        constraints=constraints,
        left_out=left_out,
        twins=twins,
    )


def resolve(
    choice: FrameworkChoice, python: str, prefer: Resolution, steering: Steering, finder: Finder
) -> Resolution:
    """Resolve a row's packages beside its framework's build, and pin each with its layer."""
    wanted, framework, packages = choice.wanted, choice.framework, choice.wanted.packages
    asked = _list_requests(choice, steering)
    own, named, roots, twins = asked.own, asked.named, asked.roots, asked.twins
    is_python = framework.language == "python"
    is_from_index = framework.has_own_index and not (own or wanted.index)
    pages = torch_index.list_companion_pages(choice.build[0].version) if is_from_index else ()
    with resolving(wanted, choice.targets, python, choice.built_for_cuda, pages) as tool:
        caps = [*framework.caps(wanted.version), *twins, *asked.constraints, *steering.limits]
        # As constraints, these say where a package is without asking for it.
        caps += (
            sources.make_requirement(source, prefer.sources) for source in packages.indirect_sources
        )
        lines = [sources.make_requirement(source, prefer.sources) for source in packages.sources]
        kept = [f"{pin.name}=={pin.version}" for pin in prefer.pins]
        kept += (f"{pin.name}=={pin.version}" for pin in prefer.sources if pin.kind == "index")
        options = tool.row_options(caps, choice.cuda.overrides, asked.left_out)
        options += (f"--only-binary={name_of(text)}" for text in steering.limits)
        tool.allow_from_default_index([*roots, *steering.added], options)
        # uv settles what comes first. After the newest NumPy, it would take a vLLM from years ago.
        resolved = tool.pins([*named, *lines, *roots, *steering.added], kept, *options)
        _check_bindings(tool, resolved)
        resolved = {n: each for n, each in resolved.items() if n not in map(name_of, twins)}
        # uv lists files only in a pylock.toml, and dependents only in a requirements.txt.
        exact = [
            f"{name}=={each.version}" if each.version else f"{name} @ {each.address}"
            for name, each in resolved.items()
            if not (own and name == own.name)
        ]
        listed = tool.compile("pylock.toml", tool.file("exact.in", exact), "--no-deps")
        entries = {entry["name"]: entry for entry in tomllib.loads(listed).get("packages", [])}
        unindexed = (entry for name, entry in entries.items() if not resolved[name].version)
        located = [
            sources.pin_source(packages.all_sources, entry, tool.folder) for entry in unindexed
        ]

    def names(requirements: Sequence[str]) -> set[str]:
        return set(map(name_of, requirements))

    def wheels(name: str) -> list[str]:
        listed = entries[name].get("wheels", [])
        return [(wheel.get("name") or wheel["url"]).rpartition("/")[2] for wheel in listed]

    machine = choice.targets.platform.machine
    of_framework = _find_closure(resolved, names(roots))
    of_user = _find_closure(resolved, names([*named, *steering.added]) | {p.name for p in located})

    def layer(name: str) -> Layer | None:
        if name in names(asked.builds):
            return "framework"
        is_cuda = sonames.is_cuda_package if name in of_framework else sonames.is_toolkit_wheel
        if is_cuda(name):
            return "cuda"
        if name in of_framework and is_python:
            # Compiled wheels get a layer of their own, so a new certifi does not resend NumPy.
            return "large" if any(machine in file for file in wheels(name)) else "small"
        return "packages" if is_python or name in of_user else None  # a C image needs no NumPy

    layers = {name: layer(name) for name, each in resolved.items() if each.version}

    def pin(name: str) -> Pin | None:
        if own and name == own.name:
            digests = (own.sha256,)
            return Pin(
                name=name, version=own.version, layer="framework", file=own.file, sha256=digests
            )
        place = layers.get(name)
        return _make_pin(name, resolved[name], place, python, finder) if place else None

    pins = []
    with ThreadPoolExecutor(8, initializer=inherit_reporting()) as pool:
        for each in filter(None, pool.map(pin, resolved)):
            has_no_wheel = each.layer == "packages" and not wheels(each.name)
            may_compile = each.name in packages.from_source or has_no_wheel
            if may_compile and (source := sources.pin_for_compiling(wanted, each, python, finder)):
                located.append(source)
            else:
                pins.append(each)
    _check_git_sources(wanted, located, pins, finder)
    # What changes least comes first.
    located.sort(key=lambda pin: (pin.kind == "path", pin.name))
    return Resolution(
        pins,
        [sources.read(wanted, pin, finder) for pin in located],
        [pin for pin in pins if pin.layer == "packages" and not wheels(pin.name)],
        dependency_files.hash_files(
            list(_list_dependency_files(tool, located, resolved)), wanted.project.folder
        ),
    )


def _check_git_sources(
    wanted: Requirements, located: Sequence[SourcePin], pins: Sequence[Pin], finder: Finder
) -> None:
    """Check the sources of packages that come from git.

    Only uv follows a git package's own sources, so only an unlocked uv project is checked.
    """
    vouched = {*map(name_of, wanted.packages.named), *dict(wanted.project.indexes.bound)}
    names = {pin.name for pin in pins if pin.layer == "packages"} - vouched
    is_uvs = any(Path(file).name == "pyproject.toml" for file in wanted.project.files)
    indirect = {source.name for source in wanted.packages.indirect_sources}
    for pin in located:
        if pin.kind == "git" and (is_uvs or pin.name in indirect):
            sources.check_git_settings(wanted, pin, finder, names)


def _list_dependency_files(
    tool: Uv, located: Sequence[SourcePin], resolved: Mapping[str, Resolved]
) -> Iterator[Path]:
    for pin in located:
        if pin.kind == "path" and not pin.file:
            folder = (tool.wanted.project.folder / str(pin.place)).resolve()
            needed = [name for name, each in resolved.items() if pin.name in each.parents]
            yield from dependency_files.list_unhashed(tool.files_read, folder, needed)
