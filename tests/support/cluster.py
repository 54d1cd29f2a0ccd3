"""A real Kubernetes cluster of the tests' own, from scripts/with-cluster."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager

import yaml

from support.cli import NO_ENGINE, ROOT, Project, wait_until
from support.servers import need_root

_HOLD = "import json, os; print(json.dumps(dict(os.environ)), flush=True); open(0).read()"


class Cluster:
    def __enter__(self):
        need_root()
        command = [ROOT / "scripts/with-cluster", sys.executable, "-c", _HOLD]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        given = json.loads(next(line for line in self.process.stdout if line.startswith(b"{")))
        self.env = {name: given[name] for name in ("PATH", "KUBECONFIG", "KUBECACHEDIR")}
        self.enter = ["nsenter", "--target", given["CLUSTER_PID"], "--net"]
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def kubectl(self, *arguments, stdin=None):
        command, env = ["kubectl", *arguments], os.environ | self.env
        done = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def list(self, kind, namespace):
        return json.loads(self.kubectl("get", kind, "-n", namespace, "-o", "json"))["items"]

    def make_namespace(self, name=None):
        name = name or f"tests-{uuid.uuid4().hex[:8]}"
        self.kubectl("create", "namespace", name)
        return name

    def wait_for_running_pod(self, namespace, container):
        def find():
            for pod in self.list("pods", namespace):
                statuses = (
                    s
                    for key in ("initContainerStatuses", "containerStatuses")
                    for s in pod["status"].get(key, ())
                )
                if any(
                    each["name"] == container and "running" in each["state"] for each in statuses
                ):
                    return pod["metadata"]["name"]

        return wait_until(find)

    @contextmanager
    def serving(self, registry):
        """Serve a registry's storage at the same address in the cluster's own network."""
        command = [*self.enter, "docker-registry", "serve", registry.folder / "config.yml"]
        with subprocess.Popen(
            command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        ) as server:
            try:
                yield
            finally:
                server.kill()


class Gate:
    """A fresh checkout of the project, on a runner that has only a kubeconfig."""

    def __init__(self, project, cluster, driver, folder):
        ignored = shutil.ignore_patterns(".imgbuild")
        env = NO_ENGINE | {"IMGBUILD_SCHEDULE_TIMEOUT": "5"} | (cluster.env if cluster else {})
        self.project = Project(
            shutil.copytree(project.folder, folder / "job", ignore=ignored), env=env
        )
        self.cluster, self.driver, self.folder = cluster, driver, folder
        self.namespace = cluster and cluster.make_namespace()

    def options(self, cell="server", spec=(), container=(), **env):
        env = {"LD_LIBRARY_PATH": "/standin", "STANDIN_GPUS": "90"} | env
        mounted = {
            "env": [{"name": name, "value": value} for name, value in env.items()],
            "volumeMounts": [{"name": "driver", "mountPath": "/standin"}],
        }
        volumes = [{"name": "driver", "hostPath": {"path": str(self.driver)}}]
        pod = {"spec": {"containers": [mounted | dict(container)], "volumes": volumes} | dict(spec)}
        (path := self.folder / f"{uuid.uuid4().hex}.yaml").write_text(yaml.safe_dump(pod))
        return [*self.bare_options(cell), f"--pod-template={path}"]

    def bare_options(self, cell="server"):
        return [f"--only={cell}", "--candidate", "--on=kubernetes", f"--namespace={self.namespace}"]

    def run(self, options, expect, **env):
        return self.project.run("test", *options, env=env, expect=expect)
