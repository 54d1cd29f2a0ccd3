"""Carrying out what release/decide.py decides for an image or an index, and reporting each tag."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from imgbuild.errors import CellFailed
from imgbuild.model import Cell, ImageRef, Status
from imgbuild.release import tags
from imgbuild.release.decide import Decision
from imgbuild.release.history import Create, Point, Sign, TagHistory, Upload

_ENDINGS: dict[str, tuple[Status, str]] = {
    "unchanged": ("skipped", "unchanged"),
    "withdrawn": ("skipped", "withdrawn by a rollback"),
    "dated": ("passed", "pushed under its dated tag only"),
    "held": ("passed", "pushed; its tag waits for a GPU test"),
    "published": ("passed", "published"),
}
_WHY_ALL_STAY = {
    "dated": "only dated tags are written",
    "held": "the image waits for a GPU test",
    "withdrawn": "a rollback has withdrawn this image, or one of the same inputs and packages",
}


def today() -> str:
    return f"{datetime.now(UTC):%Y%m%d}"


@dataclass(frozen=True, kw_only=True)
class Publication:
    """How the publishing of one image or index ended. After a dry run, how it would end."""

    cell: Cell
    decision: Decision
    history: TagHistory  # the tags afterwards
    written: tuple[str, ...]
    dry_run: bool

    @property
    def digest(self) -> str:
        return self.history.tags[self.decision.dated]

    @property
    def is_new(self) -> bool:
        return self.decision.dated in self.written

    @property
    def status(self) -> Status:
        return _ENDINGS[self.decision.state][0]

    @property
    def is_waiting(self) -> bool:
        return self.decision.state == "held"

    @property
    def note(self) -> str:
        state, dated = self.decision.state, self.decision.dated
        if self.dry_run and self.is_new and state in ("held", "published"):
            then = "wait for a GPU test" if state == "held" else "move its tag"
            return f"would push {dated} and {then}"
        if self.dry_run and state == "dated":
            return f"would push {dated} only" if self.is_new else f"has {dated} already"
        if self.dry_run and state == "published":
            return f"would move its tag to {dated}"
        return _ENDINGS[state][1]

    def image(self) -> ImageRef:
        """Return the image with each tag that names it."""
        own = tags.find_own_tags(self.cell, self.digest)
        names = [*own.tags.values(), *own.nightly.values()]
        return tags.describe_pushed_image(
            self.cell.repository, self.history, self.decision.dated, names
        )

    def describe_tags(self) -> tuple[str, ...]:
        """Return a line for `<id>` and each of the project's tags: it moves, or why it stays."""
        own, reasons = tags.find_own_tags(self.cell, self.digest), dict(self.decision.staying)

        def describe(tag: str) -> str:
            if tag in self.written:
                return f"the tag {tag} {'would move' if self.dry_run else 'moves'} to this image"
            if self.history.tags.get(tag) == self.digest:
                return f"the tag {tag} names this image already"
            return f"the tag {tag} stays: {reasons.get(tag) or _WHY_ALL_STAY[self.decision.state]}"

        return tuple(map(describe, dict.fromkeys([*own.moving(self.cell.id).values(), *own.fixed])))

    def require_release_tags(self) -> None:
        """Fail a release that was withdrawn and that has no tag of its own left."""
        if self.cell.release and self.decision.state == "withdrawn":
            fixed = tags.find_own_tags(self.cell, self.digest).fixed
            if not fixed or any(self.history.tags.get(tag) != self.digest for tag in fixed):
                raise CellFailed(
                    "release-exists",
                    f"a rollback has withdrawn release {self.cell.release} of {self.cell.id}",
                    "Give the image a new --release, or restore this one with "
                    f"`imgbuild matrix rollback --only {self.cell.id} --to {self.decision.dated}`.",
                )


def carry_out(
    cell: Cell,
    key: str,
    decide: Callable[[TagHistory], Decision],
    perform: Callable[[Upload | Sign], object],
    *,
    dry_run: bool,
) -> Publication:
    """Write the tags that `decide` asks for, and decide again until nothing is left to do.

    `key` starts the dated tags. `perform` uploads or signs, or in a dry run pretends to.
    """
    registry, written = tags.open_registry(cell), list[str]()
    history = tags.read_history(registry, key)
    while True:
        decision = decide(history)
        if decision.state == "taken":
            raise tags.refuse_taken_tag(cell, decision.staying[0][0])
        for action in decision.actions:
            if isinstance(action, Create | Point):
                written.append(action.tag)
                if not dry_run:
                    tags.write(registry, action)
            else:
                perform(action)
        if dry_run:
            history = history.after(decision.actions)
        elif decision.actions:
            history = tags.read_history(registry, key, *written)
        if decision.state != "uploading":
            break
    if decision.state == "unchanged" and any(not tag.endswith("-inputs") for tag in written):
        decision = replace(decision, state="published")
    return Publication(
        cell=cell, decision=decision, history=history, written=tuple(written), dry_run=dry_run
    )
