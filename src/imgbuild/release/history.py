"""What a registry's tags say of one cell, and the actions that change them.

A cell has a moving tag, `<id>`, and for each image a dated tag, `<id>-<date>-<hash>`. Since few
registries can delete a tag, history is kept in *markers*: tags that are only ever added or moved.

    <id>-before-<date>-<hash>     what `<id>` named before it moved to that image
    <tag>-before-<date>-<hash>    the same for one of the project's tags, where that differs
    <id>-<date>-<hash>-withdrawn  a rollback has withdrawn that image
    <id>-<date>-<hash>-pending    that rollback has not finished
    <tag>-newest-release          the newest release that has had a tag, once the tag has left it
    <id>-<recipe>-inputs          the image that these inputs last gave, where dates cannot tell
    <id>-<source>-inputs          the same for these files, whatever the base was
`-withdrawn` and `-pending` count only while they name the image of their own dated tag. Moving one
to another image clears it.

An image for one of several platforms has only a dated tag, under `<id>-<cpu>`, and two markers. The
index that joins such images then goes through all of the above, as one image would.

    <id>-<cpu>-<source>-part      the newest image that passed for those files and that release
    <id>-<cpu>-<date>-<hash>-gpu  that image has passed on a GPU
"""

import hashlib
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, replace
from typing import cast

from imgbuild.manifest import SHARED_DIGITS

WITHDRAWN, PENDING, ON_GPU, NEWEST_RELEASE = "-withdrawn", "-pending", "-gpu", "-newest-release"
_LONGEST_TAG = 128


@dataclass(frozen=True)
class Upload:
    """Send the image, under no tag. Then decide again: another runner may have been quicker."""


@dataclass(frozen=True)
class Sign:
    digest: str


@dataclass(frozen=True)
class Create:
    """Write a tag unless it exists. Then decide again, from whatever it names."""

    tag: str
    digest: str


@dataclass(frozen=True)
class Point:
    tag: str
    digest: str


Action = Upload | Sign | Create | Point


@dataclass(frozen=True, kw_only=True)
class Sealed:
    """What the manifest of an image says, or the manifests of an index's images."""

    cell: str
    release: str | None = None
    identity: str | None = None  # a hash of its files and settings
    sealed_identity: str | None = None  # the same, with its seal. None before imgbuild 0.6.
    source: str | None = None
    recipe: str | None = None
    values: tuple[tuple[str, str], ...] = ()  # of its row's placeholders
    inputs_and_packages: str | None = None  # its inputs but for the release, and what it installed
    keeps_history: bool = True  # False if imgbuild 0.1 published it


def mark(tag: str, ending: str) -> str:
    """Return the name of a marker about a tag. A long name is cut to fit."""
    if len(tag) + len(ending) > _LONGEST_TAG:
        start = tag[: _LONGEST_TAG - len(ending) - 9]
        tag = f"{start}-{hashlib.sha256(tag.encode()).hexdigest()[:8]}"
    return tag + ending


@dataclass(frozen=True, kw_only=True)
class TagHistory:
    """What a registry holds of one cell."""

    id: str
    tags: Mapping[str, str]  # each tag's digest
    sealed_at: Callable[[str], str]  # when the image with a digest was sealed
    sealed: Callable[[str], Sealed | None]  # None for a digest that is not of imgbuild's making

    def after(self, actions: Iterable[Action]) -> "TagHistory":
        """Return the history as it would be after these actions."""
        written = {each.tag: each.digest for each in actions if isinstance(each, Create | Point)}
        return replace(self, tags=ChainMap(written, cast(MutableMapping[str, str], self.tags)))

    def dated(self, start: str = "") -> list[str]:
        """List the dated tags whose hash starts with `start`, oldest day first."""
        pattern = re.compile(rf"{re.escape(self.id)}-[0-9]{{8}}-(?={start})[0-9a-f]{{12}}")
        return sorted(filter(pattern.fullmatch, self.tags))

    def in_order(self, tags: list[str]) -> list[str]:
        days = [tag.split("-")[-2] for tag in tags]
        order = (
            (day, self.sealed_at(self.tags[tag]) if days.count(day) > 1 else "", tag)
            for day, tag in zip(days, tags, strict=True)
        )
        return [tag for _, _, tag in sorted(order)]

    def before(self, dated: str, tag: str | None = None) -> str:
        """Return the marker for what a tag, by default `<id>`, named before that image."""
        return mark(tag or self.id, f"-before{dated.removeprefix(self.id)}")

    def inputs_marker(self, recipe: str) -> str:
        return f"{self.id}-{recipe}-inputs"

    def naming(self, digest: str | None) -> str | None:
        """Return the dated tag of an image."""
        newest_first = reversed(self.dated()) if digest else ()
        return next((tag for tag in newest_first if self.tags[tag] == digest), None)

    def find_image(self, tag_hash: str, sealed_identity: str | None) -> str | None:
        """Return the dated tag of the image with this identity, whatever its inputs were.

        An index has no identity but its digest, from which its `tag_hash` comes.
        """
        if not sealed_identity:
            return next(iter(self.dated(tag_hash)), None)
        for tag in (tag for tag in self.dated() if tag.endswith(tag_hash[SHARED_DIGITS:])):
            sealed = self.sealed(self.tags[tag])
            if sealed and sealed.sealed_identity == sealed_identity:
                return tag
        return None

    def find_latest_build(self, recipe: str) -> str | None:
        """Return the dated tag of the image that was last pushed for these inputs."""
        if marked := self.naming(self.tags.get(self.inputs_marker(recipe))):
            return marked
        for tag in reversed(self.in_order(self.dated(recipe[:SHARED_DIGITS]))):
            sealed = self.sealed(self.tags[tag])
            if sealed and sealed.recipe == recipe:
                return tag
        return None

    def keeps_history(self, digest: str) -> bool:
        sealed = self.sealed(digest)
        return not sealed or sealed.keeps_history

    def release_of(self, digest: str | None) -> str | None:
        sealed = self.sealed(digest) if digest else None
        return sealed.release if sealed else None

    def is_same_image(self, one: str | None, other: str | None) -> bool:
        """Say whether two digests are one image, under the same seal or under two."""
        if not one or not other or one == other:
            return bool(one) and one == other
        first, second = self.sealed(one), self.sealed(other)
        return bool(first and second and first.identity and first.identity == second.identity)

    def has_marker(self, dated: str, ending: str) -> bool:
        return dated + ending in self.tags and self.tags[dated + ending] == self.tags[dated]

    def withdrawn_images(self) -> dict[str, str]:
        """Return the digest of each image that a rollback has withdrawn, with its dated tag."""
        marked = {self.tags[tag]: tag for tag in self.dated() if self.has_marker(tag, WITHDRAWN)}
        live = self.tags.get(self.id, "")
        sealed = self.sealed(live) if live in marked else None
        if sealed and not sealed.sealed_identity:  # before 0.6, undoing a rollback kept the marker
            del marked[live]
        return marked

    def is_withdrawn(self, digest: str | None) -> bool:
        return digest in self.withdrawn_images()

    def is_barred(self, dated: str) -> bool:
        """Say whether an image is withdrawn, or is a nightly rebuild of a withdrawn image."""
        digest, withdrawn = self.tags[dated], self.withdrawn_images()
        sealed = self.sealed(digest) if withdrawn else None
        if digest in withdrawn or not sealed or sealed.release or digest == self.tags.get(self.id):
            return digest in withdrawn
        if any(self.is_same_image(digest, each) for each in withdrawn):
            return True
        rebuilt = {each.inputs_and_packages for each in map(self.sealed, withdrawn) if each}
        return sealed.inputs_and_packages in rebuilt - {None} and not self.was_live(dated)

    def was_live(self, dated: str) -> bool:
        """Say whether a moving tag has ever named an image, so that the image passed every gate."""
        digest, ending = self.tags[dated], f"-before{dated.removeprefix(self.id)}"
        is_marked = dated + WITHDRAWN in self.tags or any(t.endswith(ending) for t in self.tags)
        return is_marked or digest == self.tags.get(self.id) or not self.keeps_history(digest)

    def earlier_images(self, tag: str, dated: str) -> Iterator[str]:
        """Yield the dated tags of the images that a tag named before this one, the latest first."""
        seen = [dated]
        while (earlier := self._find_previous(tag, seen[-1])) and earlier not in seen:
            seen.append(earlier)
            yield earlier
        if earlier and earlier != seen[-1]:
            # An image was live twice, so its marker was overwritten. Only the dates are left.
            ordered = self.in_order(self.dated())
            for older in reversed(ordered[: min(map(ordered.index, seen))]):
                is_release = bool(self.release_of(self.tags[older]))
                suits = tag == self.id or is_release == bool(self.release_of(self.tags[dated]))
                if suits and (
                    self.before(older) in self.tags or self.before(older, tag) in self.tags
                ):
                    yield older

    def _find_previous(self, tag: str, dated: str) -> str | None:
        for marker in (self.before(dated, tag), self.before(dated)):
            if marker in self.tags:
                return self.naming(self.tags[marker])
        if self.keeps_history(self.tags[dated]):
            return None
        ordered = self.in_order(self.dated())  # imgbuild 0.1 left only the dates to go by
        return next(filter(self.was_live, reversed(ordered[: ordered.index(dated)])), None)
