"""What a CI job does on a new runner with the containerd store, against `docker pull`."""

import json
import shutil
from datetime import UTC, datetime

from benchmarks.bench import BASE, Bench
from benchmarks.measure import row, timed
from benchmarks.release import measure_cold_release
from support.servers import Registry


def _time_pull(bench, name):
    with bench.engine() as engine:
        engine.client.api.timeout = 1800
        return timed(lambda: engine.client.images.pull(name))


def _write_matrix(bench, project, rows):
    (bench.work / project).mkdir(exist_ok=True)
    matrix = {"repository": f"{bench.registry.host}/ml", "images": rows}
    (bench.work / project / "matrix.yaml").write_text(json.dumps(matrix))


def _build_and_publish(bench, project):
    with bench.engine() as engine:
        built = bench.imgbuild(engine, project, "matrix", "build")
        bench.profile(built)
        return built.seconds + bench.imgbuild(engine, project, "matrix", "publish").seconds


def _time_small_cell(bench, project, others):
    """Return the seconds until a small Dockerfile row has passed."""
    _write_matrix(
        bench, project, [*others, {"name": "small", "dockerfile": "Dockerfile", "archs": ["cpu"]}]
    )
    (bench.work / project / "Dockerfile").write_text(f"FROM {BASE}\nRUN echo small >/small")
    with bench.engine() as engine:
        began = datetime.now(UTC)
        small = bench.imgbuild(engine, project, "matrix", "build").cells[-1]
    return (datetime.fromisoformat(small["finished"]) - began).total_seconds()


def measure(work):
    with Registry(work / "registry") as registry:
        bench = Bench(work, registry, "containerd")
        theirs, ours = measure_cold_release(bench, 0.4)
        large = {"name": "large", "image": theirs, "archs": [50, 86]}
        _write_matrix(bench, "image", [large])
        seconds = _build_and_publish(bench, "image")
        row(
            "An `image` row, judged and published, against `docker pull`",
            seconds,
            _time_pull(bench, theirs),
            "s",
            1.3,
        )
        beside, alone = (
            _time_small_cell(bench, "two", [large]),
            _time_small_cell(bench, "small", []),
        )
        row("A small cell beside that row, against the small cell alone", beside, alone, "s", 2)
        shutil.rmtree(work / "one/.imgbuild")
        (work / "one/app.py").write_text("print(2)")
        seconds = _build_and_publish(bench, "one")
        row(
            "A locked row after an edit, on a new runner, against `docker pull`",
            seconds,
            _time_pull(bench, ours),
            "s",
            1.3,
        )
