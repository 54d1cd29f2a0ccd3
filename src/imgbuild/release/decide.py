"""Publishing, as pure functions from a registry's state to actions.

Actions are ordered so that a crash between any two leaves a state that is safe to resume from.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from imgbuild.release import forward
from imgbuild.release.forward import OwnTags
from imgbuild.release.history import ON_GPU, Action, Create, Point, Sign, TagHistory, Upload

State = Literal[
    "failed",
    "unbuilt",
    "unsigned",
    "taken",  # one of its release's tags names another image
    "uploading",
    "unchanged",
    "withdrawn",
    "dated",  # only its dated tag was asked for
    "held",
    "published",
]


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """What this machine knows of the image that is to be published."""

    tag_hash: str  # the end of its dated tag
    sealed_identity: str | None = None  # None if `tag_hash` alone tells it from other images
    recipe: str | None = None  # the inputs that gave it here, if it was built or tested here
    source: str | None = None  # the files among those inputs
    failed: bool = False
    is_here: bool = False  # the image passed here, and the cache or the engine still has it
    digest: str | None = None  # set once the registry has the image that was tested here
    gpu_tested: bool = False


@dataclass(frozen=True)
class Decision:
    state: State
    dated: str
    actions: tuple[Action, ...] = ()
    staying: tuple[tuple[str, str], ...] = ()  # the tags that do not move, each with why


def publish(
    history: TagHistory,
    candidate: Candidate,
    *,
    today: str,
    require_gpu: bool,
    dated_only: bool = False,
    is_signed: Callable[[str], bool] | None = None,
    own_tags: Callable[[str], OwnTags] = lambda _: OwnTags(),
) -> Decision:
    """Decide the next actions. After those of the state "uploading", decide again.

    `is_signed` is given when images must be signed. `own_tags` gives the tags for a digest.
    """
    pushed = history.find_image(candidate.tag_hash, candidate.sealed_identity)
    dated = pushed or f"{history.id}-{today}-{candidate.tag_hash}"
    digest = history.tags[pushed] if pushed else candidate.digest
    if candidate.failed:
        return Decision("failed", dated)
    if not digest:
        sendable = candidate.is_here
        return Decision("uploading", dated, (Upload(),)) if sendable else Decision("unbuilt", dated)
    if not pushed and dated in history.tags:
        return Decision("taken", dated, staying=((dated, "it names another image"),))

    actions: tuple[Action, ...] = ()
    if pushed and candidate.recipe and history.find_latest_build(candidate.recipe) != pushed:
        actions = (Point(history.inputs_marker(candidate.recipe), digest),)
    if pushed and candidate.source:  # a machine with no engine finds the image by its files
        marker = history.inputs_marker(candidate.source)
        is_found = history.tags[marker] == digest if marker in history.tags else not actions
        actions += () if is_found else (Point(marker, digest),)
    if pushed and history.is_barred(pushed):
        return Decision("withdrawn", dated, actions)
    # An image that was pushed before is the same as ours if it has our identity. Only then do our
    # tests say anything of it.
    ours = bool(candidate.sealed_identity) or digest == candidate.digest
    if is_signed and not is_signed(digest):
        if not ours:
            return Decision("unsigned", dated)
        actions += (Sign(digest),)
    if not pushed:
        return Decision("uploading", dated, (*actions, Create(dated, digest)))

    if dated_only:
        return Decision("dated", dated, actions)
    is_live = history.tags.get(history.id) == digest
    own = own_tags(digest)
    is_let_through = is_live or any(history.tags.get(tag) == digest for tag in own.fixed)
    if require_gpu and not (is_let_through or (ours and candidate.gpu_tested)):
        return Decision("held", dated, actions)
    # A release's own tags come first, so that of two runners only the one that has them moves any.
    for tag in own.fixed:
        if history.tags.get(tag, digest) != digest:
            return Decision("taken", dated, staying=((tag, "it names another image"),))
    if unclaimed := [tag for tag in own.fixed if tag not in history.tags]:
        return Decision("uploading", dated, (*actions, Create(unclaimed[0], digest)))
    moves, staying = _plan_moves(history, own, dated)
    return Decision("published" if moves else "unchanged", dated, (*actions, *moves), staying)


def _plan_moves(
    history: TagHistory, own: OwnTags, dated: str
) -> tuple[list[Action], tuple[tuple[str, str], ...]]:
    """Return the actions that bring the moving tags to an image, and the tags that stay."""
    digest, actions, staying = history.tags[dated], list[Action](), []
    before_cells = history.tags.get(history.before(dated))
    for written, tag in own.moving(history.id).items():
        if (holder := history.tags.get(tag)) == digest:
            continue
        if why := forward.explain_why_tag_stays(history, own, written, digest):
            staying.append((tag, why))
            continue
        actions += forward.plan_release_marker(history, tag, digest)
        place = history.before(dated, tag)
        if holder and tag == history.id:
            actions += (*remember(history, holder), Point(place, holder))
            before_cells = holder
        elif holder and (holder != before_cells or place in history.tags):
            actions.append(Point(place, holder))
        actions.append(Point(tag, digest))
    return actions, tuple(staying)


def remember(history: TagHistory, live: str) -> tuple[Point, ...]:
    """Mark a cell's first image as having been live. It has no mark, as nothing came before it."""
    dated = history.naming(live)
    if dated and history.before(dated) not in history.tags and history.keeps_history(live):
        return (Point(history.before(dated), live),)
    return ()


def make_part_tag(key: str, source: str) -> str:
    return f"{key}-{source}-part"


def offer(
    history: TagHistory,
    candidate: Candidate,
    source: str,
    *,
    today: str,
    is_signed: Callable[[str], bool] | None = None,
) -> Decision:
    """Push one platform's image, and mark it for whichever runner joins the platforms."""
    never_live = replace(candidate, gpu_tested=False)
    decision = publish(history, never_live, today=today, require_gpu=True, is_signed=is_signed)
    if decision.state != "held":
        return decision
    digest, marks = history.tags[decision.dated], [make_part_tag(history.id, source)]
    if candidate.gpu_tested and (candidate.sealed_identity or digest == candidate.digest):
        marks.insert(0, decision.dated + ON_GPU)
    points = (Point(tag, digest) for tag in marks if history.tags.get(tag) != digest)
    return replace(decision, actions=(*decision.actions, *points))
