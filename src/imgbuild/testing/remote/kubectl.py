"""Calling kubectl, so that the user's kubeconfig and its credential plugins work."""

import json
import re
import shutil
import subprocess
import time
from typing import Any

from imgbuild.errors import BadInput, Unavailable
from imgbuild.support import cancel
from imgbuild.support.limits import timeout

_PATIENCE = 3  # the API server may be away for this many times IMGBUILD_CONNECT_TIMEOUT
_AWAY = re.compile(
    "connection to the server|Unable to connect|connection re(fused|set)|timeout|timed out|EOF"
    "|ServiceUnavailable|TooManyRequests|InternalError|leader changed",
    re.I,
)
_ROLE = "Give this account the role in examples/ci/kubernetes-role.yml, or name its --namespace."


class Kubectl:
    def __init__(self, context: str | None, namespace: str | None) -> None:
        if not shutil.which("kubectl"):
            raise Unavailable("--on kubernetes needs kubectl", "Install it, or put it on PATH.")
        options = {"context": context, "namespace": namespace}
        self._command = ["kubectl", *(f"--{k}={value}" for k, value in options.items() if value)]

    def call_once(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        # The deadline is ours, since --request-timeout makes kubectl ignore a pod's own account.
        command, seconds = [*self._command, *arguments], _PATIENCE * timeout("CONNECT")
        try:
            return subprocess.run(
                command,
                input=stdin,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, "", f"timed out after {seconds} s")

    def call(self, *arguments: str, stdin: str = "") -> str:
        """Return what kubectl prints. A call that finds the API server away is repeated."""
        deadline = time.monotonic() + _PATIENCE * timeout("CONNECT")
        while (done := self.call_once(*arguments, stdin=stdin)).returncode:
            cancel.checkpoint()
            lines = [
                line for line in done.stderr.splitlines() if not re.match(r"[EW][0-9]{4} ", line)
            ]
            said = " ".join(" ".join(lines or [done.stderr]).split())[-600:]
            if "(AlreadyExists)" in said:  # an earlier try has arrived
                return ""
            if "(Forbidden)" in said:
                raise Unavailable(f"the cluster refuses `kubectl {arguments[0]}`: {said}", _ROLE)
            if (
                re.search(r"\((BadRequest|Invalid)\)|is invalid:", said)
                and arguments[0] == "create"
            ):
                raise BadInput(f"the cluster refuses the Job: {said}", "Correct --pod-template.")
            if not _AWAY.search(said):
                fix = "Check the kubeconfig, --kube-context and --namespace."
                raise Unavailable(f"`kubectl {arguments[0]}` failed: {said}", fix)
            if time.monotonic() > deadline:
                fix = "Check the kubeconfig and the network, and run again."
                raise Unavailable(f"the cluster's API server does not answer: {said}", fix)
            time.sleep(1)
        return done.stdout

    def list_items(self, kind: str, selector: str) -> list[dict[str, Any]]:
        return list(json.loads(self.call("get", kind, selector, "--output=json"))["items"])

    def read_node_labels(self, node: str) -> dict[str, str]:
        """Return a node's labels, or none if this account may not read nodes."""
        done = self.call_once("get", "node", node, "--output=json")
        return (
            {} if done.returncode else dict(json.loads(done.stdout)["metadata"].get("labels", {}))
        )
