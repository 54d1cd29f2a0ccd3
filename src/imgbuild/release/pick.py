"""The published tags that serve some GPUs, from their manifests alone."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from imgbuild.errors import BadInput
from imgbuild.manifest import Manifest
from imgbuild.model import Verdict
from imgbuild.oci.registry import Registry
from imgbuild.reference import tables
from imgbuild.release.cosign import Cosign
from imgbuild.release.tags import sealed_in
from imgbuild.support.text import numbers

UNSIGNED = "it has no signature that this key verifies"
_NOT_MOVING = re.compile(r"-[0-9]{8}-[0-9a-f]{12}(-withdrawn)?$|-[0-9a-f]{12}-unsealed$|^sha256-")


@dataclass(frozen=True, kw_only=True)
class Choice:
    tag: str
    verdict: Verdict | None  # None when there is no GPU to judge
    min_driver: str | None = None
    refusal: str | None = None
    digest: str | None = None  # set if its signature was verified


def _published(registry: Registry, cosign: Cosign | None) -> dict[str, tuple[str, Manifest]]:
    """Each moving tag's reference and manifest. What is verified is read by its digest."""

    def read(tag: str) -> tuple[str, Manifest] | None:
        reference = registry.digest(tag) if cosign else tag
        sealed = sealed_in(registry, reference) if reference else None
        return (reference, sealed) if reference and sealed else None

    tags = [tag for tag in registry.tags() if not _NOT_MOVING.search(tag)]
    with ThreadPoolExecutor(8) as pool:
        found = {tag: each for tag, each in zip(tags, pool.map(read, tags), strict=True) if each}
    if not found:
        fix = "Check the name, and that `imgbuild matrix publish` has run."
        raise BadInput(f"{registry.name} has no tag that imgbuild published", fix)
    return found


def judge(tag: str, sealed: Manifest, archs: Sequence[str], driver: str | None) -> Choice:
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
    registry: Registry, archs: Sequence[str], driver: str | None, cosign: Cosign | None
) -> list[Choice]:
    """Best first: native before JIT, and a framework's newer version before its older."""
    found = _published(registry, cosign)

    def choose(tag: str) -> Choice:
        reference, sealed = found[tag]
        choice = judge(tag, sealed, archs, driver)
        if not cosign or choice.refusal:
            return choice
        if cosign.verifies(reference):
            return replace(choice, digest=reference)
        return replace(choice, refusal=UNSIGNED)

    def rank(choice: Choice) -> tuple[bool, str, list[int], str]:
        sealed = found[choice.tag][1]
        newest_first = [-number for number in numbers(sealed.version)]
        return choice.verdict == "jit", sealed.framework, newest_first, choice.tag

    return sorted(map(choose, found), key=rank)
