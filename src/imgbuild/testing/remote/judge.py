"""Planning the GPU tests for remote runners, and judging what comes back."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from imgbuild.errors import Unavailable
from imgbuild.model import NOT_AVAILABLE, Status, TestResult, TestRun
from imgbuild.oci.description import Description
from imgbuild.reference.cards import label
from imgbuild.support.text import listing
from imgbuild.testing import plan as planning
from imgbuild.testing import results
from imgbuild.testing.remote.runner import GpuPlan, PlanRun, RemoteRunner
from imgbuild.testing.results import Judged, Subject
from imgbuild.testing.runner import Gpu

_GIVE_A_GPU = (
    "Give the container a GPU: with `runtimeClassName: nvidia` in --pod-template, or with the "
    "command's own option, such as --gpus or --nv."
)


def make_plan(subject: Subject, image: Description, say: Callable[[str], object]) -> GpuPlan:
    tests = planning.plan_gpu_tests(subject.sealed, subject.cell, Gpu())
    listing = planning.plan_gpu_listing(subject.sealed)
    return GpuPlan(subject=subject, description=image, listing=listing, tests=tests, say=say)


def run_gpu_tests(
    plan: GpuPlan, runners: Sequence[RemoteRunner], before: TestRun, log: Callable[[str], object]
) -> tuple[TestRun, Unavailable | None]:
    """Return the results, with those from `before` that still stand, and the first fault."""
    with ThreadPoolExecutor(len(runners)) as pool:
        runs = [run for each in pool.map(lambda r: r.run_plan(plan), runners) for run in each]
    judged, faults = list[Judged](), list[Unavailable]()
    reasons: dict[str | None, str] = {}
    for run in runs:
        for command, outcome in zip(
            (plan.listing, *plan.tests), (run.listing, *run.outcomes), strict=False
        ):
            if outcome:
                log(
                    f"$ {command.title}  # on {run.gpu.node or 'a GPU'}\n{outcome.err}{outcome.out}"
                )
        if run.unavailable:
            reasons[run.gpu.arch] = run.unavailable
            continue
        try:
            judged += _judge_run(plan, run)
        except Unavailable as fault:
            faults.append(fault)
            reasons[run.gpu.arch] = fault.message
    cell, ran = plan.subject.cell, {each.test.arch for each in judged}
    missing = {
        arch: reasons.get(arch, "no command ran on such a GPU")
        for arch in cell.targets.archs
        if arch not in ran
    }
    for arch, reason in missing.items():
        test = TestResult("gpu", "gpu", "skipped", plan.subject.sealed.framework, arch=arch)
        judged.append(Judged(replace(test, detail=f"{NOT_AVAILABLE}: {reason}")))
    tested = results.summarize(plan.subject, judged, before)
    needed = [arch for arch in cell.config.tested_on if arch in missing.keys() - tested.on_gpus]
    if lacking := needed or ([] if ran else list(missing)):
        key = "tested_on" if needed else "archs"
        message = (
            f"{cell.id} was not tested on {listing(map(label, lacking))}: {missing[lacking[0]]}"
        )
        fix = f"Test where there is such a GPU, or change `{key}`. A node needs the labels "
        fix += "nvidia.com/gpu.compute.major and .minor, and its taints need tolerations."
        faults.append(Unavailable(message, fix))
    on_cpu = tuple(test for test in before.tests if test.device == "cpu")
    return replace(tested, tests=(*on_cpu, *tested.tests)), next(iter(faults), None)


def _judge_run(plan: GpuPlan, run: PlanRun) -> list[Judged]:
    if run.fault:
        raise run.fault
    subject, outcome = plan.subject, run.listing
    if subject.sealed.runtime.python and outcome and not results.read_report(outcome):
        failed = _mark(subject, run.gpu, "failed", results.describe_ending(outcome))
        return [replace(each, output=outcome.err + outcome.out) for each in failed]
    gpu, refusal = _identify_gpu(subject, run)
    if refusal:
        return _mark(subject, gpu, "failed", f"the launcher refuses {gpu.name}: {refusal}")
    judged = []
    for command, ended in zip(plan.tests, run.outcomes, strict=False):
        judged += results.judge_outcome(subject, replace(command, gpu=gpu), ended)
    has_failed = any(each.test.status == "failed" for each in judged)
    for command in plan.tests[len(run.outcomes) :]:
        if not has_failed and command.kind != "start":
            raise Unavailable(f"`{command.title}` was not run on {gpu.name}", "Run it again.")
        why = "an earlier test failed" if has_failed else "this runner cannot watch a start"
        name = "start" if command.kind == "start" else command.title
        skipped = _mark(subject, gpu, "skipped", why)[0].test
        judged.append(Judged(replace(skipped, name=name, kind=None)))
    return judged


def _identify_gpu(subject: Subject, run: PlanRun) -> tuple[Gpu, str | None]:
    """Return the GPU that the tests had, and the launcher's reason to refuse it."""
    report = results.read_report(run.listing) if run.listing else {}
    listed = results.read_gpus(run.listing) if run.listing else []
    place = f" on {run.gpu.node}" if run.gpu.node else ""
    if not listed and (report or not run.gpu.arch):
        why = report.get("reason") or "nvidia-smi lists none"
        raise Unavailable(f"the container{place} has no GPU: {why}", _GIVE_A_GPU)
    if not listed:  # the node's labels name it, and nothing has confirmed a device
        return run.gpu, None
    if len({gpu.arch for gpu, _ in listed}) > 1:
        raise Unavailable(f"the container{place} has several kinds of GPU", "Give it one GPU.")
    gpu, refusal = listed[0]
    support = subject.sealed.support(str(gpu.arch))
    if gpu.arch not in subject.cell.targets.archs and not (support and support.verdict == "native"):
        message = f"the container{place} has {gpu.name}, which {subject.cell.id} does not claim"
        raise Unavailable(message, "Ask for one of the GPUs in `archs`.")
    return replace(gpu, node=run.gpu.node, driver=gpu.driver or run.gpu.driver), refusal


def _mark(subject: Subject, gpu: Gpu, status: Status, detail: str) -> list[Judged]:
    return [
        Judged(replace(test, gpu=gpu.name, arch=gpu.arch, driver=gpu.driver, node=gpu.node))
        for test in results.mark_smoke_tests(subject, "gpu", status, detail)
    ]
