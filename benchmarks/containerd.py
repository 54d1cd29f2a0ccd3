"""Build, publish and pull on the containerd image store, against the hand-written Dockerfile."""

import subprocess
import sys
import time

from benchmarks.bench import Bench
from benchmarks.measure import row
from support.containers import output
from support.servers import Registry


def _timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _pull(bench, name):
    with bench.engine() as engine:
        engine.client.api.timeout = 1800

        def pull_and_start():
            engine.client.images.pull(name)
            output(engine.client, name, ["true"])

        return _timed(pull_and_start)


def measure(work):
    with Registry(work / "registry") as registry:
        bench = Bench(work, registry, "containerd")
        with bench.engine() as engine:
            by_hand, theirs = bench.by_hand(engine)
            engine.client.api.timeout = 1800
            pushed = _timed(lambda: engine.client.images.push(theirs))
        with bench.engine() as engine:
            with bench.peak_disk() as peak:
                cold = bench.imgbuild(engine, "one", "matrix", "build", rows=[{}])
            size = cold.cells[0]["image"]["size"]
            row("containerd: peak disk, against the image", peak[0] / 1e9, size / 1e9, "GB", 2.5)
            bench.profile(cold)
            row("containerd: cold build, with the first lock", cold.seconds, by_hand, "s", 0.25)
            first = bench.imgbuild(engine, "one", "matrix", "publish")
            both = cold.seconds + first.seconds
            row("containerd: cold build and publish, gzip", both, by_hand + pushed, "s", 0.27)
            rows = [{"packages": ["tqdm==4.66.4"]}]
            added = bench.imgbuild(engine, "one", "matrix", "build", rows=rows, compression="zstd")
            bench.profile(added)
            row(
                "containerd: rebuild with one more small package", added.seconds, by_hand, "s", 0.04
            )
            ours = bench.imgbuild(engine, "one", "matrix", "publish").cells[0]["image"]["tags"][0]
        command = [
            sys.executable,
            "-m",
            "imgbuild",
            "diff",
            first.cells[0]["image"]["tags"][0],
            ours,
        ]
        seconds = _timed(lambda: subprocess.run(command, check=True, capture_output=True))
        row("`diff` of those two published images", seconds, None, "s", 3, ratio=False)
        row(
            "containerd: pull to a ready image, zstd",
            _pull(bench, ours),
            _pull(bench, theirs),
            "s",
            0.6,
        )
        row("containerd: heap of any build or publish", bench.heap, None, "MB", 300, ratio=False)
