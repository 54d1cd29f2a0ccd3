"""What a registry's tags say of one cell, and the actions that change them.

A cell has a moving tag, `<id>`, and for each image a dated one, `<id>-<date>-<inputs>`. Since few
registries can delete a tag, history is kept in more tags, which are only ever added or moved:

    <id>-before-<date>-<inputs>    what `<id>` named before it moved to that image
    <tag>-before-<date>-<inputs>   the same for one of the project's tags, where that differs
    <id>-<date>-<inputs>-withdrawn a rollback has left that image
    <tag>-newest-release           the newest release that has had a tag, once the tag has left it

An image for one of several platforms has only a dated tag, under `<id>-<cpu>`, and two marks. The
index that joins such images then goes through all of the above, as one image would.

    <id>-<cpu>-<source>-part       the newest image that passed for those files and that release
    <id>-<cpu>-<date>-<inputs>-gpu it has passed on a GPU
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

WITHDRAWN, ON_GPU, NEWEST_RELEASE = "-withdrawn", "-gpu", "-newest-release"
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


@dataclass(frozen=True)
class Sealed:
    """What the manifest of an image says, or those of an index's images."""

    cell: str
    release: str | None = None
    content: str | None = None  # a hash of its inputs, but for its release's name
    keeps_history: bool = True  # False if imgbuild 0.1 published it


def mark(tag: str, ending: str) -> str:
    """The name of a tag that keeps a fact about another. A long one is cut to fit."""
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

    def dated(self, inputs: str = "") -> list[str]:
        """The dated tags, oldest day first. `inputs` is a hash, or the start of one."""
        pattern = rf"{re.escape(self.id)}-[0-9]{{8}}-(?={inputs})[0-9a-f]{{12}}"
        return sorted(tag for tag in self.tags if re.fullmatch(pattern, tag))

    def in_order(self, tags: list[str]) -> list[str]:
        days = [tag.split("-")[-2] for tag in tags]
        order = (
            (day, self.sealed_at(self.tags[tag]) if days.count(day) > 1 else "", tag)
            for day, tag in zip(days, tags, strict=True)
        )
        return [tag for _, _, tag in sorted(order)]

    def before(self, dated: str, tag: str | None = None) -> str:
        """The mark for what a tag named before it moved to that image. By default it is `<id>`."""
        return mark(tag or self.id, f"-before{dated.removeprefix(self.id)}")

    def naming(self, digest: str | None) -> str | None:
        return next((tag for tag in reversed(self.dated()) if self.tags[tag] == digest), None)

    def keeps_history(self, digest: str) -> bool:
        sealed = self.sealed(digest)
        return not sealed or sealed.keeps_history

    def release_of(self, digest: str | None) -> str | None:
        sealed = self.sealed(digest) if digest else None
        return sealed.release if sealed else None

    def is_same_content(self, one: str | None, other: str | None) -> bool:
        """Whether two digests are one image, or differ only in their release's name."""
        if not one or not other or one == other:
            return bool(one) and one == other
        first, second = self.sealed(one), self.sealed(other)
        return bool(first and second and first.content and first.content == second.content)

    def is_marked_withdrawn(self, dated: str) -> bool:
        return any(tag + WITHDRAWN in self.tags for tag in self.dated(dated[-12:]))

    def withdrawn(self, dated: str) -> bool:
        """Whether a rollback has left this image, or its content under another release's name."""
        if self.is_marked_withdrawn(dated):
            return True
        left = (self.tags[tag] for tag in self.dated() if tag + WITHDRAWN in self.tags)
        digest = self.tags.get(dated)
        is_left = any(self.is_same_content(each, digest) for each in left)
        return is_left and not self.is_same_content(self.tags.get(self.id), digest)

    def was_live(self, dated: str) -> bool:
        digest = self.tags[dated]
        is_marked = self.before(dated) in self.tags or dated + WITHDRAWN in self.tags
        return is_marked or digest == self.tags.get(self.id) or not self.keeps_history(digest)
