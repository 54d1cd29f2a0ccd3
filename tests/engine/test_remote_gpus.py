"""The GPU gate on a real Kubernetes, and through a command. The driver is the stand-in.

imgbuild has no engine here: each `matrix test` runs with a DOCKER_HOST that nothing listens on.
"""

import json
import os
import shutil
import signal
import subprocess
from functools import partial

import pytest

from support import binaries
from support.cli import ROOT, Project, finish, wait_until
from support.cluster import Cluster, Gate
from support.servers import Registry

long = pytest.mark.long
SERVER = """FROM {base}
COPY libkernels.so /usr/local/lib/
RUN useradd app
USER app
CMD ["python3", "-m", "http.server", "--bind=127.0.0.1", "8123"]
"""
# The test does what the variable MODE says. Its text must reach the shell as it is written.
CHECK = """test '$(HOME) $$' = "$(printf '\\44(HOME) \\44\\44')"
test "$(df --output=size /dev/shm | tail -1)" -gt 65536
case "${MODE:-}" in
  fail) echo the kernel gave 41; exit 1 ;;
  hang) sleep 300 ;;
  hungry) exec python3 -c "b'x' * 2**30" ;;
  quiet) echo started; sleep 4 ;;
esac"""
ON_THE_NODE = {"cell": "torch-2.6.0", "STANDIN_GPUS": "86"}
ON_THE_NODE["spec"] = {
    "nodeSelector": {"nvidia.com/gpu.compute.major": "9", "nvidia.com/gpu.compute.minor": None}
}
STANDIN = "--hostname=gpu-2 -e LD_LIBRARY_PATH=/standin -e STANDIN_GPUS=90"
NATIVE = """#include <dlfcn.h>
#include <stdlib.h>
int main(void) { return !dlopen("libcuda.so.1", 1) || *getenv("IMGBUILD_DEVICE") != 'g'; }"""


@pytest.fixture(scope="module")
def pushed(tmp_path_factory, python_base, base):
    """A project whose candidates wait in a registry: a Python server, and a bare program."""
    folder = tmp_path_factory.mktemp("gate")
    with Registry(folder / "registry") as registry:
        project = Project(folder / "project", f"{registry.host}/ml", {"archs": ["H100"]})
        project.write(
            {
                "Dockerfile": SERVER.format(base=python_base),
                "native.Dockerfile": f'FROM {base}\nCOPY app libkernels.so /\nRUN ["rm", "/bin/sh"]',
                "libkernels.so": binaries.library(binaries.fatbin((75, 90))),
            }
        )
        command = ["gcc", "-xc", "-", "-o", project.folder / "app"]
        subprocess.run(command, input=NATIVE, text=True, check=True)
        server = {
            "dockerfile": "Dockerfile",
            "gpu_tests": [CHECK],
            "ready": "http://localhost:8123/",
        }
        native = {"dockerfile": "native.Dockerfile", "gpu_tests": [["/app"]], "start_test": False}
        wheel = binaries.torch_wheel(project.folder)
        project.rows(
            {"name": "server"} | server,
            {"name": "two", "archs": ["T4", "H100"], "tested_on": ["T4"]} | server,
            {"name": "native"} | native,
            {"framework": "torch", "version": "2.6.0", "archs": [86], "wheel": wheel.name},
        )
        project.env = {"IMGBUILD_BASE": base, "IMGBUILD_NETWORK": "host"}
        project.run("build")
        project.run("publish", "--require-gpu")
        yield project, registry


@pytest.fixture(scope="module")
def cluster(pushed):
    with Cluster() as cluster, cluster.serving(pushed[1]):
        yield cluster


@pytest.fixture
def gate(pushed, cluster, driver, tmp_path):
    gate = Gate(pushed[0], cluster, driver, tmp_path)
    yield gate
    assert not cluster.list("jobs", gate.namespace)
    wait_until(lambda: not cluster.list("pods", gate.namespace))


def list_gpus(done):
    return [(each["arch"], each["state"], each["node"]) for each in done.cell["gpus"]]


def list_statuses(done):
    return {t["kind"]: t["status"] for t in done.cell["tests"] if t["device"] == "gpu"}


def test_the_cluster_passes_a_good_candidate_and_fails_a_bad_one(gate, pushed):
    """The account has only the role of the example."""
    role, inside = ROOT / "examples/ci/kubernetes-role.yml", f"--namespace={gate.namespace}"
    denied = gate.run([*gate.options(), "--kube-context=ci"], 3)
    assert "cannot create resource" in denied.json["error"] and role.name in denied.json["error"]
    gate.cluster.kubectl("apply", inside, f"--filename={role}")
    gate.cluster.kubectl("create", "rolebinding", "ci", inside, "--role=imgbuild", "--user=ci")
    good = gate.run([*gate.options(), "--kube-context=ci"], 0)
    assert list_statuses(good) == dict.fromkeys(("script", "start"), "passed")
    assert list_gpus(good) == [("sm_90", "unconfirmed", "gpu-1")]
    assert good.cell["archs"]["sm_90"]["basis"] == "measured"
    assert (
        "waits for a GPU"
        in gate.project.run("publish", "--only=server", "--require-gpu").cell["note"]
    )

    bad = gate.run([*gate.options(MODE="fail"), "--kube-context=ci"], 1)
    assert "the kernel gave 41" in str(bad.cell["findings"])
    assert list_gpus(bad) == [("sm_90", "failed", "gpu-1")]
    gate.project.run("publish", "--only=server", expect=1)
    assert "server" not in pushed[1].tags()


@long
def test_a_gpu_of_tested_on_that_the_cluster_lacks(gate):
    done = gate.run(gate.options("two"), 3)
    assert "not tested on sm_75" in done.json["error"] and "tested_on" in done.json["error"]
    assert list_gpus(done) == [("sm_90", "unconfirmed", "gpu-1"), ("sm_75", "not available", None)]
    gate.project.run("report", "--only=two")
    for name in ("summary.md", "index.html"):
        text = (gate.project.folder / ".imgbuild/report" / name).read_text()
        assert "sm_75: not available" in text and "node gpu-1" in text


@long
def test_an_image_with_no_python_and_no_shell(gate):
    assert list_gpus(gate.run(gate.options("native"), 0)) == [("sm_90", "unconfirmed", "gpu-1")]
    assert list_gpus(gate.run(gate.bare_options("native"), 1)) == [("sm_90", "failed", "gpu-1")]


@long
def test_the_restricted_level_admits_an_image_whose_user_is_not_root(gate):
    level = "pod-security.kubernetes.io/enforce=restricted"
    gate.cluster.kubectl("label", "namespace", gate.namespace, level)
    # With no template there is no driver, and only a container that has run can say so.
    assert "the container on gpu-1 has no GPU" in gate.run(gate.bare_options(), 3).json["error"]
    assert "violates PodSecurity" in gate.run(gate.bare_options("native"), 3).json["error"]


@long
@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (ON_THE_NODE | {"STANDIN_LEVEL": "9000"}, "the launcher refuses"),
        (ON_THE_NODE, "failed conv2d"),  # the stand-in driver computes nothing
        ({"MODE": "hang"}, "did not finish in 8 s"),
        (
            {"MODE": "hungry", "container": {"resources": {"limits": {"memory": "200Mi"}}}},
            "out of memory",
        ),
    ],
)
def test_what_is_the_images_failure(gate, settings, said):
    done = gate.run(gate.options(**settings), 1, IMGBUILD_TEST_TIMEOUT="8")
    assert said in str(done.cell["findings"])


@long
@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"spec": {"nodeSelector": {"pool": "none"}}}, "didn't match"),
        (
            {"container": {"resources": {"limits": {"nvidia.com/gpu": 8}}}},
            "Insufficient nvidia.com/gpu",
        ),
        ({"container": {"envFrom": [{"secretRef": {"name": "absent"}}]}}, "absent"),
    ],
)
def test_a_pod_that_cannot_be_placed_or_set_up(gate, settings, said):
    assert said in gate.run(gate.options(**settings), 3, IMGBUILD_QUEUE_TIMEOUT="12").json["error"]


@long
def test_no_quota(gate):
    hard = "--hard=requests.nvidia.com/gpu=0"
    gate.cluster.kubectl("create", "quota", "gpus", "-n", gate.namespace, hard)
    wait_until(lambda: gate.cluster.list("quota", gate.namespace)[0]["status"])
    assert "exceeded quota" in gate.run(gate.options(), 3).json["error"]


@long
def test_a_registry_that_the_node_cannot_reach(gate, pushed, tmp_path):
    with Registry(tmp_path / "elsewhere") as elsewhere:
        shutil.copytree(pushed[1].storage, elsewhere.storage, dirs_exist_ok=True)
        dated = next(tag for tag in elsewhere.tags() if tag.startswith("server-2"))
        options = [each for each in gate.options() if each != "--candidate"]
        done = gate.run([*options, f"--image={elsewhere.host}/ml:{dated}"], 3)
    assert (
        "cannot pull the image" in done.json["error"] and "imagePullSecrets" in done.json["error"]
    )


@long
@pytest.mark.parametrize("event", ["eviction", "lost log", "ctrl-c"])
def test_a_test_that_is_disturbed(gate, event):
    process = gate.project.start(
        "test", *gate.options(MODE="quiet" if event == "lost log" else "hang")
    )
    pod = gate.cluster.wait_for_running_pod(gate.namespace, "imgbuild-2")
    if event == "eviction":
        eviction = json.dumps(
            {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        )
        path = f"/api/v1/namespaces/{gate.namespace}/pods/{pod}/eviction"
        gate.cluster.kubectl("create", "--raw", path, "--filename=-", stdin=eviction)
        assert "evicted" in finish(process, 3).json["error"]
    elif event == "lost log":
        script = f"rm /var/log/pods/{gate.namespace}_*/imgbuild-2/*"
        subprocess.run([*gate.cluster.enter, "--mount", "sh", "-c", script], check=True)
        assert "log" in finish(process, 3).json["error"]
    else:
        process.send_signal(signal.SIGINT)
        finish(process, 130)
    assert not (gate.project.folder / ".imgbuild/cells/server.json").exists()


@long
def test_a_pool_that_scales_up_from_zero_is_waited_for(gate):
    """The test plays the autoscaler: it posts that event, and later makes the node fit."""
    process = gate.project.start("test", *gate.options(spec={"nodeSelector": {"pool": "new"}}))
    (pod,) = wait_until(lambda: gate.cluster.list("pods", gate.namespace))
    about = {"kind": "Pod", "name": pod["metadata"]["name"], "namespace": gate.namespace}
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "up"},
        "involvedObject": about,
    }
    event["reason"] = "TriggeredScaleUp"
    gate.cluster.kubectl("create", "-n", gate.namespace, "--filename=-", stdin=json.dumps(event))
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(10)
    gate.cluster.kubectl("label", "node", "gpu-1", "pool=new")
    assert list_gpus(finish(process, 0)) == [("sm_90", "unconfirmed", "gpu-1")]


@long
def test_an_api_server_that_goes_away(gate):
    folder = os.path.dirname(gate.cluster.env["KUBECONFIG"])
    listed = subprocess.run(["pgrep", "-x", "kube-apiserver"], capture_output=True, text=True)
    (server,) = (int(p) for p in listed.stdout.split() if os.readlink(f"/proc/{p}/cwd") == folder)
    process = gate.project.start(
        "test", *gate.options(MODE="hang"), env={"IMGBUILD_CONNECT_TIMEOUT": "1"}
    )
    gate.cluster.wait_for_running_pod(gate.namespace, "imgbuild-2")
    os.kill(server, signal.SIGSTOP)
    try:
        assert "API server does not answer" in finish(process, 3).json["error"]
    finally:
        os.kill(server, signal.SIGCONT)
    for job in gate.cluster.list("jobs", gate.namespace):  # it could not be removed, and expires
        assert job["spec"]["activeDeadlineSeconds"] and job["spec"]["ttlSecondsAfterFinished"]
    gate.cluster.kubectl("delete", "jobs", "--all", "-n", gate.namespace)


@long
def test_a_template_with_a_mistake_or_a_secret_is_bad_input(gate):
    assert "runtimeClas" in gate.run(gate.options(spec={"runtimeClas": "x"}), 2).json["error"]
    assert "secretKeyRef" in gate.run(gate.options(HF_TOKEN="hf_0123456789"), 2).json["error"]


def run_through_docker(gate, settings, expect, cell="server"):
    docker = f"env DOCKER_HOST={os.environ.get('DOCKER_HOST', '')} docker"
    options = (
        f"--rm --entrypoint= --network=none --shm-size=1g -v {gate.driver}:/standin {settings}"
    )
    command = f"{docker} run {options} {{image}} {{command}}"
    return gate.run([f"--only={cell}", "--candidate", f"--on={command}"], expect)


def test_a_command_runs_the_same_tests(pushed, driver, tmp_path):
    run = partial(run_through_docker, Gate(pushed[0], None, driver, tmp_path))
    good = run(STANDIN, 0)
    assert list_statuses(good) == dict.fromkeys(("script", "start"), "passed")
    assert list_gpus(good) == [("sm_90", "unconfirmed", "gpu-2")]
    assert "the kernel gave 41" in str(run(f"{STANDIN} -e MODE=fail", 1).cell["findings"])
    assert "has no GPU" in run("", 1).out  # and the failure on sm_90 still counts
    assert "not tested on sm_75" in run(STANDIN, 3, "two").json["error"]
    assert "unknown flag" in run("--no-such-flag", 3, "two").json["error"]
    assert "did not show a GPU" in run(STANDIN, 3, "native").json["error"]


def test_the_tags_move_from_a_run_record_once_each_gpu_of_tested_on_has_passed(
    pushed, driver, tmp_path
):
    """No GPU is here, so the test writes `tested` into the record that a runner has left."""
    gate = Gate(pushed[0], None, driver, tmp_path)
    run_through_docker(gate, STANDIN, 3, "two")
    path = gate.project.folder / ".imgbuild/cells/two.json"
    for arch, is_open in (("sm_90", False), ("sm_75", True)):
        record = json.loads(path.read_text())
        record["archs"][arch]["basis"] = "tested"
        path.write_text(json.dumps(record))
        gate.project.run("publish", "--only=two", "--require-gpu")
        assert ("two" in pushed[1].tags()) == is_open
