"""Whether work follows what has changed, and not the size of a base or of the cache."""

import json
import os

from benchmarks.bench import BASE, Bench
from benchmarks.measure import IMGBUILD, row, run
from support import binaries
from support.containers import derive
from support.servers import Index, Registry


def _time_variants(bench, engine, megabytes):
    """Return the seconds for seven more variants of a base that has this much more in it."""
    name, project = f"{bench.registry.host}/base:{megabytes}", f"variants-{megabytes}"
    steps = (
        f"RUN mkdir /data && head -c {megabytes}000000 /dev/urandom | split -b 100k -a 4 - /data/"
    )
    derive(engine.client, BASE, steps).tag(*name.rsplit(":", 1))
    engine.client.images.push(name)
    (folder := bench.work / project).mkdir()
    (folder / "Dockerfile").write_text(f"FROM {name}\nARG N\nRUN echo $N >/variant")
    rows = [
        {"name": f"v{n}", "dockerfile": "Dockerfile", "archs": ["cpu"], "build_args": {"N": n}}
        for n in range(8)
    ]
    (folder / "matrix.yaml").write_text(json.dumps({"images": rows}))
    bench.imgbuild(engine, project, "matrix", "build", "--only=v0")
    os.sync()
    done = bench.imgbuild(engine, project, "matrix", "build")
    bench.profile(done)
    return done.seconds


def _time_lock(work, index, names, files):
    """Return the seconds to lock small wheels, with this many other files in the cache."""
    project, cache = work / f"lock-{files}", work / f"cache-{files}"
    (cache / "wheels").mkdir(parents=True)
    for number in range(files):
        (cache / "wheels" / f"{number:064x}").write_bytes(b"0")
    project.mkdir()
    rows = [
        {
            "framework": "torch",
            "version": "2.6.0",
            "archs": [86],
            "packages": names,
            "index": index.url,
        }
    ]
    (project / "matrix.yaml").write_text(json.dumps({"images": rows}))
    return run(
        [*IMGBUILD, "matrix", "lock"], project, os.environ | {"IMGBUILD_CACHE": str(cache)}
    ).seconds


def measure(work):
    with Registry(work / "registry") as registry:
        bench = Bench(work, registry, "containerd")
        with bench.engine() as engine:
            small, large = (_time_variants(bench, engine, size) for size in (1, 1400))
    row("Seven more variants of a 1.5 GB base, against a 0.1 GB base", large, small, "s", 1.3)
    (work / "index").mkdir()
    names = [f"part{number}" for number in range(100)]
    for name in names:
        binaries.wheel(work / "index", name, "1", {f"{name}.py": ""})
    with Index(work / "index") as index:
        _, empty, full = (_time_lock(work, index, names, files) for files in (1, 0, 10_000))
    row(
        "Locking 100 small wheels with 10,000 files in the cache, against none",
        full,
        empty,
        "s",
        1.2,
    )
