"""Imports each package that the row names: python -I -m imgbuild_guest.imports.

Each import has a process of its own, in the working folder, as the user's program would. Those
that pass are then imported in one process, after the framework. This only reports what happened;
imgbuild decides whether the image is at fault.
"""

import csv
import glob
import io
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import IO, List

from . import launcher
from .decide import Json

_DEADLINE = 180 * int(os.environ.get("IMGBUILD_SLOWDOWN") or 1)  # seconds
_PYTHON = os.environ.get("IMGBUILD_PYTHON") or sys.executable  # the program's
_MODULE = re.compile(r"([A-Za-z_][\w/]*)(\.py|(\.[\w-]+)?\.so)")
# What careless wheels install by accident, and what was never meant to be imported alone.
_LITTER = re.compile(
    r"(tests?|testing|docs?|examples?|samples?|scripts?|benchmarks?|tools|setup|conftest|build|bin"
    r"|__\w+|\w+__mypyc)(\.|$)"
)
_IMPORT = """
import importlib, os, sys, traceback
for name in sys.argv[2:]:
    try:
        module = importlib.import_module(name)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    with open(int(sys.argv[1]), "a", closefd=False) as report:
        print(getattr(module, "__file__", None) or "", file=report)
os._exit(0)
"""
# Triton asks for a GPU when a kernel is defined, which would hide a missing module further on.
_PAST_TRITON = """
import triton.runtime, unittest.mock
triton.runtime.driver.set_active(unittest.mock.MagicMock())
"""
_MISSING = re.compile(r"^(ModuleNotFoundError: |ImportError: cannot import name ).*\s*\Z", re.M)


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def site_of(name: str) -> str:
    """Return the folder that a package is installed in."""
    own = sysconfig.get_path("purelib")
    return next((folder for folder in (own, *sys.path) if files_of(folder, name)), own)


def files_of(site: str, name: str) -> List[str]:
    for record in glob.glob(site + "/*.dist-info/RECORD"):
        if _canonical(os.path.basename(os.path.dirname(record)).split("-")[0]) == name:
            with open(record, encoding="utf-8", errors="replace", newline="") as file:
                return [row[0] for row in csv.reader(file) if row]
    return []


def modules_of(name: str, files: List[str], *, is_own: bool) -> List[str]:
    """Return the modules to import: those named like the package, or else its largest.

    Every top-level package of the user's own project is imported.
    """
    packages = {os.path.dirname(path) for path in files if path.endswith("/__init__.py")}
    sizes: "Counter[str]" = Counter()
    for match in filter(None, map(_MODULE.fullmatch, files)):
        parts = match.group(1).split("/")
        # In a namespace such as google/, the module is the first real package on the way down.
        depths = (n for n in range(1, len(parts)) if "/".join(parts[:n]) in packages)
        depth = next(depths, len(parts))
        is_library = match.group(2) == ".so" and parts[-1].startswith("lib")
        if not (is_library and depth == len(parts)):
            sizes[".".join(parts[:depth])] += 1
    # google.cloud._storage has the name of google-cloud-storage too, and needs an extra.
    named = [module for module in sizes if _canonical(module) == name and "._" not in module]
    rest = [module for module, _ in sizes.most_common() if not _LITTER.match(module)]
    if is_own:
        return sorted({*named, *(m for m in rest if m.replace(".", "/") in packages)}) or rest[:1]
    public = [module for module in rest if "._" not in "." + module]
    # nvidia-dali-cuda120 is nvidia.dali, and not one of the scripts that lie beside it.
    begun = [module for module in public if name.startswith(_canonical(module) + "-")]
    return named or sorted(begun or public or rest, key=lambda module: module.count("."))[:1]


def _hidden_extension(site: str, files: List[str], module: str, origin: str) -> str:
    """Return a compiled file of the installed module, if sources that lack it were imported
    instead.
    """
    folder = module.replace(".", "/")
    if not origin.endswith(folder + "/__init__.py") or origin.startswith(site + "/"):
        return ""
    home = os.path.abspath(origin)[: -len(folder + "/__init__.py")]
    compiled = (path for path in files if path.startswith(folder + "/") and path.endswith(".so"))
    return next((path for path in compiled if not os.path.exists(home + path)), "")


def _run(command: List[str], descriptors: List[int]) -> Json:
    # Into a file, since a process that the import starts could hold a pipe open.
    with _scratch() as output:
        try:
            status = subprocess.call(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=_DEADLINE,
                pass_fds=descriptors,
            )
        except subprocess.TimeoutExpired:
            output.seek(0)
            said = f"{output.read()[-20_000:]}\nit did not finish in {_DEADLINE} s"
            return {"status": None, "output": said}
        output.seek(0)
        return {"status": status, "output": output.read()[-20_000:] if status else ""}


def _scratch() -> IO[str]:
    return io.TextIOWrapper(tempfile.TemporaryFile(dir="/dev/shm"), "utf-8", "replace")


def _python_package(package: Json) -> Json:
    site = site_of(package["name"])
    files = files_of(site, package["name"])
    modules = modules_of(package["name"], files, is_own=package["is_own"])
    # A framework's extension that is a module by itself finds the framework's libraries loaded.
    compiled = {path.split(".")[0].replace("/", ".") for path in files if path.endswith(".so")}
    first = package.get("after", []) if compiled.intersection(modules) else []
    with _scratch() as report:
        command = [_PYTHON, "-c", _IMPORT, str(report.fileno()), *first, *modules]
        result = _run(command, [report.fileno()])
        if "active drivers" in result["output"]:
            further = _run([_PYTHON, "-c", _PAST_TRITON + _IMPORT, *command[3:]], [report.fileno()])
            result = further if _MISSING.search(further["output"]) else result
        report.seek(0)
        origins = report.read().splitlines()[len(first) :]
    hidden = (_hidden_extension(site, files, *pair) for pair in zip(modules, origins))
    return dict(result, modules=modules, hidden=next(filter(None, hidden), ""))


def _together(modules: List[str]) -> Json:
    """Import the modules in one process.

    `imported` says how many were imported before the process ended.
    """
    with _scratch() as report:
        command = [_PYTHON, "-c", _IMPORT, str(report.fileno()), *modules]
        result = _run(command, [report.fileno()])
        report.seek(0)
        return dict(result, modules=modules, imported=len(report.read().splitlines()))


def _npm_package(package: Json) -> Json:
    folder = "/node_modules/" + package["name"]
    try:
        with open(folder + "/package.json", encoding="utf-8") as file:
            about = json.load(file)
    except FileNotFoundError:
        about = {}
    if about.get("version") != package["version"]:
        problem = "Error: Cannot find package {name}@{version}".format(**package)
        return {"modules": [package["name"]], "status": 1, "output": problem}
    if not (about.get("main") or about.get("exports") or os.path.exists(folder + "/index.js")):
        return {"modules": [], "status": 0, "output": ""}
    script = "import(process.argv[1]).then(() => process.exit(0))"
    result = _run(["/usr/local/bin/imgbuild-exec", "node", "-e", script, package["name"]], [])
    return dict(result, modules=[package["name"]])


def main() -> None:
    known = launcher.facts()
    if "IMGBUILD_NAMED" in os.environ:  # before the image is sealed
        known["named"] = [
            {"name": n, "is_own": False} for n in os.environ["IMGBUILD_NAMED"].split()
        ]
    attempt = _npm_package if known["language"] == "node" else _python_package
    with ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:
        results = pool.map(attempt, known["named"])
        named = [dict(result, name=each["name"]) for each, result in zip(known["named"], results)]
    report: Json = {"packages": named}
    passed = [module for each in named if each["status"] == 0 for module in each["modules"]]
    modules = list(dict.fromkeys([*known["modules"][:1], *passed]))
    if known["language"] == "python" and len(modules) > 1:
        report["together"] = _together(modules)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
