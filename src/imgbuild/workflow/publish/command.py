"""`matrix publish` for a whole run: the images, and then the index of each id that has several."""

from contextlib import suppress
from dataclasses import replace

from imgbuild.build.inputs import source_hash
from imgbuild.errors import BadInput, CellFailed, Unavailable
from imgbuild.lock import lockfile
from imgbuild.model import RELEASE, Built, Cell, Diff, RunRecord, now, placeholders
from imgbuild.release import decide, diff, mirror, tags
from imgbuild.release.forward import OwnTags
from imgbuild.spec import own_tags
from imgbuild.support.text import listing
from imgbuild.workflow.candidates import with_stored_values
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.publish.index import publish_index
from imgbuild.workflow.publish.lookup import describe_pushed_image, save_live_image
from imgbuild.workflow.publish.publisher import Options, Publisher, has_passed_gate
from imgbuild.workflow.results import Refused, make_record
from imgbuild.workflow.schedule import Outcome, Run, for_each


def publish(run: Run, options: Options) -> Outcome:
    """Publish the selected cells. A release moves no tag until each of them is ready."""
    run = with_stored_values(run)
    cells = run.matrix.one_for_each_id().cells
    if options.dated_only or not (cells[0].release and cells[1:]):
        return Release(run, options).publish()
    pushed = Release(run, replace(options, dated_only=True)).publish()
    trial = pushed if pushed.status else Release(run, replace(options, dry_run=True)).publish()
    ended = trial.results
    pairs = zip(run.matrix.cells, ended, strict=True)
    unready = {cell.id for cell, result in pairs if not _is_ready(cell, result, options)}
    if not unready and not trial.error:
        return trial if options.dry_run else Release(run, options).publish()
    results = []
    for first, last in zip(pushed.results, ended, strict=True):
        waits = "a GPU test" if last.id in unready else listing(sorted(unready or ["the others"]))
        if last.status in ("failed", "error") or not (first.image.digest or options.dry_run):
            results.append(last)
        elif last.is_part and not last.release_state.joined:  # it says which platform is missing
            results.append(first)
        else:
            start = "would push" if options.dry_run else "pushed"
            results.append(replace(first, note=f"{start}; the release's tags wait for {waits}"))
    return Outcome(results, trial.error)


def _is_ready(cell: Cell, result: RunRecord, options: Options) -> bool:
    """Say whether a cell has passed, with its GPU gate.

    Another runner's platform is not selected.
    """
    if result.status in ("failed", "error"):
        return False
    if cell.is_part and not result.release_state.joined:
        return not (options.require_gpu and cell.targets.archs) or has_passed_gate(cell, result)
    return not result.release_state.is_waiting


class Release:
    def __init__(self, run: Run, options: Options) -> None:
        self.run, self.options, self.workspace = run, options, run.workspace
        self.publisher, self.preparer = Publisher(run, options), Preparer(run.workspace)
        self.results: dict[str, RunRecord] = {}
        self.was_live: dict[str, str | None] = {}

    def publish(self) -> Outcome:
        matrix = self.run.matrix
        own_tags.check(matrix.every, {cell.id: self._version(cell) for cell in matrix.every})
        checked = self.run.each(self._check)
        if checked.status:
            ends = [
                make_record(cell, "skipped", "not published") if found.status == "passed" else found
                for cell, found in zip(matrix.cells, checked.results, strict=True)
            ]
            return replace(checked, results=ends)
        pushed = self.run.each(self._image)
        self.results = {each.key: each for each in pushed.results}
        ready = [cell for cell in matrix.one_for_each_id().cells if self._has_passed(cell)]
        named = for_each([] if pushed.error and pushed.error.status == 130 else ready, self._finish)
        for each in (each for each in named.results if each.status in ("failed", "error")):
            ended = replace(self.results[each.key], status=each.status, findings=each.findings)
            self.results[each.key] = replace(ended, note="its tags were not all moved")
        return Outcome(list(self.results.values()), pushed.error or named.error)

    def _version(self, cell: Cell) -> str:
        lock = (
            lockfile.read(self.workspace.folder(cell)) if cell.tags or cell.nightly_tags else None
        )
        return (lock and lock.resolved) or cell.requirements.version.replace("*", "x")

    def _check(self, cell: Cell) -> RunRecord:
        """Refuse to give a release's tag to another image, while nothing has been written."""
        registry = tags.open_registry(cell)
        for tag in cell.release_tags if cell.release else ():
            for name in ("commit", "branch"):
                if name in placeholders.list_names([tag]) and name not in dict(cell.values):
                    fix = f"Build in a git checkout, or take {{{name}}} out of that tag."
                    raise BadInput(
                        f"the release's tag {tag} needs a {name}, and there is none", fix
                    )
        self.was_live[cell.id] = tags.read_history(registry, cell.id).tags.get(cell.id)
        for written, tag in cell.own_tags(self._version(cell)).items():
            if RELEASE in written and (there := registry.manifest(tag)):
                listed = [entry["digest"] for entry in there.data.get("manifests", ())]
                with suppress(Refused):  # it has no image, which publishing will say
                    ours = self._theirs(cell) or self.publisher.pushed_digest(cell)
                    if ours not in (listed if cell.is_part else [there.digest]):
                        raise tags.refuse_taken_tag(cell, tag)
        return make_record(cell, "passed")

    def _source(self, cell: Cell) -> str:
        try:
            return source_hash(cell, self.preparer.files(cell))
        except CellFailed:  # the runner for that platform has its lockfile, and has not shared it
            return source_hash(cell, self.preparer.context(cell, self.preparer.locked(cell)[0]))

    def _offered(self, cell: Cell) -> str | None:
        """Return the digest that some runner has pushed for this platform and today's files."""
        with suppress(Refused):
            return tags.open_registry(cell).digest(
                decide.make_part_tag(cell.key, self._source(cell))
            )
        return None

    def _theirs(self, cell: Cell) -> str | None:
        """Return another runner's digest for this platform, unless it was built or tried here."""
        latest = self.workspace.latest(cell)
        if not cell.is_part or (latest and latest.status in ("failed", "error")):
            return None
        is_ours = latest and latest.is_of_tested_image and latest.built.source == self._source(cell)
        return None if is_ours else self._offered(cell)

    def _image(self, cell: Cell) -> RunRecord:
        history = tags.read_history(tags.open_registry(cell), cell.key) if cell.is_part else None
        if history and (digest := self._theirs(cell)) and (dated := history.naming(digest)):
            return describe_pushed_image(
                cell, history, dated, Built(base=self.options.base), "pushed before"
            )
        return self.publisher.publish(cell)

    def _here(self, cell: Cell) -> list[RunRecord]:
        return [each for each in self.results.values() if each.id == cell.id]

    def _has_passed(self, cell: Cell) -> bool:
        return all(r.status in ("passed", "skipped") and r.image.digest for r in self._here(cell))

    def _finish(self, cell: Cell) -> RunRecord:
        """Compare an id's images with those that were live, and join them if there are several."""
        for each in self._here(cell):
            if (changed := self._diff(cell, each)) != each.release_state.diff:
                self._keep(each.in_registry(diff=changed))
        if cell.is_part:
            self._join(cell)
        if cell.mirrors and not (self.options.dry_run or self.options.dated_only):
            self._mirror(cell, self._here(cell)[0])
        if self._here(cell)[0].release_state.withdrawn and not self.options.dry_run:
            history = tags.read_history(tags.open_registry(cell), cell.id)
            save_live_image(self.workspace, self.run.matrix.platforms_of(cell), history)
        return self._here(cell)[0]

    def _mirror(self, cell: Cell, found: RunRecord) -> None:
        """Update the other repositories. An image that is held stays in the first alone."""
        image = found.release_state.index if cell.is_part else found.image
        own = tags.find_own_tags(cell, str(image.digest)) if image else OwnTags()
        named = [name.rpartition(":")[2] for name in (image.tags if image else ())]
        is_let_through = bool(named[1:])
        fixed = [tag for tag in own.fixed if tag in named]
        mirror.update(
            cell, [*(named if is_let_through else ()), *own.moving(cell.id).values()], fixed
        )

    def _diff(self, cell: Cell, found: RunRecord) -> Diff | None:
        registry, live = tags.open_registry(cell), self.was_live[cell.id]
        with suppress(Unavailable):  # a damaged old image must not keep the new one back
            old = diff.describe_published(registry, live, found.platform) if live else None
            new = (
                diff.describe_published(registry, str(found.image.digest), found.platform)
                if old
                else None
            )
            if old and new and old.image != new.image:
                return diff.compare(old, new)
        return None

    def _keep(self, found: RunRecord) -> None:
        """Save a result. Its record says that the image passed, even if nothing was pushed."""
        self.results[found.key] = found
        if not self.options.dry_run:
            status = "passed" if found.is_of_tested_image else found.status
            self.workspace.save(replace(found, status=status, finished=now()))

    def _join(self, cell: Cell) -> None:
        """Publish the index of every platform's image, if each has been pushed."""
        registry, parts = tags.open_registry(cell), self.run.matrix.platforms_of(cell)
        own = {each.platform: each.image.digest for each in self._here(cell)}
        digests = {p.platform: own.get(p.platform) or self._offered(p) for p in parts}
        found = {p: registry.manifest(digest) if digest else None for p, digest in digests.items()}
        images = {platform: manifest for platform, manifest in found.items() if manifest}
        if missing := [platform for platform in found if platform not in images]:
            for each in self._here(cell):
                waiting = each.in_registry(is_waiting=True)
                self._keep(replace(waiting, note=f"pushed; its tags wait for {listing(missing)}"))
            return
        publication = publish_index(self.publisher, parts, images)
        publication.require_release_tags()
        index = None if self.options.dry_run and publication.is_new else publication.image()
        joined = tuple(image.digest for image in images.values())
        withdrawn, changes = publication.decision.state == "withdrawn", publication.describe_tags()
        for each in self._here(cell):
            ended = replace(each, status=publication.status, note=publication.note, changes=changes)
            self._keep(
                ended.in_registry(
                    is_waiting=publication.is_waiting,
                    withdrawn=withdrawn,
                    index=index,
                    joined=joined,
                )
            )
