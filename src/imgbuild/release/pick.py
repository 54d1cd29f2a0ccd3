"""The published tags that support some GPUs, from their manifests alone."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest

from imgbuild.errors import BadInput
from imgbuild.manifest import Manifest, from_labels
from imgbuild.model import Platform, Verdict
from imgbuild.model.versions import stable_version_of
from imgbuild.oci.registry import Registry
from imgbuild.reference import tables
from imgbuild.release import tags
from imgbuild.release.cosign import Cosign
from imgbuild.spec.own_tags import KEPT_TAG
from imgbuild.support.text import numbers

_OLDER_TAGS = 20  # how many are read, besides the newest of each form
UNSIGNED = "it has no signature that this key verifies"


@dataclass(frozen=True, kw_only=True)
class Choice:
    tag: str
    verdict: Verdict | None  # None when there is no GPU to judge
    min_driver: str | None = None
    refusal: str | None = None
    is_cpu: bool = False
    is_nightly: bool = False
    starts: bool = True  # False if it is for another platform, or is withdrawn
    digest: str | None = None  # set if its signature was verified


@dataclass(frozen=True)
class _Published:
    digest: str
    sealed: Manifest
    platform: Platform  # the one that was asked for, if the tag has it


@dataclass(frozen=True)
class Listing:
    choices: list[Choice]  # best first
    unread: int  # how many older tags were left out


def _choose_tags_to_read(names: Sequence[str], ids: Collection[str]) -> list[str]:
    """Return each `<id>`, and the newest tags of each form, such as 1.2.3-cpu and 1.2.4-cpu.

    Docker Hub counts each image that is read as a pull, and allows 100 in six hours.
    """
    forms = defaultdict(list)
    for tag in sorted(names, key=numbers, reverse=True):
        forms[tag if tag in ids else re.sub("[0-9a-f]{7,}|[0-9]+", "0", tag)].append(tag)
    rounds = [list(filter(None, each)) for each in zip_longest(*forms.values())]
    newest, older = next(iter(rounds), []), [tag for each in rounds[1:] for tag in each]
    return [*newest, *older[:_OLDER_TAGS]]


def _read_tags(
    registry: Registry, platform: Platform, *, every: bool
) -> tuple[dict[str, _Published], int]:
    """Read the manifests of a repository's tags. Return them, and how many tags were left out."""
    names = registry.tags()
    dated = filter(None, (re.fullmatch(r"(.+)-[0-9]{8}-[0-9a-f]{12}", name) for name in names))
    ids, public = {m[1] for m in dated}, [name for name in names if not KEPT_TAG.search(name)]
    chosen = public if every else _choose_tags_to_read(public, ids)

    def read(digest: str) -> _Published | None:
        manifest = registry.image_manifest(digest, platform)
        image = registry.image(manifest) if manifest else None
        sealed = from_labels(image.labels) if image else None
        return _Published(digest, sealed, image.platform) if image and sealed else None

    with ThreadPoolExecutor(8) as pool:
        digests = dict(zip(chosen, pool.map(registry.digest, chosen), strict=True))
        distinct = sorted(set(filter(None, digests.values())))
        images = dict(zip(distinct, pool.map(read, distinct), strict=True))
    published = {tag: image for tag, d in digests.items() if d and (image := images[d])}
    if not published:
        fix = "Check the name, and that `imgbuild matrix publish` has run."
        raise BadInput(f"{registry.name} has no tag that imgbuild published", fix)
    for_gpus = {tag: each for tag, each in published.items() if not each.sealed.makes_no_claim}
    return for_gpus, len(public) - len(chosen)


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


def list_choices(
    registry: Registry,
    platform: Platform,
    archs: Sequence[str],
    driver: str | None,
    cosign: Cosign | None,
    *,
    every: bool = False,
) -> Listing:
    """Rank the tags: releases before nightly images, native before JIT, and CPU images last.

    Then a framework's newer version comes before its older one, and a project's own tags before
    the `<id>` that names the same image. With `every`, the oldest releases are read too.
    """
    published, unread = _read_tags(registry, platform, every=every)
    verifies = cache(cosign.verifies) if cosign else None
    history = tags.read_history(registry, "")
    cell_ids = {each.sealed.id for each in published.values()}
    withdrawn = {d for id_ in cell_ids for d in replace(history, id=id_).withdrawn_images()}
    usable = {tag: each for tag, each in published.items() if each.digest not in withdrawn}
    current = {_find_current_image(usable, id_) for id_ in cell_ids}

    def choose(tag: str) -> Choice:
        each = published[tag]
        if tag not in usable:
            return Choice(
                tag=tag, verdict=None, refusal="a rollback has withdrawn it", starts=False
            )
        if each.platform != platform:
            return Choice(tag=tag, verdict=None, refusal=f"it is for {each.platform}", starts=False)
        choice = replace(judge(tag, each.sealed, archs, driver), is_nightly=not each.sealed.release)
        if not verifies or choice.refusal:
            return choice
        if verifies(each.digest):
            return replace(choice, digest=each.digest)
        return replace(choice, refusal=UNSIGNED)

    def rank(choice: Choice) -> tuple[object, ...]:
        each = published[choice.tag]
        sealed, is_old, is_jit = each.sealed, each.digest not in current, choice.verdict == "jit"
        kind = (choice.is_cpu, not sealed.release, not stable_version_of(sealed.release))
        software = (sealed.framework, _make_sort_key(sealed.version), sealed.id)
        release = _make_sort_key(sealed.release or "")
        return *kind, is_old, is_jit, *software, release, choice.tag == sealed.id, choice.tag

    return Listing(sorted(map(choose, published), key=rank), unread)


def _make_sort_key(version: str) -> list[int]:
    return [*(-number for number in numbers(version)), 1]


def _find_current_image(published: Mapping[str, _Published], cell_id: str) -> str | None:
    """Return the digest of a cell's current release. Without any, it is what `<id>` names."""
    live = published.get(cell_id)
    if not (live and live.sealed.release):
        own = (each for each in published.values() if each.sealed.id == cell_id)
        versions = {e.digest: v for e in own if (v := stable_version_of(e.sealed.release))}
        if versions:
            return max(versions, key=versions.__getitem__)
    return live.digest if live else None


def choose_best(choices: Sequence[Choice], *, has_gpus: bool) -> Choice | None:
    """Return the tag to run. With none for the GPUs, the smallest that runs on the CPU will do."""
    serving = (each for each in choices if has_gpus and not each.refusal and not each.is_cpu)
    starting = (each for each in choices if each.starts)
    on_cpu = min(starting, key=lambda each: (each.is_nightly, not each.is_cpu), default=None)
    return next(serving, on_cpu)
