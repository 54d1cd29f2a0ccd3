"""Builds against the Dockerfile that people write by hand, each on an empty engine."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import docker
import requests

from benchmarks.measure import IMGBUILD, row, run
from support.containers import derive, output
from support.servers import PrivateEngine, Registry

BASE = os.environ.get("IMGBUILD_BASE", "debian:bookworm-slim")
CELL = {"framework": "tensorflow", "version": "2.15.1", "archs": [50, 86]}
BY_HAND = """RUN apt-get update && apt-get install -y --no-install-recommends python3 python3-venv && rm -rf /var/lib/apt/lists/*
COPY ca.pem /
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --cert /ca.pem --no-cache-dir 'tensorflow[and-cuda]==2.15.1'"""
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


class Bench:
    def __init__(self, work, registry):
        self.work, self.registry, self.heap = work, registry, 0
        self.archive = work / "base.tar"
        self.archive.write_bytes(b"".join(docker.from_env().api.get_image(BASE)))

    def engine(self):
        os.sync()  # so that one measurement does not pay for the writes of the last
        return PrivateEngine(self.archive)

    def imgbuild(self, engine, project, *arguments, rows=None):
        folder = self.work / project
        folder.mkdir(exist_ok=True)
        if rows:
            matrix = {"repository": f"{self.registry.host}/ml", "defaults": CELL, "images": rows}
            (folder / "matrix.yaml").write_text(json.dumps(matrix))
        caches = {
            "IMGBUILD_CACHE": str(engine.folder / "cache"),
            "UV_CACHE_DIR": str(engine.folder / "uv"),
        }
        done = run(
            [*IMGBUILD, *arguments, "--json"], folder, {**os.environ, **engine.env, **caches}
        )
        self.heap = max(self.heap, done.heap_mb)
        return done

    def published_layers(self, engine, project):
        self.imgbuild(engine, project, "matrix", "publish")
        return [
            (e["digest"], e["size"])
            for e in self.registry.manifest("tensorflow-2.15.1").json()["layers"]
        ]


def _baseline(bench):
    trusted = Path(os.environ.get("SSL_CERT_FILE") or requests.certs.where()).read_bytes()
    with bench.engine() as engine:
        started = time.perf_counter()
        image = derive(engine.client, BASE, BY_HAND, {"ca.pem": trusted})
        return time.perf_counter() - started, image.attrs["Size"] / 1e6


def _cold(bench):
    """Medians of alternating runs, since one run's time is too noisy for this goal."""
    runs = []
    for number in range(3):
        by_hand, size = _baseline(bench)
        with bench.engine() as engine:
            lock = bench.imgbuild(engine, f"cold{number}", "matrix", "lock", rows=[{}]).seconds
            ours = bench.imgbuild(engine, f"cold{number}", "matrix", "build").seconds
        print(f"by hand {by_hand:.0f} s, lock {lock:.0f} s, build {ours:.0f} s", file=sys.stderr)
        runs.append((by_hand, ours, lock + ours))
    by_hand, ours, with_lock = map(statistics.median, zip(*runs, strict=True))
    row("Cold build", ours, by_hand, "s", 0.7)
    row("Cold build, with the first lock", with_lock, by_hand, "s", 0.7)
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
        old = {step["Id"] for step in engine.client.api.history(cold.cells[0]["image"]["id"])}
        steps = engine.client.api.history(added.cells[0]["image"]["id"])
        row(
            "New layers of that rebuild",
            sum(s["Size"] for s in steps if s["Id"] not in old) / 1e6,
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
        return bench.published_layers(engine, "one")


def _next_night(bench, before):
    with bench.engine() as engine:
        bench.imgbuild(engine, "one", "matrix", "build", rows=[{"packages": ["tqdm==4.66.5"]}])
        after = bench.published_layers(engine, "one")
    # An engine fetches every layer from the first that differs.
    same = next(n for n, pair in enumerate(zip(before, after, strict=True)) if pair[0] != pair[1])
    pulled, whole = (sum(size for _, size in layers) / 1e6 for layers in (after[same:], after))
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
        histories = (engine.client.api.history(cell["image"]["id"]) for cell in four.cells)
        cuda = {
            s["Id"] for history in histories for s in history if "install_cuda" in s["CreatedBy"]
        }
        row("CUDA layers among those four", len(cuda), None, "", 1, ratio=False)


def measure(work):
    with Registry(work / "registry") as registry:
        bench = Bench(work, registry)
        by_hand, size = _cold(bench)
        _next_night(bench, _one_cell(bench, by_hand, size))
        _four_cells(bench, by_hand)
        row("Heap of any build or publish", bench.heap, None, "MB", 300, ratio=False)
