"""Writing the Kubernetes Job that runs the GPU plan on one architecture.

Each test is an init container, so the tests run in order on one GPU and need no shell. The last
command is the pod's container, which lets a start have a readiness probe.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from imgbuild.errors import BadInput
from imgbuild.spec.run_values import holds_secret
from imgbuild.support.credentials import looks_secret
from imgbuild.support.limits import timeout
from imgbuild.testing.remote.probe import make_probe_command
from imgbuild.testing.remote.runner import GpuPlan
from imgbuild.testing.runner import TestCommand

Json = dict[str, Any]
JOB_LABEL = "imgbuild/job"
MAJOR, MINOR = "nvidia.com/gpu.compute.major", "nvidia.com/gpu.compute.minor"
_GPU = "nvidia.com/gpu"
_EXPIRY_SECONDS = 600  # after which the cluster removes a Job that has ended
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_USE_A_SECRET = (
    "Put it in a Kubernetes Secret, and name that with `secretKeyRef` in --pod-template."
)


def read_template(path: Path) -> Json:
    """Read a Pod, a PodTemplate or a Job, and return the `metadata` and `spec` of its pod."""
    try:
        (template,) = filter(None, yaml.safe_load_all(path.read_bytes()))
        template = template.get("template") or template["spec"].get("template") or template
        containers = template["spec"].get("containers") or [{}]
        variables = [(e["name"], str(e.get("value", ""))) for e in containers[0].get("env") or ()]
        kept = {
            k: v
            for k, v in (template.get("metadata") or {}).items()
            if k in ("labels", "annotations")
        }
    except (OSError, yaml.YAMLError) as error:
        raise BadInput(
            f"cannot read {path}: {' '.join(str(error).split())}", "Correct it."
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        fix = "Write one pod, such as `spec: {runtimeClassName: nvidia}`."
        raise BadInput(f"{path} is not a pod template", fix) from None
    if containers[1:]:
        fix = "Keep one, whose settings go to every test. A sidecar goes in `initContainers`."
        raise BadInput(f"{path} has several containers", fix)
    if secret := next((name for name, value in variables if looks_secret(name, value)), None):
        raise BadInput(f"{secret} in {path} would write a secret to a Job", _USE_A_SECRET)
    return {"metadata": kept, "spec": template["spec"] | {"containers": containers}}


def name_container(number: int) -> str:
    return f"imgbuild-{number}"


def make_job(
    name: str, plan: GpuPlan, commands: Sequence[TestCommand], arch: str, template: Json
) -> Json:
    cell, labels = plan.subject.cell, {JOB_LABEL: name, "app.kubernetes.io/managed-by": "imgbuild"}
    spec = dict(template.get("spec", {}))
    (shared,) = spec.pop("containers", [{}])
    containers = [_make_container(plan, n, each, shared) for n, each in enumerate(commands)]
    major, minor = divmod(int(arch.removeprefix("sm_")), 10)
    defaults = {
        "nodeSelector": {
            MAJOR: str(major),
            MINOR: str(minor),
            "kubernetes.io/arch": cell.platform.architecture,
        },
        "tolerations": [{"key": _GPU, "operator": "Exists", "effect": "NoSchedule"}],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a variable such as VLLM_PORT would configure the program
        "terminationGracePeriodSeconds": 1,
    }
    own = {
        "restartPolicy": "Never",
        "initContainers": containers[:-1],
        "containers": containers[-1:],
    }
    pod = {
        "metadata": _merge(template.get("metadata", {}), {"labels": labels}),
        "spec": _merge(_merge(defaults, spec), own),
    }
    seconds = timeout("QUEUE") + sum(each.seconds or timeout("TEST") for each in commands)
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        # Kueue reads its queue from the Job's labels.
        "metadata": {"name": name, "labels": pod["metadata"]["labels"]},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": seconds + _EXPIRY_SECONDS,
            "ttlSecondsAfterFinished": _EXPIRY_SECONDS,
            "template": pod,
        },
    }
    texts = [text for each in commands for text in (*each.argv, *each.env.values(), *each.probe)]
    if holds_secret(cell, "\n".join([*texts, json.dumps(shared.get("env"), default=str)])):
        raise BadInput(f"the tests of {cell.id} would write a secret to a Job", _USE_A_SECRET)
    return job


def _make_container(plan: GpuPlan, number: int, command: TestCommand, shared: Json) -> Json:
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
    has_shm = any(each.get("mountPath") == "/dev/shm" for each in shared.get("volumeMounts") or ())
    defaults = {
        "resources": {"limits": {_GPU: 1}},
        "volumeMounts": [] if has_shm else mounts,
        "securityContext": _make_security_context(plan),
    }
    own = {
        "name": name_container(number),
        "image": plan.subject.image,
        "env": [{"name": name, "value": _escape(value)} for name, value in command.env.items()],
        **dict.fromkeys(("command", "args", "livenessProbe", "readinessProbe", "startupProbe")),
    }
    container: Json = _merge(_merge(defaults, shared), own)
    return container | {"command": list(map(_escape, command.argv))} | _make_probe(plan, command)


def _make_security_context(plan: GpuPlan) -> Json:
    """Return what the `restricted` Pod Security level asks for, unless the image runs as root."""
    user, _, group = str(plan.description.config.get("User") or "").partition(":")
    if user.isdecimal():
        return _RESTRICTED if int(user) else {}
    if user_id := plan.subject.sealed.runtime.user_id:  # the kubelet cannot check a name
        ids = {"runAsUser": user_id} | ({"runAsGroup": int(group)} if group.isdecimal() else {})
        return _RESTRICTED | ids
    return {}


def _make_probe(plan: GpuPlan, command: TestCommand) -> Json:
    if not command.probe:
        return {}
    if argv := make_probe_command(command, plan.subject.sealed.runtime.python):
        action: Json = {"exec": {"command": list(map(_escape, argv))}}
    else:
        url = urlsplit(command.probe_url or "")
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        action = {"httpGet": {"port": url.port or 80, "path": path}}
    return {"readinessProbe": action | {"periodSeconds": 1, "timeoutSeconds": 30}}


def _escape(text: str) -> str:
    """Keep Kubernetes from expanding $(NAME), and from reading $$ as $."""
    return text.replace("$", "$$")


def _merge(below: Any, above: Any) -> Any:
    """Merge mappings by key, and lists by their items' names. A null removes a key."""
    if isinstance(below, dict) and isinstance(above, dict):
        merged = below | {key: _merge(below.get(key), value) for key, value in above.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(below, list) and isinstance(above, list):
        names = {each.get("name") for each in above if isinstance(each, dict)} - {None}
        kept = (
            each for each in below if not (isinstance(each, dict) and each.get("name") in names)
        )
        return [*kept, *above]
    return above
