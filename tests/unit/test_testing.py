"""The plan, the runner's interface and the results. The reports are written here: no GPU runs."""

import json
from dataclasses import replace

import pytest

from imgbuild import model
from imgbuild.engine.containers import GpuRequest, Outcome
from imgbuild.engine.gpus import GpuOffer
from imgbuild.manifest import parse
from imgbuild.model.runtime import ASSEMBLED, Launcher, Runtime
from imgbuild.spec.expand import load
from imgbuild.testing import plan, tester
from imgbuild.testing.results import Subject
from imgbuild.workflow.results import make_image_record
from support.cli import ROOT

STORED = ROOT / "tests/stored/54e0bfd"
GPUS = {"gpus": [{"item": "0", "name": "a test double", "arch": "sm_75"}]}


class Runner:
    """Gives these outcomes to the smoke tests on the GPU, and a pass to every other command."""

    slowdown = 1

    def __init__(self, on_gpu):
        self.on_gpu = on_gpu

    def find_gpus(self):
        return GpuOffer(GpuRequest("gpus"))

    def run(self, command):
        if command.kind == "list-gpus":
            return Outcome(0, json.dumps(GPUS), "")
        return (
            self.on_gpu
            if command.gpu and command.kind == "smoke"
            else report("passed", device="cpu")
        )


def report(status, device="gpu", has_device_node=True, name="sum", **more):
    test = {"name": name, "device": device, "status": status, **more}
    document = {"ok": status != "failed", "tests": [test], "device_node": has_device_node}
    return Outcome(int(status == "failed"), json.dumps(document | {"packages": []}), "")


@pytest.fixture
def subject():
    (cell,) = load(STORED / "matrix.yaml").cells
    cell = replace(cell, config=replace(cell.config, healthcheck=()))
    return Subject(cell, parse((STORED / "manifest.json").read_text()), "image")


def run(subject, runner, before=None):
    tested = tester.Tester(subject, runner, len).test("gpu", before or model.TestRun())
    return make_image_record(subject.cell, subject.sealed, model.ImageRef(), None, tested)


@pytest.mark.parametrize(
    ("on_gpu", "status", "basis", "evidence"),
    [
        (report("passed"), "passed", "tested", None),
        (report("passed", has_device_node=False), "passed", "measured", None),
        (report("failed", detail="wrong values"), "failed", "measured", "wrong values"),
        (Outcome(None, "", "", seconds=7), "failed", "measured", "did not finish in 7 s"),
        (Outcome(139, "", "Segmentation fault"), "failed", "measured", "exit status 139"),
    ],
)
def test_only_a_pass_beside_a_device_node_earns_tested(subject, on_gpu, status, basis, evidence):
    record = run(subject, Runner(on_gpu))
    bases = (record.archs["sm_75"].basis, record.archs["sm_80"].basis)
    assert (record.status, bases) == (status, (basis, "measured"))
    errors = [line for f in record.findings if f.severity == "error" for line in f.evidence]
    assert evidence in errors[0] and "on the GPU" in errors[0] if evidence else not errors


def test_a_package_that_fails_only_beside_a_gpu_fails_the_image(subject):
    failure = report("failed", device="cpu", name="load x", kind="load", package="x")
    (failed,) = (t for t in run(subject, Runner(failure)).tests if t.status == "failed")
    assert (failed.device, failed.arch, failed.package) == ("gpu", "sm_75", "x")


def test_a_failure_takes_back_an_earlier_pass_on_that_gpu_alone(subject):
    earlier = [model.TestResult("sum", "gpu", "passed", "", arch=a) for a in ("sm_75", "sm_80")]
    before = model.TestRun(tests=tuple(earlier), on_gpus=frozenset({"sm_75", "sm_80"}))
    assert run(subject, Runner(report("failed")), before).test_run.on_gpus == {"sm_80"}


def test_the_runtime_of_a_published_image_is_derived(subject):
    def runtime(**launcher):
        return subject.sealed.model_copy(update={"launcher": Launcher(**launcher)}).runtime

    assert subject.sealed.runtime == ASSEMBLED
    assert runtime(id="a", locked={"torch": "2"}).program_python == "python"
    assert runtime(id="a", python="/venv/bin/python") == Runtime(python="/venv/bin/python")
    assert runtime() == Runtime()


def test_the_plan_follows_the_runtime(subject):
    config = replace(subject.cell.config, command=("serve",), tests=("true",))
    cell = replace(subject.cell, config=config)

    def commands(runtime):
        sealed = subject.sealed.model_copy(update={"stored_runtime": runtime})
        return {each.kind: each for each in plan.plan_cpu_tests(sealed, cell)}

    assembled, bare = commands(ASSEMBLED), commands(Runtime())
    assert assembled["smoke"].user and assembled["script"].has_network
    assert assembled["script"].argv == (*ASSEMBLED.entrypoint_prefix, *bare["script"].argv)
    assert list(bare) == ["start", "script"] and bare["start"].argv[-1] == "serve"
    own = commands(Runtime(python="/p", variables={"LD_LIBRARY_PATH": "/x"}))["smoke"]
    assert (own.user, own.env["LD_LIBRARY_PATH"]) == (None, "/x")


def test_a_script_is_repeated_by_its_kind_whatever_its_name(subject):
    config = replace(subject.cell.config, command=("serve",), tests=("import x", "start"))
    commands = plan.plan_cpu_tests(subject.sealed, replace(subject.cell, config=config))
    failed = model.TestResult("start", "cpu", "failed", "", kind="script")
    assert [(c.kind, c.title) for c in plan.select_commands(commands, [failed])] == [
        ("script", "start")
    ]
    assert plan.select_commands(commands, [replace(failed, kind="smoke")]) is None


def with_features(subject, *excused):
    features = dict.fromkeys(("fft", "linalg", "compile"), model.Feature(status="ok"))
    changes = {"features": features, "excused_features": excused}
    return replace(subject, sealed=subject.sealed.model_copy(update=changes))


@pytest.mark.parametrize(
    ("status", "excused", "of_cell", "of_feature"),
    [
        ("passed", (), "passed", "ok"),
        ("failed", (), "failed", "broken"),
        ("failed", ("fft",), "passed", "broken"),
    ],
)
def test_a_features_job_decides_its_state(subject, status, excused, of_cell, of_feature):
    outcome = report(status, name="fft", kind="feature", detail="CUFFT_INTERNAL_ERROR")
    record = run(with_features(subject, *excused), Runner(outcome))
    assert (record.status, record.features["fft"].status) == (of_cell, of_feature)
    assert (record.features["fft"].basis, record.features["linalg"].basis) == ("tested", "measured")


@pytest.mark.parametrize(("status", "tested"), [(0, {"sm_75"}), (1, set())])
def test_gpu_tests_open_the_gate_for_an_image_with_no_python(subject, status, tested):
    class WithNvidiaSmi(Runner):
        def run(self, command):
            listed = "GPU-1, a test double, 7.5, 580.1\n" if command.kind == "list-gpus" else ""
            return Outcome(status if command.kind == "script" else 0, listed, "")

    config = model.ImageConfig(gpu_tests=(("/app", "--self-test"),), command=("/app",))
    sealed = subject.sealed.model_copy(update={"stored_runtime": Runtime(), "launcher": Launcher()})
    subject = replace(subject, cell=replace(subject.cell, config=config), sealed=sealed)
    assert run(subject, WithNvidiaSmi(None)).test_run.on_gpus == tested
