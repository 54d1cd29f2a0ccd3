"""Which of a cell's tags may move to a new image. A tag never goes back to an older release."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from imgbuild.model import RELEASE
from imgbuild.model.versions import stable_version_of, version_of
from imgbuild.release.history import NEWEST_RELEASE, Point, TagHistory, mark


@dataclass(frozen=True, kw_only=True)
class OwnTags:
    """The project's tags for one image."""

    release: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)  # as the row has each, and as it reads
    nightly: Mapping[str, str] = field(default_factory=dict)  # the same for `nightly_tags`
    of_releases: Sequence[str] = ()  # the row's tags that hold {release}, as it has them

    @property
    def fixed(self) -> list[str]:
        """The tags that hold this release's name. They are written once, and never move."""
        return [tag for written, tag in self.tags.items() if RELEASE in written]

    def moving(self, cell_id: str) -> dict[str, str]:
        """The tags that this run would move, `<id>` first."""
        own = {written: tag for written, tag in self.tags.items() if RELEASE not in written}
        return {cell_id: cell_id, **own, **({} if self.release else self.nightly)}


def why_it_stays(history: TagHistory, own: OwnTags, written: str, digest: str) -> str | None:
    """The reason for which one of the moving tags may not move to an image, if there is one."""
    tag, version = own.moving(history.id)[written], version_of(own.release)
    if not own.release:
        follows_nights = written == history.id or written in own.nightly
        named = None if follows_nights else _release_at(history, own, tag)
        return named and f"it names release {named}, and this run is no release"
    if not version:
        return None
    if version.is_prerelease and "{commit}" not in written:
        return f"{own.release} is a pre-release"
    marked = history.tags.get(mark(tag, NEWEST_RELEASE))
    if marked == digest:
        return f"it has had {own.release} before, and has moved on"
    had = [_release_at(history, own, tag), history.release_of(marked)]
    if "{" not in written:  # every stable release has had it, with no mark before imgbuild 0.5
        had.append(_newer_release(history, own, version))
    newer = (name for name in had if (stable_version_of(name) or version) > version)
    return next((f"the newer release {name} has had it" for name in newer), None)


def before_leaving(history: TagHistory, tag: str, to: str) -> tuple[Point, ...]:
    """Mark the release that a tag names, if the tag is to go to no newer one."""
    holder, place = history.tags.get(tag), mark(tag, NEWEST_RELEASE)
    version = stable_version_of(history.release_of(holder))
    if not holder or not version:
        return ()
    others = (stable_version_of(history.release_of(d)) for d in (to, history.tags.get(place)))
    return () if any(each and each >= version for each in others) else (Point(place, holder),)


def _release_at(history: TagHistory, own: OwnTags, tag: str) -> str | None:
    """The release that a tag names. Another tool's image is known by its release's tag."""
    digest = history.tags.get(tag)
    if not digest or history.sealed(digest):
        return history.release_of(digest)
    named = (name for _, name, other in _releases(history, own) if history.tags[other] == digest)
    return next(named, None)


def _newer_release(history: TagHistory, own: OwnTags, than: Version) -> str | None:
    for version, _, tag in _releases(history, own):
        sealed = history.sealed(history.tags[tag]) if version > than else None
        if sealed and sealed.cell == history.id and stable_version_of(sealed.release) == version:
            return sealed.release
    return None


def _releases(history: TagHistory, own: OwnTags) -> Iterator[tuple[Version, str, str]]:
    """Each tag that reads as a stable release's, newest first, after its version and name."""
    found = []
    for written in own.of_releases:
        pattern = re.escape(written).replace(re.escape(RELEASE), "(.+?)")
        pattern = re.sub(r"\\\{\w+\\\}", ".+", pattern)
        for match in filter(None, (re.fullmatch(pattern, tag) for tag in history.tags)):
            if version := stable_version_of(match[1]):
                found.append((version, match[1], match[0]))
    return iter(sorted(found, reverse=True))
