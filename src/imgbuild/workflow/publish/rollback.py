"""`matrix rollback`, for each selected id with all of its platforms. It needs no engine.

A rollback that fails must be safe to run again. So every id is planned before anything is written,
then each is marked as pending, and the markers are cleared only when every repository is done.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from imgbuild.model import Cell, RunRecord, now
from imgbuild.release import backward, mirror, tags
from imgbuild.release.backward import Rollback
from imgbuild.release.history import WITHDRAWN, Point, TagHistory
from imgbuild.workflow.publish.lookup import save_live_image
from imgbuild.workflow.results import make_record
from imgbuild.workflow.schedule import Outcome, Run, for_each


@dataclass(frozen=True, kw_only=True)
class Options:
    to: str | None  # a dated tag, a day or a release to go to
    release: str | None  # a release to withdraw
    dry_run: bool


def roll_back(run: Run, options: Options) -> Outcome:
    cells = run.matrix.one_for_each_id().cells
    histories = {cell.id: tags.read_history(tags.open_registry(cell), cell.id) for cell in cells}
    is_plain = not (options.to or options.release)
    finished = _finished_before_a_failure(cells, histories) if is_plain else set()
    plans = dict[str, Rollback]()

    def plan(cell: Cell) -> RunRecord:
        if cell.id in finished:
            plans[cell.id] = Rollback(withdrawn=None, actions=(), moving_tags=())
        else:
            plans[cell.id] = _plan(cell, histories[cell.id], options)
        return _describe(cell, histories[cell.id], plans[cell.id], dry_run=options.dry_run)

    planned = for_each(cells, plan)
    if planned.status:
        results = [
            make_record(cell, "skipped", "not rolled back") if each.status == "passed" else each
            for cell, each in zip(cells, planned.results, strict=True)
        ]
        return replace(planned, results=results)
    if options.dry_run:
        return planned
    described = {each.id: each for each in planned.results}

    def move_tags(cell: Cell) -> RunRecord:
        _write(cell, plans[cell.id].actions)
        history = histories[cell.id].after(plans[cell.id].actions)
        _update_records(run, cell, history)
        mirror.update(cell, _tags_for_mirrors(cell, history, plans[cell.id]))
        return described[cell.id]

    for cell in cells:
        _write(cell, plans[cell.id].begin)
    outcome = for_each(cells, move_tags)
    for cell in () if outcome.status else cells:
        _write(cell, plans[cell.id].end)
    return outcome


def _finished_before_a_failure(cells: Sequence[Cell], histories: dict[str, TagHistory]) -> set[str]:
    """Return the ids that a failed rollback has finished: those before the first pending one."""
    finished = set[str]()
    for cell in cells:
        if backward.find_unfinished_rollback(histories[cell.id]):
            return finished
        if backward.has_just_rolled_back(histories[cell.id]):
            finished.add(cell.id)
    return set()


def _plan(cell: Cell, history: TagHistory, options: Options) -> Rollback:
    tags_of = partial(tags.list_moving_tags, cell)
    if options.release:
        return backward.plan_withdrawal(history, tags_of, options.release)
    if options.to:
        return backward.plan_return(history, tags_of, options.to)
    return backward.plan_rollback(history, tags_of)


def _write(cell: Cell, actions: Sequence[Point]) -> None:
    for action in actions:
        tags.write(tags.open_registry(cell), action)


def _tags_for_mirrors(cell: Cell, history: TagHistory, plan: Rollback) -> list[str]:
    """List all tags that any rollback can have changed, so that an earlier one is finished too."""
    names = list[str]()
    for dated in (
        tag for tag in history.dated() if cell.mirrors and tag + WITHDRAWN in history.tags
    ):
        own = tags.list_moving_tags(cell, history.tags[dated])
        names += (dated, dated + WITHDRAWN, *own.tags.values(), *own.nightly.values())
    return [*names, *plan.moving_tags]


def _describe(cell: Cell, before: TagHistory, plan: Rollback, *, dry_run: bool) -> RunRecord:
    """Return the result that names each tag which moves, or which stays on a withdrawn image."""
    after = before.after(plan.actions)

    def name(digest: str) -> str:
        release = after.release_of(digest)
        return f"{after.naming(digest)}" + (f" (release {release})" if release else "")

    lines = []
    if plan.withdrawn:
        lines.append(
            f"{name(after.tags[plan.withdrawn])} {'would be' if dry_run else 'is'} withdrawn"
        )
    for move in (move for move in plan.actions if move.tag in plan.moving_tags):
        lines.append(
            f"the tag {move.tag} {'would go' if dry_run else 'goes'} back to {name(move.digest)}"
        )
    lines += (f"the tag {tag} stays on the withdrawn image: {why}" for tag, why in plan.stuck)
    if not (dated := after.naming(after.tags.get(cell.id))):  # only pre-releases are out
        return replace(make_record(cell, "passed", changes=lines), is_part=False)
    sealed = tags.read_label_manifest(tags.open_registry(cell), after.tags[dated], cell.platform)
    assessment, version = (sealed.assessment, sealed.version) if sealed else (None, None)
    stays = plan.withdrawn and before.tags[cell.id] == after.tags[cell.id] and not plan.begin
    note = f"stays at {dated}" if stays else f"{'would move' if dry_run else 'moved'} to {dated}"
    described = make_record(
        cell, "passed", note, assessment=assessment, resolved=version, changes=lines
    )
    own = tags.list_moving_tags(cell, after.tags[dated])
    image = tags.describe_pushed_image(
        cell.repository, after, dated, [*own.tags.values(), *own.nightly.values()]
    )
    return replace(described, image=image, is_part=False)


def _update_records(run: Run, cell: Cell, history: TagHistory) -> None:
    """Note in each platform's run record whether its image is withdrawn, and what is live."""
    platforms = run.matrix.platforms_of(cell)
    for latest in filter(None, map(run.workspace.latest, platforms)):
        if dated := history.naming(latest.pulled_as.digest):
            is_withdrawn = history.is_barred(dated)
            run.workspace.save(replace(latest.in_registry(withdrawn=is_withdrawn), finished=now()))
    save_live_image(run.workspace, platforms, history)
