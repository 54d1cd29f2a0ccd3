"""Builds on overlay2 against the Dockerfile that people write by hand, each on an empty engine."""

import os
import statistics

from benchmarks.bench import Bench
from benchmarks.measure import row
from support.containers import output
from support.servers import Registry

# Medians of interleaved runs, with the launcher's hook and with it moved aside.
LAUNCHER = """
import glob, os, statistics, subprocess, time
(hook,) = glob.glob("/opt/conda/lib/python3.11/site-packages/imgbuild.pth")
def once(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started
for program, times in (("pass", 101), ("import tensorflow", 21)):
    ours, plain = [], []
    for _ in range(times):
        ours.append(once(["imgbuild-exec", "python", "-c", program]))
        os.rename(hook, hook + ".off")
        plain.append(once(["python", "-c", program]))
        os.rename(hook + ".off", hook)
    print(statistics.median(ours), statistics.median(plain))
"""


def layers(engine, cell):
    return engine.client.images.get(cell["image"]["id"]).attrs["RootFS"]["Layers"]


def _published_layers(bench, engine, project):
    bench.imgbuild(engine, project, "matrix", "publish")
    listed = bench.registry.manifest("tensorflow-2.15.1").json()["layers"]
    return [(each["digest"], each["size"]) for each in listed]


def _baseline(bench):
    with bench.engine() as engine:
        seconds, name = bench.by_hand(engine)
        return seconds, engine.client.images.get(name).attrs["Size"] / 1e6


def _cold(bench):
    """Medians of alternating runs, since one run's time is noisy. BENCH_RUNS says how many."""
    runs = []
    for number in range(int(os.environ.get("BENCH_RUNS", 3))):
        by_hand, size = _baseline(bench)
        with bench.engine() as engine:
            ours = bench.imgbuild(engine, f"cold{number}", "matrix", "build", rows=[{}])
            bench.profile(ours)
        runs.append((by_hand, ours.seconds))
    by_hand, ours = map(statistics.median, zip(*runs, strict=True))
    row("Cold build, with the first lock", ours, by_hand, "s", 0.7)
    return by_hand, size


def _one_cell(bench, by_hand, size):
    with bench.engine() as engine:
        cold = bench.imgbuild(engine, "one", "matrix", "build", rows=[{}])
        ours = cold.cells[0]["image"]["size"] / 1e6
        row("Image size", ours, size, "MB", 0.97)
        row(
            "Rerun with nothing changed",
            bench.imgbuild(engine, "one", "matrix", "build").seconds,
            by_hand,
            "s",
            0.02,
        )

        added = bench.imgbuild(
            engine, "one", "matrix", "build", rows=[{"packages": ["tqdm==4.66.4"]}]
        )
        row("Rebuild after adding one small package", added.seconds, by_hand, "s", 0.15)
        old, new = (layers(engine, done.cells[0]) for done in (cold, added))
        steps = engine.client.api.history(added.cells[0]["image"]["id"])
        sizes = [step["Size"] for step in steps if step["Size"]]  # newest first
        row(
            "New layers of that rebuild",
            sum(sizes[: len(set(new) - set(old))]) / 1e6,
            ours,
            "MB",
            0.01,
        )

        image = added.cells[0]["image"]["id"]
        row(
            "Heap of `audit` on that image",
            bench.imgbuild(engine, "one", "audit", image).heap_mb,
            None,
            "MB",
            300,
            ratio=False,
        )
        timed = output(engine.client, image, ["python", "-c", LAUNCHER])
        start, plain_start, load, plain_load = map(float, timed.split())
        row(
            "Launcher, added to a Python start",
            (start - plain_start) * 1e3,
            None,
            "ms",
            5,
            ratio=False,
        )
        row("Launcher, the import with it and without", load, plain_load, "s", 1.05)
        return _published_layers(bench, engine, "one")


def _next_night(bench, before):
    with bench.engine() as engine:
        bench.imgbuild(engine, "one", "matrix", "build", rows=[{"packages": ["tqdm==4.66.5"]}])
        after = _published_layers(bench, engine, "one")
    # An engine fetches every layer from the first that differs.
    same = next(n for n, pair in enumerate(zip(before, after, strict=True)) if pair[0] != pair[1])
    pulled, whole = (sum(size for _, size in each) / 1e6 for each in (after[same:], after))
    row("Pulled after a nightly rebuild on an empty engine", pulled, whole, "MB", 0.02)


def _four_cells(bench, by_hand):
    rows = [
        {"python": ["3.10", "3.11"]},
        {"python": ["3.10", "3.11"], "name": "data", "packages": ["pandas"]},
    ]
    with bench.engine() as engine:
        four = bench.imgbuild(engine, "four", "matrix", "build", rows=rows)
        row(
            "Four cells (two Pythons, with pandas and without)", four.seconds, 4 * by_hand, "s", 0.4
        )
        cuda = {tuple(layers(engine, cell)[:8]) for cell in four.cells}
        row("Sets of CUDA layers among those four", len(cuda), None, "", 1, ratio=False)


def measure(work):
    with Registry(work / "registry") as registry:
        bench = Bench(work, registry, "overlay2")
        by_hand, size = _cold(bench)
        _next_night(bench, _one_cell(bench, by_hand, size))
        _four_cells(bench, by_hand)
        row("Heap of any build or publish", bench.heap, None, "MB", 300, ratio=False)
