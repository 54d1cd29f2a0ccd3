"""Testing a sealed image: plan the commands, give them to a runner, and judge the outcomes."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

from imgbuild.diagnose.logs import explain_text
from imgbuild.engine.containers import Outcome
from imgbuild.engine.gpus import GpuOffer
from imgbuild.errors import Unavailable
from imgbuild.model import Status, TestResult, TestRun
from imgbuild.testing import plan, results, start_test
from imgbuild.testing.results import Judged, Subject
from imgbuild.testing.runner import Gpu, Runner, TestCommand
from imgbuild.testing.start_plan import plan_help

Mode = Literal["auto", "gpu", "cpu"]
NO_GPUS = "the engine has no GPUs"


def require_gpus(offer: GpuOffer, mode: Mode) -> None:
    if mode == "gpu" and not offer.request:
        fix = "Use --device auto, or a host where `imgbuild doctor` finds one; Podman needs 5.4."
        fix = next((found.fix for found in explain_text(offer.refusal or "")), fix)
        raise Unavailable(f"GPU tests were asked for, and {_explain_no_gpus(offer)}", fix)


def _explain_no_gpus(offer: GpuOffer) -> str:
    return f"the engine refused its GPUs: {offer.refusal[-300:]}" if offer.refusal else NO_GPUS


@dataclass(frozen=True)
class Tester:
    subject: Subject
    runner: Runner
    log: Callable[[str], object]

    def test(self, mode: Mode, before: TestRun) -> TestRun:
        """Run every test with no GPU, and then the GPU tests if the runner has GPUs."""
        has_targets = bool(self.subject.cell.targets.archs)
        offer = self.runner.find_gpus() if has_targets and mode != "cpu" else GpuOffer()
        require_gpus(offer, mode if has_targets else "auto")
        judged = self._run_cpu_tests(self._plan_cpu_tests())
        if offer.request:
            judged += self._run_gpu_tests(mode)
        elif mode == "cpu" and has_targets:
            judged += self._mark_gpu_tests("skipped", "--device cpu")
        elif self.runner.slowdown > 1 and has_targets:
            judged += self._mark_gpu_tests("skipped", "no GPU can be used under emulation")
        elif has_targets:
            judged += self._mark_gpu_tests("skipped", _explain_no_gpus(offer))
        tested = results.summarize(self.subject, judged, before)
        # The image is not at fault for a toolkit that fails, but its user should hear of that.
        of_host = (replace(f, severity="warning") for f in explain_text(offer.refusal or ""))
        return replace(tested, findings=(*tested.findings, *of_host))

    def repeat(self, tests: Collection[TestResult], mode: Mode) -> TestRun:
        """Run these tests again, and those that share a container with them."""
        if (commands := plan.select_commands(self._plan_cpu_tests(), tests)) is None:
            return self.test(mode, TestRun())
        return results.summarize(self.subject, self._run_cpu_tests(commands), TestRun())

    def _plan_cpu_tests(self) -> list[TestCommand]:
        return plan.plan_cpu_tests(self.subject.sealed, self.subject.cell, self.runner.slowdown)

    def _run(self, command: TestCommand) -> Outcome:
        outcome = self.runner.run(command)
        self.log(f"$ {command.title}\n{outcome.err}{outcome.out}")
        return outcome

    def _run_and_judge(self, command: TestCommand) -> list[Judged]:
        outcome = self._start(command) if command.kind == "start" else self._run(command)
        return results.judge_outcome(self.subject, command, outcome)

    def _start(self, command: TestCommand) -> Outcome:
        cell, outcome = self.subject.cell, self._run(command)
        if command.watcher and outcome.status:  # being traced must not be what failed it
            outcome = self._run(replace(command, watcher=()))
        if (ending := start_test.find_ending(cell, outcome)) and "arguments" in ending.excuses:
            status = self._run(plan_help(self.subject.sealed.runtime, cell, command)).status
            return replace(outcome, help_status=1 if status is None else status)
        return outcome

    def _run_cpu_tests(self, commands: Sequence[TestCommand]) -> list[Judged]:
        """Run the imports beside the other tests. A start then has the machine to itself."""
        numbered = list(enumerate(commands))
        with ThreadPoolExecutor(1) as pool:
            beside = {
                number: pool.submit(self._run_and_judge, command)
                for number, command in numbered
                if command.kind in ("locked-packages", "imports")
            }
            done = {
                number: self._run_and_judge(command)
                for number, command in numbered
                if number not in beside and command.kind != "start"
            }
            done |= {number: future.result() for number, future in beside.items()}
        done |= {n: self._run_and_judge(command) for n, command in numbered if n not in done}
        judged = [each for number in sorted(done) for each in done[number]]
        is_emulated = self.runner.slowdown > 1
        return [replace(each, test=replace(each.test, emulated=is_emulated)) for each in judged]

    def _run_gpu_tests(self, mode: Mode) -> list[Judged]:
        """Test one GPU of each architecture. Only the container can say which GPUs it has."""
        sealed, cell = self.subject.sealed, self.subject.cell
        if not (sealed.runtime.python or cell.config.gpu_tests):
            return self._mark_gpu_tests("skipped", "an image with no Python needs `gpu_tests`")
        outcome = self._run(plan.plan_gpu_listing(sealed))
        report, listed = results.read_report(outcome), results.read_gpus(outcome)
        if sealed.runtime.python and not report:
            failed = self._mark_gpu_tests("failed", results.describe_ending(outcome))
            return [replace(each, output=outcome.err + outcome.out) for each in failed]
        if report and not listed and mode == "gpu":
            message = f"GPU tests were asked for, but {report['reason']}"
            raise Unavailable(message, "Run `imgbuild doctor`.")
        usable = [gpu for gpu, refusal in listed if not refusal]
        if not report:  # with no launcher, and perhaps no nvidia-smi
            usable = (
                [gpu for gpu in usable if gpu.arch in cell.targets.archs] if listed else [Gpu()]
            )
        if not usable:
            reason = report.get("reason", "none of its GPUs is among `archs`")
            return self._mark_gpu_tests("failed" if mode == "gpu" else "skipped", reason)
        gpus = {gpu.arch: gpu for gpu in reversed(usable)}.values()
        commands = [each for gpu in gpus for each in plan.plan_gpu_tests(sealed, cell, gpu)]
        return [each for command in commands for each in self._run_and_judge(command)]

    def _mark_gpu_tests(self, status: Status, detail: str) -> list[Judged]:
        tests = results.mark_smoke_tests(self.subject, "gpu", status, detail)
        own = plan.plan_gpu_tests(self.subject.sealed, self.subject.cell, Gpu())
        scripts = [
            replace(tests[0], name=c.title, kind="script") for c in own if c.kind == "script"
        ]
        return list(map(Judged, (*tests, *scripts)))
