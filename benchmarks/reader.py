"""The fatbin reader against cuobjdump 12.9, over the libraries of two real stacks."""

import collections
import re
import subprocess
import sys
import time

from benchmarks.measure import row
from imgbuild.scan.elf import read_library

STACKS = ("tensorflow[and-cuda]==2.15.1", "torch==2.6.0")


def _ours(path):
    with path.open("rb") as file:
        return read_library(str(path), file)


def _reference(path):
    listed = subprocess.run(
        ["cuobjdump", "--list-elf", "--list-ptx", path], capture_output=True, text=True
    )
    return collections.Counter(re.findall(r"^(ELF|PTX) file .*\.sm_([0-9]+)", listed.stdout, re.M))


def measure(work):
    for number, stack in enumerate(STACKS):
        install = [
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "--quiet",
            "--no-cache",
            "--python-version=3.11",
        ]
        subprocess.run(
            [*install, f"--python={sys.executable}", f"--target={work}/{number}", stack], check=True
        )
    paths = [
        path for path in work.rglob("*.so*") if path.is_file() and _ours(path).main
    ]  # now cached
    started = time.perf_counter()
    ours = [_ours(path) for path in paths]
    middle = time.perf_counter()
    theirs = [_reference(path) for path in paths]
    ended = time.perf_counter()
    for library, expected in zip(ours, theirs, strict=True):
        counts = collections.Counter()
        for kind, found in (("ELF", library.main.sass()), ("PTX", library.main.ptx())):
            for target, count in found.items():
                counts[kind, target.rstrip("af")] += count
        assert counts == expected, library.path
    size = sum(path.stat().st_size for path in paths) / 1e9
    row(
        f"Reader against cuobjdump, {size:.1f} GB, equal counts",
        middle - started,
        ended - middle,
        "s",
        0.1,
    )
