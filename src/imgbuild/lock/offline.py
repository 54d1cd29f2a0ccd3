"""Predicting a row's verdicts with no resolver, from the catalogue and the versions it states."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from imgbuild import catalogue, frameworks
from imgbuild.choose import floating
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import FrameworkChoice
from imgbuild.choose.predict import predict
from imgbuild.errors import Unavailable
from imgbuild.lock.assess import InLock, assess
from imgbuild.lock.lockfile import Layer, Lock, LockResult, Pin
from imgbuild.model import Assessment, Platform, Requirements, Targets
from imgbuild.verdict.required import list_required_names, requirement


def predict_offline(
    wanted: Requirements, targets: Targets, stale: Lock | None, finder: Finder
) -> LockResult:
    refusals, asked = (
        [],
        list(_list_framework_bounds(wanted, targets.platform)) if wanted.floats else [],
    )
    for release in floating.list_candidates(wanted, targets, finder):
        if not all(release in each for each in asked):
            continue
        exact = replace(wanted, version=release)
        choice = predict(exact, targets, stale.versions() if stale else {}, finder, wanted.version)
        if isinstance(choice, Assessment):
            refusals.append(LockResult(release, choice))
            continue
        pins = _list_exact_pins(choice, stale)
        named = {*list_required_names(wanted), *wanted.packages.optional} - {
            *choice.framework.wheel_names
        }
        named |= {source.name or source.place for source in wanted.packages.sources}
        unread = sorted(named - {each.name for each in pins} - {e.name for e in choice.build})
        if named:
            unread.append("its packages' dependencies")
        around = InLock(choice, pins, choice.pythons[0], replace(finder, online=False))
        around.unread += unread
        return LockResult(release, assess(around)[0])
    if not refusals:
        raise Unavailable(f"the catalogue has no release of {wanted.framework} that matches")
    return refusals[0]


def _list_framework_bounds(wanted: Requirements, platform: Platform) -> Iterator[SpecifierSet]:
    """Yield the framework versions that each measured, pinned package allows."""
    framework = frameworks.ALL[wanted.framework]
    for package in map(requirement, wanted.packages.named if framework.wheel_names else ()):
        for known in catalogue.measured(canonicalize_name(package.name), platform):
            if str(package.specifier) == f"=={known.version}":
                stated = map(requirement, known.depends)
                yield from (each.specifier for each in stated if each.name == framework.known_as)


def _list_exact_pins(choice: FrameworkChoice, stale: Lock | None) -> list[Pin]:
    """Return the exact versions from the row, its framework, or a stale lockfile."""
    packages, language = choice.wanted.packages, choice.framework.language
    stated: list[tuple[str, Layer]] = [
        *((text, "cuda") for text in choice.cuda.requirements),
        *(
            (text, "large")
            for each in choice.build
            for text in each.depends
            if language == "python"
        ),
        *((text, "packages") for text in packages.named if language != "node"),
    ]
    before = {pin.name: pin for pin in (stale.pypi if stale else ())}
    pins, seen = {}, catalogue.remembered_names()
    for text, layer in stated:
        name, specifier = canonicalize_name(requirement(text).name), requirement(text).specifier
        exact = [s.version for s in specifier if s.operator == "==" and "*" not in s.version]
        if layer == "cuda":  # of NVIDIA's wheels, a prefix such as 12.4.* tells enough
            exact = [s.version.removesuffix(".*") for s in specifier if s.operator == "=="]
        if name in packages.without:
            continue
        if name in before and specifier.contains(before[name].version):
            pins[name] = before[name]
        elif exact:
            find = catalogue.measured if name in seen else catalogue.builds
            builds = find(name, choice.targets.platform)
            known = [each.sha256 for each in builds if Version(each.version) == Version(exact[0])]
            if known or layer != "large":
                hashes = (*known, "0" * 64)  # a pin needs one, and this one matches no file
                pins[name] = Pin(name=name, version=exact[0], layer=layer, sha256=hashes)
    return list(pins.values())
