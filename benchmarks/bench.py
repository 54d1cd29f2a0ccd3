"""Empty engines, a registry, and the Dockerfile that people write by hand."""

import json
import os
import re
import shutil
import sys
import threading
from contextlib import contextmanager

import requests
import uv

from benchmarks.measure import IMGBUILD, run
from support.servers import PrivateEngine

BASE = os.environ.get("IMGBUILD_BASE", "debian:bookworm-slim")
CELL = {"framework": "tensorflow", "version": "2.15.1", "archs": [50, 86]}
BY_HAND = f"""FROM {BASE}
RUN apt-get update && apt-get install -y --no-install-recommends python3 && rm -rf /var/lib/apt/lists/*
COPY ca.pem uv /
ENV PATH=/opt/venv/bin:$PATH VIRTUAL_ENV=/opt/venv
RUN /uv venv /opt/venv && SSL_CERT_FILE=/ca.pem /uv pip install --no-cache --compile-bytecode 'tensorflow[and-cuda]==2.15.1'"""


class Bench:
    def __init__(self, work, registry, kind):
        self.work, self.registry, self.kind, self.heap = work, registry, kind, 0

    def engine(self):
        os.sync()  # so that one measurement does not pay for the writes of the last
        return PrivateEngine(BASE, kind=self.kind)

    def by_hand(self, engine):
        """Its time on BuildKit, and its name."""
        folder, name = self.work / "by-hand", f"{self.registry.host}/by-hand:1"
        folder.mkdir(exist_ok=True)
        (folder / "Dockerfile").write_text(BY_HAND)
        shutil.copy(os.environ.get("SSL_CERT_FILE") or requests.certs.where(), folder / "ca.pem")
        shutil.copy(uv.find_uv_bin(), folder)
        command = ["docker-buildx", "build", "--network=host", "--load", f"--tag={name}", "."]
        return run(command, folder, os.environ | engine.env).seconds, name

    def imgbuild(self, engine, project, *arguments, rows=None, **keys):
        folder = self.work / project
        folder.mkdir(exist_ok=True)
        if rows:
            matrix = {"repository": f"{self.registry.host}/ml", "defaults": CELL, "images": rows}
            (folder / "matrix.yaml").write_text(json.dumps(matrix | keys))
        env = {
            "IMGBUILD_CACHE": str(engine.folder / "cache"),
            "UV_CACHE_DIR": str(engine.folder / "uv"),
            "IMGBUILD_BUILDER": "buildkit",
        }
        done = run([*IMGBUILD, *arguments, "--json"], folder, os.environ | engine.env | env)
        self.heap = max(self.heap, done.heap_mb)
        return done

    def profile(self, done):
        """The second at which each phase began, and when the last layer was written and loaded."""
        phases = re.findall(
            r" +([0-9]+)s\] (writing|loading|building|reading|auditing|sealing|testing)", done.err
        )
        began = {phase: int(second) for second, phase in reversed(phases)}
        last = {f"last {phase}": int(s) for s, phase in phases if phase in ("writing", "loading")}
        print(self.kind, f"{done.seconds:.0f} s", began | last, file=sys.stderr)

    @contextmanager
    def peak_disk(self):
        """The most that the disk of the engine, the cache and TMPDIR fills during the block."""
        before, peak, ended = shutil.disk_usage(self.work).used, [0], threading.Event()

        def watch():
            while not ended.wait(0.2):
                peak[0] = max(peak[0], shutil.disk_usage(self.work).used - before)

        threading.Thread(target=watch, daemon=True).start()
        yield peak
        ended.set()
