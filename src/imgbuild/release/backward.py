"""Rolling back, as a pure function from a registry's state to actions."""

from collections.abc import Callable, Iterator

from imgbuild.errors import BadInput
from imgbuild.release import forward
from imgbuild.release.decide import Decision, remember
from imgbuild.release.forward import OwnTags
from imgbuild.release.history import WITHDRAWN, Point, TagHistory
from imgbuild.support.text import did_you_mean


def roll_back(
    history: TagHistory, to: str | None, own_tags: Callable[[str], OwnTags] = lambda _: OwnTags()
) -> Decision:
    """Take the tags off the image that `<id>` names. `to` is a dated tag or a day to go to.

    `own_tags` gives the tags that may move, as they read for a digest. `<id>` moves last, so that a
    rollback that is run again after a crash has the same target.
    """
    live = history.tags.get(history.id)
    leaving = history.naming(live)
    target = _named(history, to) if to else leaving and _previous(history, history.id, leaving)
    if not target:
        ordered = [tag for tag in history.dated() if tag != leaving]
        problem = f"{history.id} has no dated tag {to or 'that was live before its present one'}"
        fix = did_you_mean(to or "", ordered) if to and ordered else "Publish a mended image."
        raise BadInput(problem, fix)
    digest, actions = history.tags[target], list[Point]()
    if leaving and live and target != leaving:
        # The image is marked first, so that a nightly run of the same inputs cannot bring it back.
        # Undoing a rollback withdraws nothing.
        is_undoing = history.withdrawn(target)
        actions += remember(history, live) if is_undoing else (Point(leaving + WITHDRAWN, live),)
    places = dict(_places(history, own_tags, live, digest, is_named=bool(to)))
    for tag, place in (places | {history.id: digest}).items():
        if history.tags.get(tag) != place or tag == history.id:
            actions += (*forward.before_leaving(history, tag, place), Point(tag, place))
    return Decision("published", target, tuple(actions))


def _places(
    history: TagHistory,
    own_tags: Callable[[str], OwnTags],
    live: str | None,
    target: str,
    *,
    is_named: bool,
) -> Iterator[tuple[str, str]]:
    """The project's tags that move, each with the digest that it goes to."""
    own, leaving = own_tags(target), own_tags(live or target)
    of_target = [*own.tags.values(), *own.nightly.values()]
    is_release, is_new_content = (
        history.release_of(target),
        not history.is_same_content(live, target),
    )
    for tag in dict.fromkeys([*of_target, *leaving.tags.values(), *leaving.nightly.values()]):
        holder = history.tags.get(tag)
        if tag in own.nightly.values():
            suits = not is_release
        else:
            suits = tag in of_target and bool(is_release or not history.release_of(holder))
        if is_named and suits:
            yield tag, target
        elif holder == live or (is_new_content and history.is_same_content(holder, live)):
            dated = history.naming(holder)
            earlier = dated and _previous(history, tag, dated)
            # A tag that holds {version} has no place on an image of another version.
            if earlier and tag in own_tags(history.tags[earlier]).moving(history.id).values():
                yield tag, history.tags[earlier]
            elif tag in of_target:
                yield tag, target


def _named(history: TagHistory, to: str) -> str | None:
    named = history.in_order([tag for tag in history.dated() if to in (tag, tag.split("-")[-2])])
    allowed = [tag for tag in named if history.was_live(tag)]
    if named and not allowed:
        fix = "Name one that was, or make this one live with `imgbuild matrix publish`."
        raise BadInput(f"{named[-1]} was pushed, but was never live", fix)
    return next(reversed(allowed), None)


def _previous(history: TagHistory, tag: str, dated: str) -> str | None:
    """What a tag named before an image, passing over all that is withdrawn.

    The same content under another name will do only if the tag has named nothing else.
    """
    seen, same = [dated], None
    while (earlier := _one_back(history, tag, seen[-1])) and earlier not in seen:
        if not history.withdrawn(earlier):
            if not history.is_same_content(history.tags[earlier], history.tags[dated]):
                return earlier
            same = same or earlier
        seen.append(earlier)
    return same


def _one_back(history: TagHistory, tag: str, dated: str) -> str | None:
    for place in (history.before(dated, tag), history.before(dated)):
        if place in history.tags:
            return history.naming(history.tags[place])
    if history.keeps_history(history.tags[dated]):
        return None
    ordered = history.in_order(history.dated())  # imgbuild 0.1 left only the dates to go by
    return next(filter(history.was_live, reversed(ordered[: ordered.index(dated)])), None)
