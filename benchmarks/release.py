"""A cold build and publish on each image store, against a Dockerfile with uv and `docker push`."""

import sys

from benchmarks.bench import Bench
from benchmarks.measure import row, timed
from support.servers import Registry


def measure_cold_release(bench, goal):
    """Return the names of the two published images: the hand-written one, and imgbuild's."""
    with bench.engine() as engine:
        built, theirs = bench.by_hand(engine)
        engine.client.api.timeout = 1800
        pushed = timed(lambda: engine.client.images.push(theirs))
    with bench.engine() as engine:
        rows = [{"copy": {"app.py": "/app.py"}}]
        (bench.work / "one").mkdir()
        (bench.work / "one/app.py").write_text("print(1)")
        cold = bench.imgbuild(engine, "one", "matrix", "build", rows=rows)
        sent = bench.imgbuild(engine, "one", "matrix", "publish")
    bench.profile(cold)
    print(
        f"by hand: {built:.0f} s, and {pushed:.0f} s to push; publish: {sent.seconds:.0f} s",
        file=sys.stderr,
    )
    row(
        f"Cold build and publish, on {bench.kind}",
        cold.seconds + sent.seconds,
        built + pushed,
        "s",
        goal,
    )
    return theirs, sent.cells[0]["image"]["tags"][0]


def measure(work):
    """The part `pipeline` measures the same on the containerd store."""
    with Registry(work / "registry") as registry:
        measure_cold_release(Bench(work, registry, "overlay2"), 0.5)
