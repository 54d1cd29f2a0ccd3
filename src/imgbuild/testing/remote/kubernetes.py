"""Running the GPU plan on Kubernetes: one Job for each architecture, all at once."""

import json
import re
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from imgbuild.engine.containers import Outcome
from imgbuild.errors import Unavailable
from imgbuild.support import cancel
from imgbuild.support.limits import timeout
from imgbuild.testing.remote import job as jobs
from imgbuild.testing.remote import pod as pods
from imgbuild.testing.remote.job import Json
from imgbuild.testing.remote.kubectl import Kubectl
from imgbuild.testing.remote.runner import GpuPlan, PlanRun
from imgbuild.testing.runner import Gpu, TestCommand

_REPORT = re.compile(r'^\{.*"schema": 1.*\}$', re.M)
_LOST_LOG = ("unable to retrieve container logs", "failed to try resolving symlinks")
_ON_GKE = "/usr/local/nvidia/bin/nvidia-smi"  # GKE mounts it there, and does not change PATH
_QUOTA_RETRY_SECONDS = 60  # the longest that Kubernetes waits before it tries to make a pod again


class _NoNode(Exception):
    """No node fits, and none is being added."""


class KubernetesRunner:
    def __init__(self, kubectl: Kubectl, template: Json) -> None:
        self.kubectl, self.template = kubectl, template
        self.jobs_with_pods = set[str]()

    def run_plan(self, plan: GpuPlan) -> list[PlanRun]:
        archs = plan.subject.cell.targets.archs
        with ThreadPoolExecutor(len(archs)) as pool:
            return list(pool.map(lambda arch: self._run_on(plan, arch), archs))

    def _run_on(self, plan: GpuPlan, arch: str) -> PlanRun:
        """Run the plan on one architecture. A Job ends at a container that cannot be started, so
        where nvidia-smi is not found, the Job is submitted again.
        """
        listings = [plan.listing]
        if not plan.subject.sealed.runtime.python:
            listings.append(replace(plan.listing, argv=(_ON_GKE, *plan.listing.argv[1:])))
        try:
            for listing in listings:
                gpu, (listed, *outcomes) = _Job(self, plan, arch).run([listing, *plan.tests])
                if listed.started or plan.subject.sealed.runtime.python:
                    if listed.status and not plan.subject.sealed.runtime.python:
                        message = f"nvidia-smi fails on {gpu.node}: {listed.out.strip()[-300:]}"
                        raise Unavailable(message, "Repair that node's driver.")
                    return PlanRun(gpu=gpu, listing=listed, outcomes=outcomes)
            gpu, outcomes = _Job(self, plan, arch).run(plan.tests)
            return PlanRun(gpu=gpu, outcomes=outcomes)
        except _NoNode as missing:
            return PlanRun(gpu=Gpu(arch=arch), unavailable=str(missing))
        except Unavailable as fault:
            return PlanRun(
                gpu=Gpu(arch=arch), fault=Unavailable(f"on {arch}, {fault.message}", fault.fix)
            )


class _Job:
    def __init__(self, runner: KubernetesRunner, plan: GpuPlan, arch: str) -> None:
        self.runner, self.kubectl, self.plan, self.arch = runner, runner.kubectl, plan, arch
        self.name = f"imgbuild-{arch.replace('_', '')}-{uuid.uuid4().hex[:12]}"
        self.pod: Json | None = None
        self.submitted = time.monotonic()

    def run(self, commands: Sequence[TestCommand]) -> tuple[Gpu, list[Outcome]]:
        """Submit the Job, follow its containers up to the first that fails, and remove the Job."""
        job = jobs.make_job(self.name, self.plan, commands, self.arch, self.runner.template)
        outcomes: list[Outcome] = []
        try:
            self.plan.say(f"submitting the Job {self.name}")
            self.kubectl.call("create", "--filename=-", stdin=json.dumps(job, default=str))
            for number, command in enumerate(commands):
                self._wait_for_start(jobs.name_container(number))
                outcomes.append(self._follow(jobs.name_container(number), command))
                if outcomes[-1].status != 0:
                    break
            return self._describe_gpu(), outcomes
        finally:
            self.kubectl.call_once("delete", "job", self.name, "--wait=false", "--ignore-not-found")
            self.runner.jobs_with_pods.discard(self.name)

    def _read_pod_again(self) -> None:
        cancel.requested.wait(min(3, 0.3 + (time.monotonic() - self.submitted) / 100))
        cancel.checkpoint()
        listed = self.kubectl.list_items("pods", f"--selector={jobs.JOB_LABEL}={self.name}")
        if self.pod:
            uid = self.pod["metadata"]["uid"]
            listed = [each for each in listed if each["metadata"]["uid"] == uid]
        if self.pod or listed:
            self.pod = pods.require_undisturbed(next(iter(listed), None))
            self.runner.jobs_with_pods.add(self.name)

    def _list_events(self) -> list[Json]:
        name = self.pod["metadata"]["name"] if self.pod else self.name
        events = self.kubectl.list_items("events", f"--field-selector=involvedObject.name={name}")
        return sorted(events, key=lambda e: e.get("lastTimestamp") or e.get("eventTime") or "")

    def _state(self, container: str) -> Json:
        return dict(pods.find_status(self.pod or {}, container).get("state", {}))

    def _wait_for_start(self, container: str) -> None:
        began = blocked_since = time.monotonic()
        shown = None
        while not self._state(container).keys() & {"running", "terminated"}:
            if self.pod and self.pod["status"].get("phase") == "Failed":
                fix = "Check the init containers of --pod-template."
                raise Unavailable("the pod failed before a test started", fix)
            if (now := time.monotonic()) - began > 2:  # most containers have started by then
                wait = pods.explain_wait(self.pod, container, self._list_events())
                if wait.kind == "queue":
                    blocked_since = now
                elif wait.kind == "quota" and self.runner.jobs_with_pods:  # ours hold the quota
                    blocked_since = now + _QUOTA_RETRY_SECONDS
                if now - blocked_since > timeout("SCHEDULE") and wait.kind == "no-node":
                    raise _NoNode(wait.reason)
                if now - blocked_since > timeout("SCHEDULE") or now - began > timeout("QUEUE"):
                    raise Unavailable(f"after {now - began:.0f} s, {wait.reason}", wait.fix)
                if wait.reason != shown:
                    self.plan.say(f"{self.arch}: {(shown := wait.reason)}")
            self._read_pod_again()

    def _follow(self, container: str, command: TestCommand) -> Outcome:
        """Wait until a container ends, is ready or has had its time, and return its outcome."""
        seconds = command.seconds or timeout("TEST")
        deadline, is_ready = time.monotonic() + seconds, False
        self.plan.say(f"{self.arch}: running {command.title}")
        while not (ended := self._state(container).get("terminated")):
            is_ready = bool(command.probe) and pods.find_status(self.pod or {}, container)["ready"]
            if is_ready or time.monotonic() > deadline:
                break
            self._read_pod_again()
        if ended and (refusal := pods.read_refusal(ended)):
            return refusal
        outcome = Outcome(
            ended["exitCode"] if ended else None, self._read_log(container), "", seconds
        )
        if command.kind in ("smoke", "list-gpus") and self.plan.subject.sealed.runtime.python:
            outcome = _separate_report(outcome)
        if ended and ended["reason"] == "OOMKilled":
            killed = f"{outcome.err}\nit ran out of memory, and was killed"
            return replace(outcome, status=outcome.status or 137, err=killed)
        if command.probe and not ended:
            unhealthy = (
                [] if is_ready else [e for e in self._list_events() if e["reason"] == "Unhealthy"]
            )
            said = unhealthy[-1]["message"] if unhealthy else ""
            return replace(outcome, probe_status=int(not is_ready), probe_output=said)
        return outcome

    def _read_log(self, container: str) -> str:
        pod = pods.require_undisturbed(self.pod)["metadata"]["name"]
        try:
            log = self.kubectl.call("logs", pod, f"--container={container}", "--tail=20000")
        except Unavailable as error:
            raise Unavailable(f"a test's log cannot be read: {error.message}", error.fix) from None
        if log.startswith(_LOST_LOG):  # kubectl prints this with status 0
            raise Unavailable(f"a test's log was lost: {log.strip()}", "Run the command again.")
        return log

    def _describe_gpu(self) -> Gpu:
        spec = pods.require_undisturbed(self.pod)["spec"]
        # The pod's own selector shows the architecture where this account may not read nodes.
        labels = spec.get("nodeSelector", {}) | self.kubectl.read_node_labels(spec["nodeName"])
        major, minor = labels.get(jobs.MAJOR), labels.get(jobs.MINOR)
        return Gpu(
            name=labels.get("nvidia.com/gpu.product"),
            arch=f"sm_{major}{minor}" if major and minor else None,
            driver=labels.get("nvidia.com/cuda.driver-version.full"),
            node=spec["nodeName"],
        )


def _separate_report(outcome: Outcome) -> Outcome:
    """Take the JSON report out of a log, in which Kubernetes has joined both output streams."""
    reports = _REPORT.findall(outcome.out)
    if outcome.status == 0 and not reports:
        raise Unavailable("a test's log was lost: its report is missing", "Run the command again.")
    return replace(outcome, out="".join(reports[-1:]), err=_REPORT.sub("", outcome.out))
