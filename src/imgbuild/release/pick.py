"""The published tags that serve some GPUs, from their manifests alone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

from imgbuild.errors import BadInput
from imgbuild.manifest import Manifest, from_labels
from imgbuild.model import Platform, Verdict
from imgbuild.oci.registry import Registry
from imgbuild.reference import tables
from imgbuild.release.cosign import Cosign
from imgbuild.spec.own_tags import KEPT_TAG
from imgbuild.support.text import numbers

UNSIGNED = "it has no signature that this key verifies"


@dataclass(frozen=True, kw_only=True)
class Choice:
    tag: str
    verdict: Verdict | None  # None when there is no GPU to judge
    min_driver: str | None = None
    refusal: str | None = None
    is_cpu: bool = False
    starts: bool = True  # False if it is for another platform
    digest: str | None = None  # set if its signature was verified


@dataclass(frozen=True)
class _Published:
    digest: str
    sealed: Manifest
    platform: Platform  # the one that was asked for, if the tag has it


def _published(registry: Registry, platform: Platform) -> dict[str, _Published]:
    def read(tag: str) -> _Published | None:
        raw = registry.manifest(tag)
        manifest = registry.image_manifest(raw.digest, platform) if raw else None
        image = registry.image(manifest) if manifest else None
        sealed = from_labels(image.labels) if image else None
        return _Published(raw.digest, sealed, image.platform) if raw and image and sealed else None

    tags = [tag for tag in registry.tags() if not KEPT_TAG.search(tag)]
    with ThreadPoolExecutor(8) as pool:
        found = {tag: each for tag, each in zip(tags, pool.map(read, tags), strict=True) if each}
    if not found:
        fix = "Check the name, and that `imgbuild matrix publish` has run."
        raise BadInput(f"{registry.name} has no tag that imgbuild published", fix)
    return {tag: each for tag, each in found.items() if not each.sealed.makes_no_claim}


def judge(tag: str, sealed: Manifest, archs: Sequence[str], driver: str | None) -> Choice:
    if sealed.is_cpu:
        return Choice(tag=tag, verdict=None, is_cpu=True)
    supports = [sealed.support(arch) for arch in archs]
    for arch, support in zip(archs, supports, strict=True):
        if not support or support.verdict not in ("native", "jit"):
            verdict = support.verdict if support else "unknown"
            return Choice(tag=tag, verdict=verdict, refusal=f"{arch} is {verdict}")
    known = [support for support in supports if support]
    verdict = "jit" if any(s.verdict == "jit" for s in known) else "native"
    needs = max((s.min_driver for s in known if s.min_driver), key=numbers, default=None)
    refusal = None
    if verdict == "jit" and not sealed.allow_jit:
        refusal = "it would need JIT, which the image does not allow"
    elif driver and needs and not tables.driver_meets(driver, needs):
        refusal = f"it needs driver {needs}"
    return Choice(tag=tag, verdict=verdict if archs else None, min_driver=needs, refusal=refusal)


def choices(
    registry: Registry,
    platform: Platform,
    archs: Sequence[str],
    driver: str | None,
    cosign: Cosign | None,
) -> list[Choice]:
    """Best first: native before JIT, a framework's newer version before its older, and CPU last.

    A project's own tags come before the cell's that names the same image, and old releases later.
    """
    found = _published(registry, platform)
    verifies = cache(cosign.verifies) if cosign else None

    def choose(tag: str) -> Choice:
        each = found[tag]
        if each.platform != platform:
            return Choice(tag=tag, verdict=None, refusal=f"it is for {each.platform}", starts=False)
        choice = judge(tag, each.sealed, archs, driver)
        if not verifies or choice.refusal:
            return choice
        if verifies(each.digest):
            return replace(choice, digest=each.digest)
        return replace(choice, refusal=UNSIGNED)

    def rank(choice: Choice) -> tuple[object, ...]:
        each = found[choice.tag]
        sealed, is_jit = each.sealed, choice.verdict == "jit"
        is_old = found.get(sealed.id, each).digest != each.digest
        newest_first = [-number for number in numbers(sealed.version)]
        order = (sealed.framework, newest_first, sealed.id, choice.tag == sealed.id, choice.tag)
        return choice.is_cpu, is_old, is_jit, *order

    return sorted(map(choose, found), key=rank)


def best(found: Sequence[Choice], *, has_gpus: bool) -> Choice | None:
    """With no tag for the GPUs, the smallest that runs on the CPU will do."""
    serving = (each for each in found if has_gpus and not each.refusal and not each.is_cpu)
    starting = sorted((each for each in found if each.starts), key=lambda each: not each.is_cpu)
    return next(serving, next(iter(starting), None))
