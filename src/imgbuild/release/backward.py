"""Rolling back, as pure functions from a registry's state to a plan."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from imgbuild.errors import BadInput
from imgbuild.release import forward
from imgbuild.release.decide import remember
from imgbuild.release.forward import OwnTags
from imgbuild.release.history import PENDING, WITHDRAWN, Point, TagHistory
from imgbuild.support.text import did_you_mean

# Gives the project's tags that may move, as they read for a digest.
TagsOf = Callable[[str], OwnTags]


@dataclass(frozen=True, kw_only=True)
class Rollback:
    """The writes of one rollback. Planning it again after any of them gives the rest.

    `begin` says which image is being withdrawn, since `<id>` no longer tells once it has moved.
    `end` clears that marker, after every repository has followed `actions`.
    """

    withdrawn: str | None  # the dated tag of the image that it withdraws
    begin: tuple[Point, ...] = ()
    actions: tuple[Point, ...]
    end: tuple[Point, ...] = ()
    moving_tags: tuple[str, ...]  # all that it has looked at, whether they move or not
    stuck: tuple[tuple[str, str], ...] = ()  # the tags that stay on a withdrawn image, with why


def plan_rollback(history: TagHistory, tags_of: TagsOf) -> Rollback:
    """Withdraw the image that `<id>` names, or finish the rollback that has not finished."""
    leaving = find_unfinished_rollback(history) or history.naming(history.tags.get(history.id))
    target = leaving and _find_previous_image(history, history.id, leaving)
    if not leaving or not target:
        problem = f"{history.id} has no dated tag for a previous image"
        raise BadInput(problem, "Publish a corrected image.")
    plan = _withdraw(
        history, tags_of, leaving, _list_other_seals(history, tags_of, leaving, target)
    )
    begin = Point(leaving + PENDING, history.tags[leaving])
    return replace(plan, begin=(begin,), end=(Point(begin.tag, history.tags[target]),))


def find_unfinished_rollback(history: TagHistory) -> str | None:
    """Return the image whose rollback has not finished, unless a later image was published."""
    live = history.naming(history.tags.get(history.id))
    pending = (dated for dated in reversed(history.dated()) if history.has_marker(dated, PENDING))
    return next(
        (d for d in pending if live in (d, _find_previous_image(history, history.id, d))), None
    )


def has_just_rolled_back(history: TagHistory) -> bool:
    """Say whether a finished rollback has left `<id>` on the image that it names now."""
    markers = (dated for dated in history.dated() if not history.has_marker(dated, PENDING))
    live = history.tags.get(history.id)
    return any(history.tags.get(dated + PENDING, "") == live for dated in markers)


def plan_withdrawal(history: TagHistory, tags_of: TagsOf, release: str) -> Rollback:
    """Withdraw one release, whether or not `<id>` names it."""
    if not (leaving := _find_release(history, tags_of, release)):
        fix = "Name one that `imgbuild matrix publish --release` has published."
        raise BadInput(f"{history.id} has no release {release}", fix)
    seals = _list_other_seals(history, tags_of, leaving, None)
    nights = [dated for dated in seals if not history.release_of(history.tags[dated])]
    return _withdraw(history, tags_of, leaving, nights)


def plan_return(history: TagHistory, tags_of: TagsOf, to: str) -> Rollback:
    """Go to a dated tag, a day or a release. Going to a withdrawn image restores that image."""
    target, live = _find_target(history, tags_of, to), history.tags.get(history.id)
    digest, leaving = history.tags[target], history.naming(live)
    markers = list[Point]()
    is_restoring = history.has_marker(target, WITHDRAWN)
    if leaving and live and target != leaving:
        markers += remember(history, live) if is_restoring else [Point(leaving + WITHDRAWN, live)]
    own, is_release = tags_of(digest), history.release_of(digest)
    places = {tag: digest for tag in own.nightly.values() if not is_release}
    for tag in own.tags.values():
        if is_release or not history.release_of(history.tags.get(tag)):
            places[tag] = digest
    places[history.id] = digest
    left = [leaving] if leaving and target != leaving else []
    plan = _plan(history, tags_of, markers, left, places)
    # The markers are cleared last, so that a second run after a failure is still a restoration.
    others = (history.tags[dated] for dated in reversed(history.dated()))
    other = next((each for each in (live, *others) if each and each != digest), None)
    cleared = [e for e in (PENDING, WITHDRAWN) if other and history.has_marker(target, e)]
    actions = (*plan.actions, *(Point(target + ending, str(other)) for ending in cleared))
    withdrawn = None if is_restoring else next(iter(left), None)
    return replace(plan, actions=actions, withdrawn=withdrawn)


def _withdraw(history: TagHistory, tags_of: TagsOf, leaving: str, seals: list[str]) -> Rollback:
    # The markers come first, so that no nightly run can bring the image back meanwhile.
    markers = [Point(dated + WITHDRAWN, history.tags[dated]) for dated in (leaving, *seals)]
    return _plan(history, tags_of, markers, [leaving, *seals], {})


def _plan(
    history: TagHistory,
    tags_of: TagsOf,
    markers: list[Point],
    left: list[str],
    places: dict[str, str],
) -> Rollback:
    """Move the tags of `places` there, and take every other tag off the `left` images."""
    marked, actions, stuck = history.after(markers), list(markers), []
    digests = {history.tags[dated] for dated in left} | history.withdrawn_images().keys()
    own = _list_moving_tags(tags_of, [*(history.tags[dated] for dated in left), *places.values()])
    for tag in (*own, history.id):
        holder = history.tags.get(tag)
        if not (place := places.get(tag)) and holder not in digests:
            continue
        if release := forward.find_owning_release(
            history, tags_of(str(place or holder)).of_releases, tag
        ):
            stuck += [(tag, f"it is the fixed tag of release {release}")] * (holder in digests)
        elif not (place := place or _find_previous_digest(marked, tags_of, tag, str(holder))):
            stuck.append((tag, "it has named no earlier image"))
        elif place != holder:
            actions += (*forward.plan_release_marker(marked, tag, place), Point(tag, place))
    return Rollback(
        withdrawn=next(iter(left), None),
        actions=tuple(actions),
        moving_tags=(*own, history.id),
        stuck=tuple(stuck),
    )


def _list_moving_tags(tags_of: TagsOf, digests: Iterable[str]) -> list[str]:
    every = map(tags_of, dict.fromkeys(digests))
    return list(
        dict.fromkeys(t for own in every for t in (*own.tags.values(), *own.nightly.values()))
    )


def _list_other_seals(
    history: TagHistory, tags_of: TagsOf, leaving: str, target: str | None
) -> list[str]:
    """List the dated tags under which the moving tags have named the same image as `leaving`."""
    digest, seals = history.tags[leaving], list[str]()
    for tag in (history.id, *_list_moving_tags(tags_of, [digest])):
        holder = history.tags.get(tag)
        if history.is_same_image(holder, digest) and (dated := history.naming(holder)):
            for each in (dated, *history.earlier_images(tag, dated)):
                if history.is_same_image(history.tags[each], digest):
                    seals.append(each)
                elif not history.is_withdrawn(history.tags[each]):
                    break
    return [dated for dated in dict.fromkeys(seals) if dated not in (leaving, target)]


def _find_previous_image(history: TagHistory, tag: str, dated: str) -> str | None:
    """Return what a tag named before an image, passing over all that is withdrawn.

    The same image under another seal will do only if the tag has named nothing else.
    """
    withdrawn, same_image = history.withdrawn_images(), None
    for earlier in history.earlier_images(tag, dated):
        if history.tags[earlier] not in withdrawn:
            if not history.is_same_image(history.tags[earlier], history.tags[dated]):
                return earlier
            same_image = same_image or earlier
    return same_image


def _find_previous_digest(
    history: TagHistory, tags_of: TagsOf, tag: str, holder: str
) -> str | None:
    """Return the last image that a tag named, that is not withdrawn, and that the tag suits."""
    withdrawn, dated = history.withdrawn_images(), history.naming(holder)
    for earlier in history.earlier_images(tag, dated) if dated else ():
        if (digest := history.tags[earlier]) not in withdrawn:
            # A tag that holds a version has no place on an image of another version.
            return digest if tag in tags_of(digest).moving(history.id).values() else None
    return None


def _find_release(history: TagHistory, tags_of: TagsOf, name: str) -> str | None:
    """Return a release's dated tag. Without a tag of its own, each image's manifest is read."""
    dated_tags = history.dated()
    templates = tags_of(history.tags[dated_tags[-1]]).of_releases if dated_tags else ()
    if dated := history.naming(forward.find_release(history, templates, name)):
        return dated
    named = [
        tag for tag in dated_tags if not templates and history.release_of(history.tags[tag]) == name
    ]
    return next(filter(history.was_live, reversed(history.in_order(named))), None)


def _find_target(history: TagHistory, tags_of: TagsOf, to: str) -> str:
    named = history.in_order([tag for tag in history.dated() if to in (tag, tag.split("-")[-2])])
    release = None if to in named else _find_release(history, tags_of, to)
    if target := release or next(filter(history.was_live, reversed(named)), None):
        return target
    if named:
        fix = (
            "Name an image that has been live, or make this image live with `imgbuild matrix "
            "publish`."
        )
        raise BadInput(f"{named[-1]} was pushed, but was never live", fix)
    fix = did_you_mean(to, history.dated()) if history.dated() else "Publish an image first."
    raise BadInput(f"{history.id} has no release, day or dated tag {to}", fix)
