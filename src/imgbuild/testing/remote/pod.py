"""Reading from a pod and its events whether it waits, cannot go on, or has run a container."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from imgbuild.engine.containers import Outcome
from imgbuild.errors import Unavailable

Json = dict[str, Any]
_SCALING_UP = ("TriggeredScaleUp", "Nominated")  # from the cluster autoscaler, and from Karpenter
_NOT_SET_UP = ("FailedMount", "FailedCreatePodSandBox")
_OF_THE_IMAGE = re.compile(r"\bexec: |exec format error|unsatisfied condition")
_RETRY = "That is not the image's fault. Run the command again."
_PULL_FIX = "If the registry needs credentials, give `imagePullSecrets` in --pod-template."
_CREATE_FIX = (
    "Raise the namespace's quota, or give what it requires in --pod-template. The `restricted` Pod "
    "Security level also needs an image whose user is not root."
)


@dataclass(frozen=True)
class Wait:
    """Why a container has not started. Only a `queue` is worth waiting long for."""

    kind: Literal["queue", "no-node", "quota", "obstacle"]
    reason: str
    fix: str = "Run again when a GPU is free, or raise IMGBUILD_QUEUE_TIMEOUT."


def find_status(pod: Json, container: str) -> Json:
    status = pod.get("status", {})
    listed = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return next((each for each in listed if each["name"] == container), {})


def require_undisturbed(pod: Json | None) -> Json:
    """Return a pod that has been seen before, unless the cluster has taken it away."""
    status = (pod or {}).get("status", {})
    disruptions = [
        f"{each.get('reason')}: {each.get('message')}"
        for each in status.get("conditions", ())
        if each["type"] == "DisruptionTarget" and each["status"] == "True"
    ]
    if disruptions or status.get("reason"):
        why = disruptions[0] if disruptions else f"{status['reason']}: {status.get('message')}"
        raise Unavailable(f"the cluster evicted or refused the pod ({why})", _RETRY)
    if not pod or pod["metadata"].get("deletionTimestamp"):
        raise Unavailable("the pod was evicted or deleted before its tests ended", _RETRY)
    return pod


def explain_wait(pod: Json | None, container: str, events: Sequence[Json]) -> Wait:
    """Say why a container has not started. The `events` are the pod's, or else the Job's."""
    last = events[-1] if events else {}
    said = last.get("message", "")
    if not pod and last.get("reason") == "FailedCreate":
        kind: Literal["quota", "obstacle"] = "quota" if "exceeded quota" in said else "obstacle"
        return Wait(kind, f"the cluster makes no pod: {said}", _CREATE_FIX)
    if not pod:
        return Wait("queue", "the Job has no pod yet")
    if not pod["spec"].get("nodeName"):
        conditions = pod["status"].get("conditions", ())
        unfit = next((c["message"] for c in conditions if c.get("reason") == "Unschedulable"), "")
        unfit = re.split(r" (no new claims|preemption:)", unfit)[0]
        if any(each.get("reason") in _SCALING_UP for each in events):
            return Wait("queue", "a node is being added, and is not ready")
        # The scheduler looks at the resources only of nodes that have the labels.
        is_busy = not unfit or re.search("Insufficient|Too many pods", unfit)
        return Wait("queue" if is_busy else "no-node", f"the pod is not scheduled: {unfit}")
    waiting = find_status(pod, container).get("state", {}).get("waiting", {})
    reason, message = waiting.get("reason", ""), waiting.get("message", "")
    if "Image" in reason or reason == "RegistryUnavailable":
        return Wait("obstacle", f"the node cannot pull the image: {message}", _PULL_FIX)
    if reason.endswith("Error") or last.get("reason") in _NOT_SET_UP:
        fix = "Check the volumes, secrets and runtime class of --pod-template."
        return Wait("obstacle", f"the node cannot set the pod up: {message or said}", fix)
    return Wait("queue", said or "the container is being made")


def read_refusal(ended: Json) -> Outcome | None:
    """Return the outcome of a container that never ran. Raise if its node is at fault."""
    reason, message = ended.get("reason"), ended.get("message", "")
    if reason in ("StartError", "ContainerCannotRun") and _OF_THE_IMAGE.search(message):
        return Outcome(127, "", message, started=False)
    if reason not in ("Completed", "Error", "OOMKilled"):
        raise Unavailable(f"the node could not run the container ({reason}: {message})", _RETRY)
    return None
