"""Testing a sealed image: with no GPU request, then with one where the engine has GPUs."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Literal

from imgbuild import frameworks
from imgbuild.diagnose.for_dockerfile import reworded
from imgbuild.diagnose.logs import explain_text
from imgbuild.engine.containers import Containers, GpuRequest, Outcome
from imgbuild.engine.gpus import GpuOffer, gpu_offer
from imgbuild.errors import Unavailable
from imgbuild.manifest import Manifest
from imgbuild.model import Cell, Device, Finding, TestResult, TestRun
from imgbuild.render.dockerfile import LAUNCHER
from imgbuild.support.text import clean, listing
from imgbuild.testing import import_test, python_test, start_test

Mode = Literal["auto", "gpu", "cpu"]
# These compile a kernel with the image's own tools, whichever Python starts them.
_COMPILER_TESTS = ("torch-compile", "triton", "nvcc", "ptxas")
NO_GPUS = "the engine has no GPUs"
# Starts the smoke tests on any Python. Those that take a process of their own find their code too.
_SMOKE = """import os, sys
sys.path[0] = home = "/opt/imgbuild/python"
os.environ["PYTHONPATH"] = ":".join(filter(None, [os.environ.get("PYTHONPATH"), home]))
from imgbuild_guest.__main__ import main
sys.exit(main("smoke", *sys.argv[1:]))"""
_OUR_PYTHON = "/opt/conda/bin/python"
_NOBODY = "12345:12345"  # images promise to work as any user on a read-only root


def require_gpus(offer: GpuOffer, mode: Mode) -> None:
    if mode == "gpu" and not offer.request:
        fix = "Use --device auto, or a host where `imgbuild doctor` finds one; Podman needs 5.4."
        fix = next((found.fix for found in explain_text(offer.refusal or "")), fix)
        raise Unavailable(f"GPU tests were asked for, and {why_no_gpus(offer)}", fix)


def why_no_gpus(offer: GpuOffer) -> str:
    return f"the engine refused its GPUs: {offer.refusal[-300:]}" if offer.refusal else NO_GPUS


def _document(outcome: Outcome) -> dict[str, Any]:
    try:
        return dict(json.loads(outcome.out.splitlines()[-1]))
    except (IndexError, ValueError, TypeError):
        return {}


def _ending(outcome: Outcome) -> str:
    if outcome.status is None:
        return f"it did not finish in {outcome.seconds} s (IMGBUILD_TEST_TIMEOUT)"
    last = clean(outcome.err or outcome.out).strip().splitlines()[-1:]
    return ": ".join([f"exit status {outcome.status}", *last])[:500]


class Tester:
    def __init__(
        self,
        containers: Containers,
        cell: Cell,
        image: str,
        sealed: Manifest,
        log: Callable[[str], object],
    ) -> None:
        self.containers, self.cell, self.image, self.log = containers, cell, image, log
        self.framework, known = sealed.framework, frameworks.ALL.get(sealed.framework)
        self.names = (known and known.tests) or ("packages",)
        # The Python that has imgbuild's own code. A Dockerfile's image may have none.
        self.python = sealed.launcher.get("python") if cell.is_as_written else _OUR_PYTHON
        self.has_named_packages = bool(sealed.launcher.get("named"))
        self.locked: dict[str, str] = sealed.launcher.get("locked", {})  # none before imgbuild 0.5
        self.program: str = sealed.launcher.get("program", "python")
        self.variables: dict[str, str] = sealed.launcher.get("variables", {})
        self.other_python: str | None = None  # the program's, if it is not as imgbuild made it
        self.explained: dict[TestResult, Finding | None] = {}  # tests with findings of their own
        self.failed_output: list[str] = []
        self.really_tested: set[str] = set()

    def test(self, mode: Mode, network: str | None, before: TestRun) -> TestRun:
        """Run the tests. Results from `before` are kept for GPUs that this host does not have."""
        is_cpu, is_emulated = not self.cell.targets.archs, self.containers.is_emulated
        offer = GpuOffer() if mode == "cpu" or is_cpu else gpu_offer(self.containers, self.image)
        require_gpus(offer, "auto" if is_cpu else mode)
        with ThreadPoolExecutor(1) as pool:
            beside = pool.submit(lambda: [*self._programs_python(), *self._imports()])
            smoke = self._smoke("cpu") if self.python else []
            users = list(self._own(network, self.cell.config.tests))
            imports = beside.result()
        if self.other_python and all(test.status != "failed" for test in (*smoke, *imports)):
            untried = {test.name for test in smoke if test.status == "skipped"}
            again = self._smoke("cpu", python=self.other_python)
            there = {t.name: t for t in again if t.status == "failed" or t.name in untried}
            smoke = [there.pop(test.name, test) for test in smoke] + [*there.values()]
        tests = [*smoke, *imports, *self._start(), *users]  # the start has the machine to itself
        if is_emulated:
            self.explained = {replace(t, emulated=True): f for t, f in self.explained.items()}
            tests = [replace(test, emulated=True) for test in tests]
        if offer.request and not self.python:
            tests += self._every("gpu", "skipped", "an image with no Python has no smoke tests")
        elif offer.request:
            tests += self._on_gpus(offer.request, mode)
        elif not is_cpu:
            why = "no GPU can be used under emulation" if is_emulated else why_no_gpus(offer)
            tests += self._every("gpu", "skipped", why if mode == "auto" else "--device cpu")
        ran = {test.arch for test in tests if test.arch}
        earlier = [
            t for t in before.tests if t.arch and t.arch not in ran and t.status != "skipped"
        ]
        if earlier:
            tests = [t for t in tests if t.device == "cpu" or t.status != "skipped"] + earlier
        # The image is not at fault for a toolkit that fails, but its user should hear of that.
        of_host = (replace(f, severity="warning") for f in explain_text(offer.refusal or ""))
        return TestRun(
            tests=tuple(tests),
            findings=(*self._all_findings(tests, network), *of_host),
            on_gpus=(before.on_gpus - ran) | self.really_tested,
        )

    def test_only(self, names: Collection[str], mode: Mode, network: str | None) -> TestRun:
        """Run the tests with these names, and those that share a container with them."""
        scripts = [each for each in self.cell.config.tests if each in names]
        imports = {name for name in names if name.startswith("import")} - {*scripts}
        if set(names) - {*scripts, *imports, "start"}:
            return self.test(mode, network, TestRun())
        tests = [
            *(self._imports() if imports else ()),
            *(self._start() if "start" in names else ()),
        ]
        tests += self._own(network, scripts)
        return TestRun(tests=tuple(tests), findings=self._all_findings(tests, network))

    def _all_findings(self, tests: list[TestResult], network: str | None) -> tuple[Finding, ...]:
        failed = [test for test in tests if test.status == "failed" and test not in self.explained]
        own = (
            replace(f, fix=f"{f.fix} {self._shell(test, network)}") if f.severity == "error" else f
            for test, f in self.explained.items()
            if f
        )
        return (*self._findings(failed, network), *own)

    def _run(self, command: list[str], shown: str = "", **options: Any) -> Outcome:
        if self.cell.is_as_written:
            outcome = self.containers.run(self.image, command, **options)
        elif self.cell.config.entrypoint:  # the launcher is kept, and the user's program left out
            outcome = self.containers.run(self.image, [*LAUNCHER, *command], **options)
        else:
            outcome = self.containers.run(self.image, command, as_user_would=True, **options)
        self.log(f"$ {shown or ' '.join(command)}\n{outcome.err}{outcome.out}")
        if outcome.status != 0:
            self.failed_output.append(outcome.err + outcome.out)
        return outcome

    def _every(self, device: Device, status: Any, detail: str, **gpu: Any) -> list[TestResult]:
        return [
            TestResult(n, device, status, self.framework, detail=detail, **gpu) for n in self.names
        ]

    def _smoke(
        self,
        device: Device,
        request: GpuRequest | None = None,
        gpu: Any = None,
        python: str | None = None,
    ) -> list[TestResult]:
        """Run the smoke tests as a stranger, or on another `python` as the image's own user."""
        env = {"IMGBUILD_DEVICE": "auto"}
        if gpu:
            env = {"IMGBUILD_DEVICE": "gpu", "CUDA_VISIBLE_DEVICES": gpu["item"]}
        env |= self.variables if python or self.cell.is_as_written else {}
        skipped = _COMPILER_TESTS if python and not gpu else ()
        options = ["--json", *(f"--skip={name}" for name in skipped)]
        if python:
            outcome = self._run([python, "-c", _SMOKE, *options], env=env, gpus=request)
        else:
            command = ["/usr/local/bin/imgbuild-smoke", *options]
            user = None if self.cell.is_as_written else _NOBODY  # a Dockerfile promises less
            outcome = self._run(command, env=env, user=user, read_only=bool(user), gpus=request)
        report = _document(outcome)
        if not report or (report["ok"] and outcome.status != 0):
            named = {"gpu": gpu["name"], "arch": gpu["arch"]} if gpu else {}
            return self._every(device, "failed", _ending(outcome), **named)
        tests = [TestResult(stack=self.framework, **test) for test in report["tests"]]
        ran = any(test.device == "gpu" and test.status == "passed" for test in tests)
        if gpu and ran and report["ok"] and report["device_node"]:  # a stand-in driver has none
            self.really_tested.add(gpu["arch"])
        if not gpu:
            return tests
        # The tests that need no GPU have run already. With one, a package can load other libraries.
        return [
            replace(test, device="gpu", gpu=gpu["name"], arch=gpu["arch"])
            for test in tests
            if test.device == "gpu" or test.status == "failed"
        ]

    def _programs_python(self) -> list[TestResult]:
        """Check that the program's Python finds the locked packages. Only a failure is listed."""
        if not self.locked:
            return []
        python = self.program
        module = "".join(frameworks.ALL[self.framework].modules[:1])
        outcome = self._run(
            python_test.command(python, self.locked, module), shown=python, env=self.variables
        )
        view, test = (
            _document(outcome),
            TestResult(python_test.NAME, "cpu", "passed", self.framework),
        )
        if (
            problems := list(python_test.problems(self.locked, view))
            if view
            else [_ending(outcome)]
        ):
            test = replace(test, status="failed", detail=problems[0])
            self.explained[test] = python_test.finding(self.cell, python, problems)
            return [test]
        self.other_python = None if view["is_plain"] else python
        return []

    def _imports(self) -> list[TestResult]:
        if not self.has_named_packages or not self.python:
            return []
        env = {"IMGBUILD_DEVICE": "auto", "IMGBUILD_SLOWDOWN": str(self.containers.slowdown)}
        env |= self.variables
        env |= {"IMGBUILD_PYTHON": self.other_python} if self.other_python else {}
        alone = () if self.cell.is_as_written else ("-I",)
        outcome = self._run([self.python, *alone, "-m", "imgbuild_guest.imports"], env=env)
        if not (report := _document(outcome)):
            return [replace(self._every("cpu", "failed", _ending(outcome))[0], name="imports")]
        results = dict(import_test.results(self.cell, report))
        self.explained |= results
        return list(results)

    def _start(self) -> list[TestResult]:
        if not start_test.is_wanted(self.cell.config):
            return []
        test, finding = start_test.run(self.containers, self.cell, self.image, self.log)
        self.explained[test] = finding
        return [test]

    def _own(self, network: str | None, scripts: Sequence[str]) -> Iterator[TestResult]:
        for script in scripts:
            command = ["/bin/sh", "-ec", script]
            outcome = self._run(command, env={"IMGBUILD_DEVICE": "auto"}, network=network)
            if outcome.status == 0:
                yield TestResult(script, "cpu", "passed", self.framework)
            else:
                yield TestResult(script, "cpu", "failed", self.framework, detail=_ending(outcome))

    def _on_gpus(self, request: GpuRequest, mode: Mode) -> list[TestResult]:
        """A start that succeeds proves nothing, so the container says which GPUs it has."""
        command = ["/usr/local/bin/imgbuild-doctor", "--json"]
        outcome = self._run(command, env={"IMGBUILD_DEVICE": "auto"}, gpus=request)
        report = _document(outcome)
        if not report:
            return self._every("gpu", "failed", _ending(outcome))
        served = {gpu["arch"]: gpu for gpu in reversed(report["gpus"]) if not gpu.get("refusal")}
        if served:
            runs = (self._smoke("gpu", request, gpu, self.other_python) for gpu in served.values())
            return [test for run in runs for test in run]
        if mode == "gpu" and not report["gpus"]:
            raise Unavailable(
                f"GPU tests were asked for, but {report['reason']}", "Run `imgbuild doctor`."
            )
        return self._every("gpu", "failed" if mode == "gpu" else "skipped", report["reason"])

    def _shell(self, test: TestResult, network: str | None) -> str:
        """With the settings that the test had."""
        options = [f"--network={network}"] if network else []
        if test.name not in self.cell.config.tests:
            options = ["--network=none"]
            if test not in self.explained and not self.cell.is_as_written:
                options += [f"--user={_NOBODY}", "--read-only", "--tmpfs=/tmp:exec"]
        shell = "sh" if self.cell.is_as_written else "bash"
        options += [f"--entrypoint={shell}", self.image.rpartition(":")[2][:12]]
        return f"For a shell in it, run: imgbuild run {' '.join(options)}"

    def _findings(self, failed: list[TestResult], network: str | None) -> Iterator[Finding]:
        if failed:
            yield Finding(
                cause="smoke-failed",
                severity="error",
                message=f"{self.cell.id} failed {listing(dict.fromkeys(t.name for t in failed))}",
                evidence=tuple(
                    dict.fromkeys(f"on the {t.device.upper()}: {t.detail}"[:400] for t in failed)
                ),
                fix=f"See .imgbuild/logs/{self.cell.key}.log. {self._shell(failed[0], network)}",
            )
            explained = explain_text("\n".join(self.failed_output))
            # With no GPU request the driver is absent on purpose.
            yield from (
                reworded(self.cell, f)
                for f in explained
                if f.severity == "error" and f.cause != "driver-not-mounted"
            )
