"""Which of a cell's tags may move to a new image. A tag never goes back to an older release."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from imgbuild.model import RELEASE
from imgbuild.model.placeholders import names_one_build
from imgbuild.model.versions import stable_version_of, version_of
from imgbuild.release.history import NEWEST_RELEASE, Point, TagHistory, mark
from imgbuild.spec.own_tags import KEPT_TAG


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
        """Return the tags that this run would move, `<id>` first."""
        own = {written: tag for written, tag in self.tags.items() if RELEASE not in written}
        return {cell_id: cell_id, **own, **({} if self.release else self.nightly)}


def explain_why_tag_stays(
    history: TagHistory, own: OwnTags, written: str, digest: str
) -> str | None:
    """Return the reason for which one of the moving tags may not move to an image, if any."""
    tag, version = own.moving(history.id)[written], version_of(own.release)
    if owner := find_owning_release(history, own.of_releases, tag):
        return f"it is the fixed tag of release {owner}"
    if not own.release:
        follows_nights = written == history.id or written in own.nightly
        named = None if follows_nights else _find_release_at(history, own, tag)
        return named and f"it names release {named}, and this run is no release"
    if not version:
        versioned = None if names_one_build(written) else _find_any_versioned_release(history, own)
        return versioned and f"{own.release} is no version, and release {versioned} is one"
    if version.is_prerelease and not names_one_build(written):
        return f"{own.release} is a pre-release"
    if history.tags.get(mark(tag, NEWEST_RELEASE)) == digest:
        return f"it has had {own.release} before, and has moved on"
    is_withdrawn = history.is_withdrawn(history.tags.get(tag))
    had = [
        None if is_withdrawn else _find_release_at(history, own, tag),
        _find_marked_release(history, tag),
    ]
    if "{" not in written:  # every stable release has had it, with no marker before imgbuild 0.5
        had.append(_find_newer_release(history, own, version))
    newer = (name for name in had if (stable_version_of(name) or version) > version)
    return next((f"the newer release {name} has had it" for name in newer), None)


def find_owning_release(history: TagHistory, templates: Sequence[str], tag: str) -> str | None:
    """Return the release whose own tag this is. `{major}.{minor}` can spell the same tag."""
    release = history.release_of(history.tags.get(tag)) if templates else None
    is_own = release and any(
        make_tag_pattern(each, re.escape(release)).fullmatch(tag) for each in templates
    )
    return release if is_own else None


def find_release(history: TagHistory, templates: Sequence[str], name: str) -> str | None:
    """Return the digest that has this release's own tag. `templates` are the row's such tags."""
    for template in templates:
        for tag in filter(make_tag_pattern(template, re.escape(name)).fullmatch, history.tags):
            sealed = history.sealed(history.tags[tag])
            if sealed and (sealed.cell, sealed.release) == (history.id, name):
                return history.tags[tag]
    return None


def plan_release_marker(history: TagHistory, tag: str, to: str) -> tuple[Point, ...]:
    """Mark the release that a tag names, if the tag is to go to no newer one."""
    holder = history.tags.get(tag)
    version = stable_version_of(history.release_of(holder))
    if not holder or not version or history.is_withdrawn(holder):
        return ()
    others = map(stable_version_of, (history.release_of(to), _find_marked_release(history, tag)))
    if any(each and each >= version for each in others):
        return ()
    return (Point(mark(tag, NEWEST_RELEASE), holder),)


def _find_marked_release(history: TagHistory, tag: str) -> str | None:
    """Return the newest release that has had a tag and left it, passing over withdrawn ones."""
    marked, withdrawn = history.tags.get(mark(tag, NEWEST_RELEASE)), history.withdrawn_images()
    if marked not in withdrawn:
        return history.release_of(marked)
    earlier = (history.tags[dated] for dated in history.earlier_images(tag, withdrawn[marked]))
    names = (history.release_of(digest) for digest in earlier if digest not in withdrawn)
    return next(filter(stable_version_of, names), None)


def _find_release_at(history: TagHistory, own: OwnTags, tag: str) -> str | None:
    """Return the release that a tag names. Another tool's image is known by its release's tag."""
    digest = history.tags.get(tag)
    if not digest or history.sealed(digest):
        return history.release_of(digest)
    stable = (each for each in _list_releases(history, own) if not each[0].is_prerelease)
    return next((name for _, name, other in stable if history.tags[other] == digest), None)


def _find_newer_release(history: TagHistory, own: OwnTags, than: Version) -> str | None:
    for version, _, tag in _list_releases(history, own):
        sealed = history.sealed(history.tags[tag]) if version > than else None
        is_ours = (
            sealed and sealed.cell == history.id and stable_version_of(sealed.release) == version
        )
        if sealed and is_ours and not history.is_withdrawn(history.tags[tag]):
            return sealed.release
    return None


def _find_any_versioned_release(history: TagHistory, own: OwnTags) -> str | None:
    """Return a release of the repository whose name is a version, if the repository has one."""
    for _, name, tag in _list_releases(history, own):
        sealed = history.sealed(history.tags[tag])
        if not sealed or sealed.release == name:
            return name
    moving = own.moving(history.id).values()
    holders = (
        history.tags.get(each) for tag in moving for each in (tag, mark(tag, NEWEST_RELEASE))
    )
    return next(filter(version_of, map(history.release_of, holders)), None)


def _list_releases(history: TagHistory, own: OwnTags) -> Iterator[tuple[Version, str, str]]:
    """Yield the version, name and tag of each tag that reads as a release's, newest first."""
    releases = []
    for template in own.of_releases:
        for match in filter(None, map(make_tag_pattern(template, "(.+?)").fullmatch, history.tags)):
            if (version := version_of(match[1])) and not KEPT_TAG.search(match[0]):
                releases.append((version, match[1], match[0]))
    return iter(sorted(releases, reverse=True))


def make_tag_pattern(template: str, release: str) -> re.Pattern[str]:
    """Make a pattern of one of the row's tags, with the pattern `release` for its {release}."""
    pattern = re.escape(template).replace(re.escape(RELEASE), release)
    return re.compile(re.sub(r"\\\{[^}]+\\\}", ".+", pattern))
