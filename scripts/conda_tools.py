"""Install programs from conda-forge, a prefix each: conda_tools.py FOLDER SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

from imgbuild.fetch import conda

# The programs of the packages that are not named after theirs.
PROGRAMS = {
    "kubernetes-server": [
        *("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"),
    ],
    "kubernetes-client": ["kubectl"],
}


async def install(folder: Path, spec: str) -> None:
    prefix = folder / spec.split()[0]
    if (prefix / "ready").exists():
        return
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve([conda.channel()], [spec], virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)
    (folder / "bin").mkdir(exist_ok=True)
    for program in PROGRAMS.get(prefix.name, [prefix.name.removeprefix("cuda-")]):
        (folder / "bin" / program).unlink(missing_ok=True)
        found = (p for p in prefix.rglob(program) if p.is_file() and os.access(p, os.X_OK))
        (folder / "bin" / program).symlink_to(next(found))
    (prefix / "ready").touch()


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        asyncio.run(install(Path(sys.argv[1]).resolve(), wanted))
