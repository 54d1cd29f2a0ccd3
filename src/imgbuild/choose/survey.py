"""The catalogue as a whole: extending it, and judging every release in it."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.utils import canonicalize_name

from imgbuild import catalogue, frameworks
from imgbuild.choose.finder import Finder
from imgbuild.choose.framework import FrameworkChoice, choose
from imgbuild.choose.propose import list_releases
from imgbuild.errors import BadInput, ImgbuildError
from imgbuild.model import AMD64, Artifact, Assessment, Requirements, Targets
from imgbuild.reference import tables
from imgbuild.support.text import listing

# Which cuDNN a release gets depends on the oldest GPU that it must support.
_OLD_AND_NEW = ("sm_37", "sm_61", "sm_86")


def _make_choice(framework: str, version: str, arch: str, finder: Finder) -> FrameworkChoice:
    wanted = Requirements(framework=framework, version=version, base="the user's own")
    return choose(wanted, Targets(platform=finder.platform, archs=(arch,)), finder, {})


def measure_release(framework: str, version: str, finder: Finder) -> list[Artifact]:
    archs = _OLD_AND_NEW if finder.platform == AMD64 else ("sm_90",)
    choices = [_make_choice(framework, version, arch, finder) for arch in archs]
    found = [artifact for each in choices for artifact in (*each.build, *each.cuda.measured)]
    if finder.destination:
        for artifact in found:
            catalogue.add(artifact, finder.destination)  # also those that the user's cache had
    return found


def measure_package(name: str, version: str, finder: Finder) -> list[Artifact]:
    if not (found := finder.release(canonicalize_name(name), version)):
        fix = f"Check both. The frameworks are {listing(frameworks.ALL)}."
        raise BadInput(f"the index has no wheel of {name} {version} for {finder.platform}", fix)
    if finder.destination:
        catalogue.add(found, finder.destination)
    return [found]


def survey() -> Iterator[Assessment]:
    """Yield each release, with its verdict for each GPU when that GPU is its target."""
    for name, framework in frameworks.ALL.items():
        for version in list_releases(name) if name == framework.runtime else ():
            try:
                found = {
                    arch: _make_choice(name, version, arch, Finder(online=False)).assessment
                    for arch in tables.DESKTOP_ARCHS
                }
            except ImgbuildError:
                continue  # measured only in part
            yield replace(found["sm_86"], archs={a: each.archs[a] for a, each in found.items()})
