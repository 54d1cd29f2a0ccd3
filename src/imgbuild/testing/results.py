"""Turning the outcomes of test commands into results and findings. Nothing is run here."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from imgbuild import frameworks
from imgbuild.diagnose.logs import explain_text
from imgbuild.diagnose.start_errors import read_ending
from imgbuild.engine.containers import Outcome
from imgbuild.manifest import Manifest
from imgbuild.model import Cell, Device, Feature, Finding, Status, TestResult, TestRun
from imgbuild.support.text import clean, listing
from imgbuild.testing import feature_results, import_test, python_test, start_test
from imgbuild.testing.runner import Gpu, TestCommand


@dataclass(frozen=True)
class Subject:
    """The image under test."""

    cell: Cell  # with the image's own start settings
    sealed: Manifest
    image: str  # a name that `imgbuild run` takes
    network: str | None = None


@dataclass(frozen=True)
class Judged:
    """One test's result, with what explains it."""

    test: TestResult
    finding: Finding | None = None  # a failure without one is explained from the `output`
    command: TestCommand | None = None
    output: str = ""
    had_real_gpu: bool = False


def read_report(outcome: Outcome) -> dict[str, Any]:
    """Return the JSON object on a command's last line, or an empty one."""
    try:
        return dict(json.loads(outcome.out.splitlines()[-1]))
    except (IndexError, ValueError, TypeError):
        return {}


def describe_ending(outcome: Outcome) -> str:
    if outcome.status is None:
        return f"it did not finish in {outcome.seconds} s (IMGBUILD_TEST_TIMEOUT)"
    last = clean(outcome.err or outcome.out).strip().splitlines()[-1:]
    return ": ".join([f"exit status {outcome.status}", *last])[:500]


def mark_smoke_tests(
    subject: Subject, device: Device, status: Status, detail: str
) -> list[TestResult]:
    """Give each of the framework's smoke tests one result, when none has reported its own."""
    stack, known = subject.sealed.framework, frameworks.ALL.get(subject.sealed.framework)
    names = (known and known.tests) or ("packages",)
    return [TestResult(name, device, status, stack, detail=detail, kind="smoke") for name in names]


def read_gpus(outcome: Outcome) -> list[tuple[Gpu, str | None]]:
    """Return the GPUs that a container has listed, each with the launcher's reason to refuse it."""
    if report := read_report(outcome):
        is_real, driver = report.get("device_node", False), report.get("driver")
        return [
            (
                Gpu(g["item"], g["name"], g["arch"], is_real, driver),
                (g.get("refusal") or {}).get("reason"),
            )
            for g in report["gpus"]
        ]
    # nvidia-smi lists a GPU only through its device node.
    rows = re.findall(r"^(GPU-\S+), (.+), ([0-9]+)\.([0-9]), (\S+)$", outcome.out, re.M)
    return [
        (Gpu(item, name, f"sm_{a}{b}", True, driver), None) for item, name, a, b, driver in rows
    ]


def judge_outcome(subject: Subject, command: TestCommand, outcome: Outcome) -> list[Judged]:
    """Return the results of the tests that one command has run."""
    output, gpu = outcome.err + outcome.out, command.gpu
    # An image from before imgbuild 0.6 tells of its device node only in the smoke tests' report.
    has_node = command.kind == "smoke" and read_report(outcome).get("device_node")
    results = []
    for test, finding in _read_tests(subject, command, outcome):
        if gpu:
            test = replace(test, device="gpu", gpu=gpu.name, arch=gpu.arch)
            test = replace(test, driver=gpu.driver, node=gpu.node)
        results.append(
            Judged(test, finding, command, output, bool(gpu and (gpu.is_real or has_node)))
        )
    return results


def _read_tests(
    subject: Subject, command: TestCommand, outcome: Outcome
) -> Iterator[tuple[TestResult, Finding | None]]:
    cell, stack, report = subject.cell, subject.sealed.framework, read_report(outcome)
    failed = TestResult(command.title, "cpu", "failed", stack, detail=describe_ending(outcome))
    if command.kind == "start":
        yield start_test.judge_start(cell, command, outcome)
    elif command.kind == "script":
        test = replace(failed, kind="script")
        if outcome.status == 0:
            yield replace(test, status="passed", detail=None), None
        else:
            yield test, None if command.gpu else _find_missing_gpu(cell, test, outcome)
    elif command.kind == "imports" and report:
        yield from import_test.read_results(cell, report)
    elif command.kind == "imports":
        yield replace(failed, name="imports", kind="import"), None
    elif command.kind == "locked-packages":  # only a failure is listed
        locked = subject.sealed.launcher.locked
        problems = python_test.list_problems(locked, report) if report else [str(failed.detail)]
        if problems:
            test = replace(failed, name="locked packages", detail=problems[0], kind=command.kind)
            yield test, python_test.make_finding(cell, command.title, problems)
    else:
        yield from ((test, None) for test in _read_smoke_tests(subject, command, outcome))


def _find_missing_gpu(cell: Cell, test: TestResult, outcome: Outcome) -> Finding | None:
    """Return the finding for an item of `tests` that has failed because it needs a GPU."""
    ending = read_ending(outcome.status or 1, outcome.out + outcome.err)
    if "gpu" not in ending.excuses or not cell.targets.archs:
        return None
    message, fix = f"the test `{test.name}` needs a GPU", "Move it from `tests` to `gpu_tests`."
    return Finding("smoke-failed", "error", message, fix, (ending.line[:400],))


def _read_smoke_tests(subject: Subject, command: TestCommand, outcome: Outcome) -> list[TestResult]:
    report = read_report(outcome)
    if not report or (report["ok"] and outcome.status != 0):
        return mark_smoke_tests(subject, "cpu", "failed", describe_ending(outcome))
    # An image from before imgbuild 0.6 reports no kinds.
    tests = [TestResult(stack=subject.sealed.framework, **test) for test in report["tests"]]
    # The tests that need no GPU have run already. With one, a package can load other libraries.
    return [t for t in tests if not command.gpu or t.device == "gpu" or t.status == "failed"]


def summarize(subject: Subject, judged: Sequence[Judged], before: TestRun) -> TestRun:
    """Put the results together. Results from `before` stand for GPUs that were not tested now."""
    features, judged = _judge_features(subject, _merge_program_smoke(judged))
    tests = [each.test for each in judged]
    ran = {test.arch for test in tests if test.arch and test.status != "skipped"}
    earlier = [t for t in before.tests if t.arch and t.arch not in ran and t.status != "skipped"]
    if earlier:
        replaced = {None, *(test.arch for test in earlier)}
        tests = [
            t for t in tests if t.device == "cpu" or t.status != "skipped" or t.arch not in replaced
        ]
        tests += earlier
    # That a program starts beside a GPU does not show that it uses the GPU.
    on_real_gpus = (each.test for each in judged if each.had_real_gpu and each.test.kind != "start")
    judged += (Judged(test) for test in earlier if test.status == "failed")  # it still counts
    passed = {test.arch for test in on_real_gpus if test.status == "passed"}
    failed = {test.arch for test in tests if test.status == "failed"}
    return TestRun(
        tests=tuple(tests),
        findings=tuple(_list_findings(subject, judged)),
        on_gpus=(before.on_gpus - ran) | frozenset(filter(None, passed - failed)),
        features=feature_results.keep_tested(features, before.features if earlier else {}),
    )


def _judge_features(
    subject: Subject, judged: Sequence[Judged]
) -> tuple[dict[str, Feature], list[Judged]]:
    """Update the sealed features from their tests. Return them, and the results to list."""
    features, listed = dict(subject.sealed.features), list[Judged]()
    for each in judged:
        test = each.test
        if not (name := feature_results.name_feature(test)):
            listed.append(each)
            continue
        features[name] = feature_results.update(features.get(name), test, each.had_real_gpu)
        if test.status == "failed" and name in subject.sealed.excused_features:
            excused = replace(test, status="skipped", detail=f"excused: {test.detail}")
            each = replace(each, test=excused)
        elif test.status == "failed" and test.kind == "feature":  # one error gives one finding
            same = [other.test for other in judged if other.test.detail == test.detail]
            each = replace(each, finding=feature_results.explain(subject.cell, same))
        # A feature's check with no GPU is listed only if it fails the image.
        if test.kind != "feature" or test.device == "gpu" or each.test.status == "failed":
            listed.append(each)
    return features, listed


def _merge_program_smoke(judged: Sequence[Judged]) -> list[Judged]:
    """Show a smoke test's second run only if it has failed, or if the first was skipped."""
    again = [each for each in judged if each.command and each.command.kind == "program-smoke"]
    first = [each for each in judged if each not in again]
    unrelated = ("script", "start", "feature")
    if any(each.test.status == "failed" and each.test.kind not in unrelated for each in first):
        return first
    smoke = [j for j in first if j.command and j.command.kind == "smoke" and not j.command.gpu]
    skipped = {each.test.name for each in smoke if each.test.status == "skipped"}
    shown = {j.test.name: j for j in again if j.test.status == "failed" or j.test.name in skipped}
    merged = [shown.pop(each.test.name, each) if each in smoke else each for each in first]
    return [*merged, *shown.values()]


def _list_findings(subject: Subject, judged: Sequence[Judged]) -> Iterator[Finding]:
    cell = subject.cell
    if failed := [each for each in judged if each.test.status == "failed" and not each.finding]:
        tests = [each.test for each in failed]
        evidence = (f"on the {test.device.upper()}: {test.detail}"[:400] for test in tests)
        yield Finding(
            cause="smoke-failed",
            severity="error",
            message=f"{cell.id} failed {listing(dict.fromkeys(test.name for test in tests))}",
            evidence=tuple(dict.fromkeys(evidence)),
            fix=f"See .imgbuild/logs/{cell.key}.log. {_suggest_shell(subject, failed[0])}",
        )
        output = "\n".join(dict.fromkeys(each.output for each in failed))
        for finding in explain_text(output):
            # With no GPU request the driver is absent on purpose.
            if finding.severity == "error" and finding.cause != "driver-not-mounted":
                yield finding
    for each in judged:
        if each.finding and each.finding.severity == "error":
            yield each.finding.with_advice(_suggest_shell(subject, each))
        elif each.finding:
            yield each.finding


def _suggest_shell(subject: Subject, judged: Judged) -> str:
    """Return the command for a shell with the settings that a test had."""
    command, options = judged.command, ["--network=none"]
    if command and command.has_network:
        options = [f"--network={subject.network}"] if subject.network else []
    if command and command.user:
        options += [f"--user={command.user}", "--read-only", "--tmpfs=/tmp:exec"]
    options += [f"--entrypoint={subject.sealed.runtime.shell}", subject.image]
    return f"For a shell in it, run: imgbuild run {' '.join(options)}"
