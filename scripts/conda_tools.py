"""Install programs from conda-forge, a prefix each: conda_tools.py FOLDER SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

from imgbuild.fetch import conda


async def install(folder: Path, spec: str) -> None:
    prefix = folder / spec.split()[0]
    if (prefix / "ready").exists():
        return
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve([conda.channel()], [spec], virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)
    (folder / "bin").mkdir(exist_ok=True)
    program = prefix.name.removeprefix("cuda-")
    (folder / "bin" / program).unlink(missing_ok=True)
    found = (path for path in prefix.rglob(program) if path.is_file() and os.access(path, os.X_OK))
    (folder / "bin" / program).symlink_to(next(found))
    (prefix / "ready").touch()


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        asyncio.run(install(Path(sys.argv[1]).resolve(), wanted))
