"""The example project: its cold build, and a rebuild after one of its Python files is edited."""

import os
import re
import shutil
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measure import row, timed
from imgbuild.model import FEATURES
from support.containers import output


def measure(work):
    os.environ["SHIFT_LICENCE"] = "a-licence-key"
    folder = shutil.copytree(Path(__file__).parents[1] / "examples/project", work / "project")
    bench = Bench(work, None, "containerd")
    with bench.engine() as engine:
        cold = bench.imgbuild(engine, "project", "matrix", "build")
        with (folder / "shift/__init__.py").open("a") as file:
            file.write("EDITED = True\n")
        again = bench.imgbuild(engine, "project", "matrix", "build")
        bench.profile(again)
        smoke = partial(output, engine.client, again.cells[0]["image"]["id"])
        # The tests of the compiler are older than the features' checks, so both runs leave them out.
        plain = ["imgbuild-smoke", "--skip=torch-compile", "--skip=triton"]
        skipping = [*plain, *(f"--skip={name}" for name in FEATURES)]
        added = timed(lambda: smoke(plain)) - timed(lambda: smoke(skipping))
    row("The checks of torch's GPU features, added to a build", added, None, "s", 10, ratio=False)
    (log,) = folder.glob(".imgbuild/logs/*.log")
    assert re.search("objects from the compiler cache: [1-9]", log.read_text())
    row(
        "Project: rebuild after editing Python, against cold",
        again.seconds,
        cold.seconds,
        "s",
        0.07,
    )
