"""How the commands that need no engine grow with the matrix."""

import json
import os
import shutil

from benchmarks.measure import IMGBUILD, median, row, run


def _matrix(folder, rows):
    folder.mkdir()
    (folder / "matrix.yaml").write_text(json.dumps({"images": rows}))
    return folder


def measure(work):
    torch = [f"2.{m}" for m in ("1.2", "2.2", "3.1", "4.1", "5.1", "6.0", "7.1")]
    stacks = [("torch", v) for v in torch] + [
        ("tensorflow", v) for v in ("2.13.1", "2.15.1", "2.16.2")
    ]
    gpus = (50, 52, 60, 61, 70, 75, 80, 86, 89)
    varied = [
        {
            "framework": name,
            "version": version,
            "name": f"c{n}",
            "archs": [gpus[n % 9], gpus[n // 9 % 9]],
        }
        for n in range(100)
        for name, version in stacks
    ]
    one, many = (
        median([*IMGBUILD, "matrix", "check"], _matrix(work / f"check{n}", varied[:n]))
        for n in (1, 1000)
    )
    row("`matrix check`, 1,000 cells against 1", many, one, "s", 5)

    alike = [
        {"framework": "torch", "version": "2.6.0", "name": f"c{n}", "archs": 86}
        for n in range(1000)
    ]
    folders = [_matrix(work / f"render{n}", alike[:n]) for n in (100, 1000)]
    few, many = (median([*IMGBUILD, "matrix", "list"], folder) for folder in folders)
    row("`matrix list`, 1,000 cells against 100", many, few, "s", 10)
    for folder in folders:
        run([*IMGBUILD, "matrix", "lock"], folder)
    few, many = (run([*IMGBUILD, "matrix", "render"], folder).seconds for folder in folders)
    row("`matrix render`, 1,000 cells against 100", many, few, "s", 10)
    for folder in folders:
        shutil.rmtree(folder)
    _packages(work)
    _refusal(work)


def _refusal(work):
    wide = {"framework": "torch", "version": "latest", "archs": ["GTX 1080", "RTX 5090"]}
    cache = work / "empty"
    env = {**os.environ, "IMGBUILD_CACHE": str(cache)}
    done = run([*IMGBUILD, "matrix", "lock"], _matrix(work / "wide", [wide]), env, expect=1)
    row("A refusal by `matrix lock`, with an empty cache", done.seconds, None, "s", 10, ratio=False)
    wheels = len(list(cache.glob("measured-*/*")))
    row("Wheels that it downloads", wheels, None, "", 0, ratio=False)


def _packages(work):
    bare = {"framework": "torch", "version": "latest", "archs": ["T4"]}
    rows = {"bare": bare | {"version": "2.6.0"}, "vllm": bare | {"packages": ["vllm==0.28.0"]}}
    folders = {name: _matrix(work / name, [each]) for name, each in rows.items()}
    env = {**os.environ, "IMGBUILD_CACHE": str(work / "cache")}
    heap = run([*IMGBUILD, "matrix", "lock"], folders["vllm"], env).heap_mb
    run([*IMGBUILD, "matrix", "lock"], folders["bare"], env)
    (lock,) = folders["vllm"].glob("images/*/lock.json")
    count = len(json.loads(lock.read_text())["pypi"])
    few, many = (median([*IMGBUILD, "matrix", "check"], f, env) for f in folders.values())
    row(f"`matrix check`, a lock of {count} packages against a bare row", many, few, "s", 2)
    row("Heap of locking vLLM, with every wheel to measure", heap, None, "MB", 300, ratio=False)
