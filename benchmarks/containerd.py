"""Build, publish and pull on the containerd image store, against the hand-written Dockerfile."""

import json
import subprocess
import sys

from benchmarks.bench import Bench
from benchmarks.measure import row, timed
from support import binaries
from support.containers import output
from support.servers import Index, Registry

RELEASE = "--release=1.0.0"


def _pull(bench, name):
    with bench.engine() as engine:
        engine.client.api.timeout = 1800

        def pull_and_start():
            engine.client.images.pull(name)
            output(engine.client, name, ["true"])

        return timed(pull_and_start)


def _as_it_is(bench, by_hand):
    """The hand-written Dockerfile through imgbuild, on an empty engine."""
    image = {"name": "own", "dockerfile": "Dockerfile", "archs": [50, 86]}
    (bench.work / "by-hand/matrix.yaml").write_text(json.dumps({"images": [image]}))
    with bench.engine() as engine:
        cold = bench.imgbuild(engine, "by-hand", "matrix", "build")
        bench.profile(cold)
        row(
            "A Dockerfile as it is: time beyond `docker build`",
            cold.seconds - by_hand,
            by_hand,
            "s",
            0.3,
        )
        again = bench.imgbuild(engine, "by-hand", "matrix", "build").seconds
        row("A Dockerfile as it is: rerun with nothing changed", again, None, "s", 10, ratio=False)


def _heal(bench, engine, cold):
    """A night on which 40 packages have a new release, and one of those fails a test."""
    names, folder = [f"part{number}" for number in range(40)], bench.work / "index"
    folder.mkdir()
    binaries.wheel(folder, "app", "1", {"app.py": f"import {', '.join(names)}"}, names)
    test = "python -c \"import app; assert all(getattr(app, f'part{n}').works for n in range(40))\""
    with Index(folder) as index:
        for version in (1, 2):
            for name in names:
                works = version == 1 or name != "part23"
                binaries.wheel(folder, name, str(version), {f"{name}.py": f"works = {works}"})
            rows = [{"packages": ["app"], "index": index.url, "tests": [test]}]
            night = bench.imgbuild(engine, "heal", "matrix", "build", "--upgrade", rows=rows)
    assert [each["name"] for each in night.cells[0]["held"]] == ["part23"]
    print(f"{night.err.count('trying with')} trials", file=sys.stderr)
    row(
        "Finding one culprit among 40 upgrades, against the cold build",
        night.seconds,
        cold,
        "s",
        1.5,
    )


def _ours(bench, engine, by_hand, pushed):
    """Returns the names of two published images, the second with zstd."""

    def matrix(*arguments, **keys):
        return bench.imgbuild(engine, "one", "matrix", *arguments, **keys)

    with bench.peak_disk() as peak:
        cold = matrix("build", rows=[{}])
    bench.profile(cold)
    row("Cold build, with the first lock", cold.seconds, by_hand, "s", 0.25)
    size = cold.cells[0]["image"]["size"]
    row(
        "Peak disk (engine, cache, `TMPDIR`) against the image",
        peak[0] / 1e9,
        size / 1e9,
        "GB",
        2.5,
    )
    first = matrix("publish")
    row("Publishing, against `docker push`", first.seconds, pushed, "s", 0.7)
    built, sent = matrix("build", RELEASE), matrix("publish", RELEASE)
    bench.profile(built)
    seconds = built.seconds + sent.seconds
    row(
        "A new release, built and published, against the cold build",
        seconds,
        cold.seconds,
        "s",
        0.05,
    )
    rows = [{"packages": ["tqdm==4.66.4"]}]
    added = matrix("build", rows=rows)
    bench.profile(added)
    row("Rebuild with one more small package", added.seconds, by_hand, "s", 0.03)
    _heal(bench, engine, cold.seconds)
    second = matrix("publish", rows=rows, compression="zstd")
    return [done.cells[0]["image"]["tags"][0] for done in (first, second)]


def measure(work):
    with Registry(work / "registry") as registry:
        bench = Bench(work, registry, "containerd")
        with bench.engine() as engine:
            by_hand, theirs = bench.by_hand(engine)
            engine.client.api.timeout = 1800
            pushed = timed(lambda: engine.client.images.push(theirs))
        with bench.engine() as engine:
            names = _ours(bench, engine, by_hand, pushed)
        _as_it_is(bench, by_hand)
        command = [sys.executable, "-m", "imgbuild", "diff", *names]
        seconds = timed(lambda: subprocess.run(command, check=True, capture_output=True))
        row("`diff` of two published images", seconds, None, "s", 3, ratio=False)
        row("Pull to a ready image, zstd", _pull(bench, names[1]), _pull(bench, theirs), "s", 0.6)
        row("Heap of any build or publish", bench.heap, None, "MB", 300, ratio=False)
