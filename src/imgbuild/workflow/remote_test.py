"""`matrix test --on` for one cell: the GPU tests of a pushed image, with no engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from imgbuild import manifest
from imgbuild.errors import BadInput, CellFailed
from imgbuild.model import Cell, Finding, ImageRef, RunRecord, TestRun, now
from imgbuild.oci.description import entry_for
from imgbuild.oci.logins import split_name
from imgbuild.oci.registry import Registry
from imgbuild.release import tags
from imgbuild.seal.layer import require_platform, require_sealed
from imgbuild.seal.settings import read_start_settings
from imgbuild.testing.remote.judge import make_plan, run_gpu_tests
from imgbuild.testing.remote.runner import RemoteRunner
from imgbuild.testing.results import Subject
from imgbuild.workflow.candidates import hash_files, require_candidate
from imgbuild.workflow.results import Unfinished, make_image_record, make_record, mark_stale
from imgbuild.workflow.schedule import Run


@dataclass(frozen=True)
class RemoteTester:
    run: Run
    runners: Sequence[RemoteRunner]
    base: str | None  # what --base named, which `publish` compares with its own
    name: str | None  # test this image, and not the candidate

    def test(self, cell: Cell) -> RunRecord:
        if not cell.targets.archs:
            return make_record(cell, "skipped", "it claims no GPU")
        workspace = self.run.workspace
        repository, image = self._find_image(cell)
        registry, digest = Registry(repository), str(image.digest)
        described = registry.image(registry.image_manifest(digest, cell.platform) or {})
        require_platform(described, cell)
        sealed = require_sealed(described, cell.id)
        sealed = tags.read_whole_manifest(registry, digest, cell.platform) or sealed
        cell = replace(cell, release=cell.release or sealed.release)
        if not ((sealed.runtime.python and sealed.framework) or cell.config.gpu_tests):
            message = f"{cell.id} has no framework to test and no `gpu_tests`"
            raise BadInput(message, "Add a command that computes on the GPU to its `gpu_tests`.")
        latest = workspace.latest(cell)
        known = latest if latest and latest.image.digest == digest else None
        subject = Subject(
            read_start_settings(cell, described, sealed), sealed, f"{repository}@{digest}"
        )
        plan = make_plan(subject, described, partial(self.run.progress, cell.key))
        with workspace.log(cell, "a") as log:
            before = known.test_run if known else TestRun()
            tested, fault = run_gpu_tests(plan, self.runners, before, log)
        image, base = (known.image, known.built.base) if known else (image, self.base)
        record = replace(make_image_record(cell, sealed, image, base, tested), finished=now())
        source = hash_files(workspace, cell, cell.values)
        is_current = not self.name or source == sealed.source
        if is_current and any(t.device == "gpu" and t.status != "skipped" for t in tested.tests):
            workspace.save(replace(record, built=replace(record.built, source=source)))
        if fault and record.status == "passed":
            raise Unfinished(record, fault)
        if fault:  # a failed test is the graver news, and running again would not mend it
            warning = Finding("build-failed", "warning", fault.message, fault.fix)
            return replace(record, findings=(*record.findings, warning))
        is_stale = record.status == "passed" and not is_current
        return mark_stale(record, "made from other inputs") if is_stale else record

    def _find_image(self, cell: Cell) -> tuple[str, ImageRef]:
        if not self.name:
            return cell.repository, require_candidate(self.run.workspace, cell)
        host, path, reference = split_name(self.name)
        registry = Registry(self.name)
        found = registry.manifest(reference or "latest")
        if found and (entry := entry_for(cell.platform, found.data.get("manifests", []))):
            found = registry.manifest(entry["digest"])
        if not found or not manifest.from_labels(registry.labels(found.digest, cell.platform)):
            message = f"the registry has no sealed image {self.name}"
            raise CellFailed("unknown-build", message, "Name one that `matrix publish` has pushed.")
        return f"{host}/{path}", ImageRef(digest=found.digest)
