"""The example project: its cold build, and a rebuild after one of its Python files is edited."""

import os
import re
import shutil
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measure import row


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
    (log,) = folder.glob(".imgbuild/logs/*.log")
    assert re.search("objects from the compiler cache: [1-9]", log.read_text())
    row(
        "Project: rebuild after editing Python, against cold",
        again.seconds,
        cold.seconds,
        "s",
        0.07,
    )
