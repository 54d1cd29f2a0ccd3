"""Running the GPU plan through a command that can run an image, such as srun or apptainer."""

import json
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from imgbuild.engine.containers import Outcome
from imgbuild.errors import BadInput, Unavailable
from imgbuild.support import cancel
from imgbuild.support.limits import timeout
from imgbuild.testing import results
from imgbuild.testing.remote.probe import make_probe_command
from imgbuild.testing.remote.runner import GpuPlan, PlanRun
from imgbuild.testing.runner import Gpu

_RUN_PLAN = Path(__file__).with_name("run_plan.py.txt")
_MARK = "imgbuild-results: "  # it starts the line that run_plan.py.txt prints
_FIX = "Correct the command of --on. It must run {command} in place of the image's entrypoint."
_STOP_SECONDS = 3


class CommandRunner:
    def __init__(self, text: str) -> None:
        try:
            self.words = shlex.split(text)
        except ValueError as error:
            raise BadInput(f"--on cannot be read: {error}", "Close each quote.") from None
        if "{command}" not in self.words or not any("{image}" in word for word in self.words):
            message = "--on takes `kubernetes`, or a command with {image} and the word {command}"
            raise BadInput(message, "For example: --on 'srun --container-image={image} {command}'")

    def run_plan(self, plan: GpuPlan) -> list[PlanRun]:
        plan.say(f"testing through {self.words[0]}")
        try:
            python = plan.subject.sealed.runtime.python
            return [self._run_at_once(plan, python) if python else self._run_one_by_one(plan)]
        except Unavailable as fault:
            return [PlanRun(fault=fault)]

    def _run_at_once(self, plan: GpuPlan, python: str) -> PlanRun:
        """Run the whole plan in one container, so that it waits in the queue only once."""
        steps = [
            {
                "argv": each.argv,
                "env": dict(each.env),
                "seconds": each.seconds or timeout("TEST"),
                "probe": make_probe_command(each, python),
            }
            for each in (plan.listing, *plan.tests)
        ]
        argv = (python, "-I", "-S", "-c", _RUN_PLAN.read_text(encoding="utf-8"), json.dumps(steps))
        seconds = timeout("TEST") * len(steps) + sum(each.seconds for each in plan.tests)
        ended = self._run(plan, argv, {}, seconds)
        try:
            report = json.loads(ended.out.rpartition(_MARK)[2].splitlines()[0])
            listing, *outcomes = (Outcome(**each) for each in report["outcomes"])
        except (IndexError, ValueError, KeyError, TypeError):
            raise self._explain("gave no results", ended) from None
        return PlanRun(gpu=Gpu(node=report["node"]), listing=listing, outcomes=outcomes)

    def _run_one_by_one(self, plan: GpuPlan) -> PlanRun:
        """Run each test in a container of its own. Nothing in the image can watch a start."""

        def run(argv: Sequence[str], env: Mapping[str, str]) -> Outcome:
            setting = ("env", *(f"{name}={value}" for name, value in env.items()))
            return self._run(plan, (*(setting if has_env else ()), *argv), env, timeout("TEST"))

        has_env = self._run(plan, ["env"], {}, timeout("TEST")).status == 0
        listing = run(plan.listing.argv, plan.listing.env)
        if not results.read_gpus(listing):
            raise self._explain("did not show a GPU with nvidia-smi", listing)
        outcomes = [run(each.argv, each.env) for each in plan.tests if each.kind != "start"]
        # An exit status may be the command's own, so the listing is run again as a control.
        again = run(plan.listing.argv, plan.listing.env)
        archs = [[gpu.arch for gpu, _ in results.read_gpus(each)] for each in (listing, again)]
        if archs[0] != archs[1]:
            raise self._explain("did not give each test the same kind of GPU", again)
        return PlanRun(listing=listing, outcomes=outcomes)

    def _explain(self, problem: str, ended: Outcome) -> Unavailable:
        lines = (ended.err or ended.out).strip().splitlines()[-6:]
        said = f"exit status {ended.status}: {' '.join(filter(None, lines))[-600:]}"
        if ended.status is None:
            said = f"it did not end in {ended.seconds} s (IMGBUILD_QUEUE_TIMEOUT)"
        return Unavailable(f"`{self.words[0]}` {problem}: {said}", _FIX)

    def _run(
        self, plan: GpuPlan, argv: Sequence[str], env: Mapping[str, str], seconds: int
    ) -> Outcome:
        command: list[str] = []
        for word in self.words:
            command += (
                argv if word == "{command}" else [word.replace("{image}", plan.subject.image)]
            )
        # Slurm and Apptainer give the container this environment.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("IMGBUILD_REGISTRY")}
        seconds += timeout("QUEUE")
        try:
            process = subprocess.Popen(
                command,
                env=inherited | dict(env),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise Unavailable(f"cannot run {command[0]}: {error.strerror}", _FIX) from None
        outcome = Outcome(None, "", "", seconds)
        with cancel.stopped_by(process.terminate):  # srun then gives its allocation back
            try:
                out, err = process.communicate(timeout=seconds)
                return replace(outcome, status=process.returncode, out=out, err=err)
            except subprocess.TimeoutExpired:
                _stop(process)
        return outcome


def _stop(process: "subprocess.Popen[str]") -> None:
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
