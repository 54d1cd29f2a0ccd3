"""When the GPU gate opens, from what remote runners have reported."""

import json
from dataclasses import replace

import pytest

from imgbuild import manifest
from imgbuild.engine.containers import Outcome
from imgbuild.errors import Unavailable
from imgbuild.model import ImageRef
from imgbuild.model import TestRun as Results
from imgbuild.oci.description import Description
from imgbuild.report.gpus import list_gpu_results
from imgbuild.spec.expand import load
from imgbuild.testing.remote.judge import make_plan, run_gpu_tests
from imgbuild.testing.remote.runner import PlanRun
from imgbuild.testing.results import Subject
from imgbuild.testing.runner import Gpu
from imgbuild.workflow.publish.publisher import has_passed_gate
from imgbuild.workflow.results import make_image_record
from support.cli import ROOT, Project

STORED = manifest.parse((ROOT / "tests/stored/54e0bfd/manifest.json").read_text())


def ran(arch, status="passed", is_real=True):
    gpu = {"item": "0", "name": f"card {arch}", "arch": arch}
    listing = json.dumps({"gpus": [gpu], "device_node": is_real, "driver": "580.65"})
    tests = [{"name": "conv2d", "device": "gpu", "status": status}]
    smoke = Outcome(
        int(status != "passed"), json.dumps({"ok": status == "passed", "tests": tests}), ""
    )
    return PlanRun(gpu=Gpu(arch=arch, node="n"), listing=Outcome(0, listing, ""), outcomes=[smoke])


def lacks(arch):
    return PlanRun(gpu=Gpu(arch=arch), unavailable="no node")


def evicted(arch):
    return PlanRun(gpu=Gpu(arch=arch), fault=Unavailable("evicted"))


class Reported(list):
    def run_plan(self, plan):
        return self


T4, H100 = "sm_75", "sm_90"


@pytest.mark.parametrize(
    ("tested_on", "commands", "states", "has_fault", "opens"),
    [
        ([], [[ran(T4), lacks(H100)]], ["tested", "not available"], False, True),
        ([], [[ran(T4), ran(H100, "failed")]], ["tested", "failed"], False, False),
        ([], [[lacks(T4), lacks(H100)]], ["not available"] * 2, True, False),
        ([], [[evicted(T4), lacks(H100)]], ["not available"] * 2, True, False),
        ([], [[ran(T4, is_real=False)]], ["unconfirmed", "not available"], False, False),
        ([T4, H100], [[ran(T4), ran(H100)]], ["tested"] * 2, False, True),
        ([T4, H100], [[ran(T4), lacks(H100)]], ["tested", "not available"], True, False),
        # Two clusters, one after the other.
        ([T4, H100], [[ran(T4), lacks(H100)], [lacks(T4), ran(H100)]], ["tested"] * 2, False, True),
        ([], [[ran(H100, "failed")], [ran(T4), evicted(H100)]], ["tested", "failed"], True, False),
        ([], [[ran(H100, "failed")], [ran(H100)]], ["not available", "tested"], False, True),
    ],
)
def test_when_the_gate_opens(tmp_path, tested_on, commands, states, has_fault, opens):
    row = {"framework": "torch", "version": "2.6.0", "archs": [T4, H100]}
    row |= {"tested_on": tested_on} if tested_on else {}
    (cell,) = load(Project(tmp_path).rows(row).folder / "matrix.yaml").cells
    native = replace(next(iter(STORED.archs.values())), verdict="native", basis="measured")
    sealed = STORED.model_copy(update={"archs": {T4: native, H100: native}, "findings": ()})
    plan = make_plan(Subject(cell, sealed, "image"), Description.parse({}), len)
    before = Results()
    for runs in commands:
        tested, fault = run_gpu_tests(plan, [Reported(runs)], before, len)
        record = make_image_record(cell, sealed, ImageRef(digest="sha256:0"), None, tested)
        before = record.test_run
    found = {each.arch: each.state for each in list_gpu_results(record)}
    assert [found[T4], found[H100]] == states and bool(fault) == has_fault
    assert (record.status == "passed" and has_passed_gate(cell, record)) == opens
