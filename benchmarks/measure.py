"""Timing commands, and printing the table."""

import json
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

IMGBUILD = [sys.executable, "-m", "imgbuild"]


@dataclass
class Run:
    seconds: float
    heap_mb: float
    out: str
    err: str

    @property
    def cells(self):
        return json.loads(self.out)["cells"]


def _heap_mb(pid):
    """Anonymous resident memory: mapped files are the kernel's to drop, and do not count."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1e3 for line in lines if line.startswith("RssAnon")), 0)


def run(command, cwd=None, env=None, expect=0):
    started, heap = time.perf_counter(), 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=cwd, env=env, **pipes) as process:
        while True:
            heap = max(heap, _heap_mb(process.pid))
            try:
                out, err = process.communicate(timeout=0.05)
                break
            except subprocess.TimeoutExpired:
                continue
    if process.returncode != expect:
        sys.exit(f"{command} failed:\n{out[-3000:]}{err[-3000:]}")
    return Run(time.perf_counter() - started, heap, out, err)


def median(command, cwd=None, env=None, times=5):
    return statistics.median(run(command, cwd, env).seconds for _ in range(times))


def row(work, ours, baseline, unit, goal, *, ratio=True):
    figure = ours / baseline if ratio else ours
    against = f"{baseline:,.4g} {unit}" if ratio else ""
    shown = f"{figure:.3g}" if ratio else ""
    limit = f"{goal:g}" if ratio else f"{goal:g} {unit}"
    met = "met" if figure <= goal else "MISSED"
    print(f"| {work} | {ours:,.4g} {unit} | {against} | {shown} | {limit} | {met} |", flush=True)


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
