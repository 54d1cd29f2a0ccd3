"""Publishing and rolling back, as pure functions from a registry's state to actions.

A cell has a moving tag, `<id>`, and for each image a dated one, `<id>-<date>-<inputs>`. Since few
registries can delete a tag, history is kept in two more, which are only ever added or moved:

    <id>-before-<date>-<inputs>    what was live when that image went live
    <id>-<date>-<inputs>-withdrawn a rollback has left that image

An image for one of several platforms has only a dated tag, under `<id>-<cpu>`, and two marks. The
index that joins such images then goes through all of the above, as one image would.

    <id>-<cpu>-<source>-part       the newest image that passed for those files and that release
    <id>-<cpu>-<date>-<inputs>-gpu it has passed on a GPU

Actions are ordered so that a crash between any two leaves a state that is safe to resume from.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from imgbuild.errors import BadInput
from imgbuild.model import RELEASE
from imgbuild.support.text import did_you_mean

WITHDRAWN, ON_GPU = "-withdrawn", "-gpu"

State = Literal[
    "failed", "unbuilt", "unsigned", "uploading", "unchanged", "withdrawn", "held", "published"
]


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
class TagHistory:
    """What a registry holds of one cell."""

    id: str
    tags: Mapping[str, str]  # each tag's digest
    sealed_at: Callable[[str], str]  # when the image with a digest was sealed
    keeps_history: Callable[[str], bool]  # False for a digest that imgbuild 0.1 published

    def dated(self, inputs: str = "") -> list[str]:
        """Oldest day first. `inputs` is a hash, or the start of one."""
        pattern = rf"{re.escape(self.id)}-[0-9]{{8}}-(?={inputs})[0-9a-f]{{12}}"
        return sorted(tag for tag in self.tags if re.fullmatch(pattern, tag))

    def in_order(self, tags: list[str]) -> list[str]:
        days = [tag.split("-")[-2] for tag in tags]
        order = (
            (day, self.sealed_at(self.tags[tag]) if days.count(day) > 1 else "", tag)
            for day, tag in zip(days, tags, strict=True)
        )
        return [tag for _, _, tag in sorted(order)]

    def before(self, dated: str) -> str:
        return f"{self.id}-before{dated.removeprefix(self.id)}"

    def naming(self, digest: str | None) -> str | None:
        return next((tag for tag in reversed(self.dated()) if self.tags[tag] == digest), None)

    def withdrawn(self, dated: str) -> bool:
        return any(tag + WITHDRAWN in self.tags for tag in self.dated(dated[-12:]))

    def was_live(self, dated: str) -> bool:
        digest = self.tags[dated]
        is_marked = self.before(dated) in self.tags or dated + WITHDRAWN in self.tags
        return is_marked or digest == self.tags.get(self.id) or not self.keeps_history(digest)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """What this machine knows of the image for today's inputs."""

    inputs: str
    failed: bool = False
    in_engine: bool = False  # the image passed here, and the engine still has it
    digest: str | None = None  # set once the registry has the image that was tested here
    gpu_tested: bool = False


@dataclass(frozen=True)
class Decision:
    state: State
    dated: str
    actions: tuple[Action, ...] = ()


def publish(
    history: TagHistory,
    candidate: Candidate,
    *,
    today: str,
    require_gpu: bool,
    is_signed: Callable[[str], bool] | None = None,
) -> Decision:
    """`is_signed` is given when images must be signed."""
    same = history.dated(candidate.inputs)
    dated = same[0] if same else f"{history.id}-{today}-{candidate.inputs}"
    digest = history.tags[dated] if same else candidate.digest
    if candidate.failed:
        return Decision("failed", dated)
    if not digest:
        sendable = candidate.in_engine
        return Decision("uploading", dated, (Upload(),)) if sendable else Decision("unbuilt", dated)
    live = history.tags.get(history.id)
    if same and live != digest and history.withdrawn(dated):
        return Decision("withdrawn", dated)
    # Another runner may have pushed another image of the same inputs. Our tests say nothing of it.
    ours = digest == candidate.digest
    actions: tuple[Action, ...] = ()
    if is_signed and not is_signed(digest):
        if not ours:
            return Decision("unsigned", dated)
        actions = (Sign(digest),)
    if not same:
        return Decision("uploading", dated, (*actions, Create(dated, digest)))
    if live == digest:
        return Decision("unchanged", dated, actions)
    if require_gpu and not (ours and candidate.gpu_tested):
        return Decision("held", dated, actions)
    if live:
        actions += (*_remember(history, live), Point(history.before(dated), live))
    return Decision("published", dated, (*actions, Point(history.id, digest)))


def part_tag(key: str, source: str) -> str:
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
    digest, marks = history.tags[decision.dated], [part_tag(history.id, source)]
    if candidate.gpu_tested and digest == candidate.digest:
        marks.insert(0, decision.dated + ON_GPU)
    points = (Point(tag, digest) for tag in marks if history.tags.get(tag) != digest)
    return replace(decision, actions=(*decision.actions, *points))


def follow(history: TagHistory, digest: str, own: Mapping[str, str]) -> tuple[Action, ...]:
    """Bring the project's tags to the image that is live. `own` has each as written, and as it is.

    They come after the cell's tag, so a run that finds that one in place still does this.
    """
    return tuple(
        Create(tag, digest) if RELEASE in written else Point(tag, digest)
        for written, tag in own.items()
        if history.tags.get(tag) != digest
    )


def _remember(history: TagHistory, live: str) -> tuple[Action, ...]:
    """A cell's first image has nothing before it, so it is marked only as it is left."""
    dated = history.naming(live)
    if dated and history.before(dated) not in history.tags and history.keeps_history(live):
        return (Point(history.before(dated), live),)
    return ()


def roll_back(history: TagHistory, to: str | None) -> Decision:
    """Go back to what was live before, or to `to`, which is a dated tag or a day."""
    live = history.tags.get(history.id)
    leaving = history.naming(live)
    target = _named(history, to) if to else leaving and _previous(history, leaving)
    if not target:
        ordered = [tag for tag in history.dated() if tag != leaving]
        problem = f"{history.id} has no dated tag {to or 'that was live before its present one'}"
        fix = did_you_mean(to or "", ordered) if to and ordered else "Publish a mended image."
        raise BadInput(problem, fix)
    actions: tuple[Action, ...] = ()
    if leaving and live and target != leaving:
        # The image is marked first, so that a nightly run of the same inputs cannot bring it back.
        # Undoing a rollback withdraws nothing.
        forward = history.withdrawn(target)
        actions = _remember(history, live) if forward else (Point(leaving + WITHDRAWN, live),)
    return Decision("published", target, (*actions, Point(history.id, history.tags[target])))


def with_own_tags(history: TagHistory, rollback: Decision, own: Mapping[str, str]) -> list[Action]:
    """The cell's tag moves last, so that a rollback that is run again has the same target."""
    *marks, last = rollback.actions
    return [*marks, *follow(history, history.tags[rollback.dated], own), last]


def _named(history: TagHistory, to: str) -> str | None:
    named = history.in_order([tag for tag in history.dated() if to in (tag, tag.split("-")[-2])])
    allowed = [tag for tag in named if history.was_live(tag)]
    if named and not allowed:
        fix = "Name one that was, or make this one live with `imgbuild matrix publish`."
        raise BadInput(f"{named[-1]} was pushed, but was never live", fix)
    return next(reversed(allowed), None)


def _previous(history: TagHistory, dated: str) -> str | None:
    seen = [dated]
    while earlier := _one_back(history, seen[-1]):
        if earlier in seen:
            return None
        if not history.withdrawn(earlier):
            return earlier
        seen.append(earlier)
    return None


def _one_back(history: TagHistory, dated: str) -> str | None:
    if history.before(dated) in history.tags:
        return history.naming(history.tags[history.before(dated)])
    if history.keeps_history(history.tags[dated]):
        return None
    ordered = history.in_order(history.dated())  # imgbuild 0.1 left only the dates to go by
    return next(filter(history.was_live, reversed(ordered[: ordered.index(dated)])), None)
