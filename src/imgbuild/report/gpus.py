"""What the GPU tests have shown of each architecture."""

from dataclasses import dataclass, replace
from typing import Literal

from imgbuild.model import NOT_AVAILABLE, RunRecord


@dataclass(frozen=True, kw_only=True)
class GpuResult:
    arch: str
    # `unconfirmed`: the tests passed, but the container did not show a real device.
    state: Literal["tested", "failed", "not available", "unconfirmed"]
    gpu: str | None = None
    node: str | None = None
    driver: str | None = None
    detail: str | None = None


def list_gpu_results(record: RunRecord) -> list[GpuResult]:
    found = []
    for arch in dict.fromkeys(test.arch for test in record.tests if test.arch):
        tests = [test for test in record.tests if test.arch == arch]
        statuses, first = {test.status for test in tests}, tests[0]
        result = GpuResult(
            arch=arch, state="tested", gpu=first.gpu, node=first.node, driver=first.driver
        )
        if "failed" in statuses:
            result = replace(result, state="failed")
        elif "passed" not in statuses:
            detail = (first.detail or "").removeprefix(f"{NOT_AVAILABLE}: ")
            result = replace(result, state="not available", detail=detail)
        elif arch not in record.test_run.on_gpus:
            detail = "the tests passed, but the container showed no real GPU"
            result = replace(result, state="unconfirmed", detail=detail)
        found.append(result)
    return found


def describe_gpus(record: RunRecord) -> list[str]:
    """Return lines such as `sm_90: tested (NVIDIA H100, node gpu-3, driver 580.65)`."""
    lines = []
    for each in list_gpu_results(record):
        known = (
            each.gpu,
            each.node and f"node {each.node}",
            each.driver and f"driver {each.driver}",
        )
        about = "; ".join(filter(None, [", ".join(filter(None, known)), each.detail]))
        lines.append(f"{each.arch}: {each.state}" + (f" ({about})" if about else ""))
    return lines
