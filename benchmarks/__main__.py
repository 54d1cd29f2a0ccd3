"""python -m benchmarks [PART...], where each part is a module of this folder."""

import compileall
import importlib
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for its engine and registry
# As an installed imgbuild is, even where PYTHONDONTWRITEBYTECODE is set.
compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)

print(
    "| Work | imgbuild | Baseline | Ratio | Goal, at most | |\n|---|---|---|---|---|---|",
    flush=True,
)
PARTS = "release pipeline variants cluster scale explain reader builds containerd project"
for name in sys.argv[1:] or PARTS.split():
    with tempfile.TemporaryDirectory() as work:
        importlib.import_module(f"benchmarks.{name}").measure(Path(work))
