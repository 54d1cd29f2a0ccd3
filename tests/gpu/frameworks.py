"""The launcher and the smoke tests on the real driver, with this machine's own framework."""

import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import imgbuild
from imgbuild.model import Platform, Support
from imgbuild.seal.decision_table import make_decision_table
from imgbuild.seal.null_driver import null_driver

# For each, what its images set on the CPU, and a program that prints how many GPUs it has.
FRAMEWORKS = {
    "torch": ({}, "import torch; print(torch.cuda.device_count() * torch.cuda.is_available())"),
    "jax": (
        {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"},
        "import jax; print(sum(d.platform != 'cpu' for d in jax.devices()))",
    ),
    "cupy": ({}, None),
}
TABLES = Path(imgbuild.__file__).with_name("reference") / "data/features.toml"
FEATURES = tomllib.loads(TABLES.read_text())["frameworks"]
# A plain install of these frameworks may lack what these features need.
OPTIONAL = tomllib.loads(TABLES.read_text())["optional"]
POOL = "import multiprocessing as m\nwith m.Pool(2, __import__, [{!r}]) as p: p.map(abs, [1])"


class Staged:
    """A copy of what an image keeps under /opt/imgbuild, sealed as serving some architectures."""

    def __init__(self, home, framework, served, *, features=False):
        guest = home / "python/imgbuild_guest"
        shutil.copytree(Path(imgbuild.__file__).with_name("guest"), guest)
        triton = {"name": "triton", "modules": ["triton"], "assembles": True, "unserved": ""}
        has_triton = framework == "torch" and importlib.util.find_spec("triton")
        stack = {
            "framework": "cuda" if framework == "cupy" else framework,
            "language": "python",
            "tests": [] if framework == "cupy" else ["conv2d", "embedding", "train-step"],
            "cpu_env": FRAMEWORKS[framework][0],
            "targets": served,
            "features": {name: {} for name in FEATURES[framework]} if features else {},
            "excused": OPTIONAL.get(framework, []),
            "packages": [triton] if features and has_triton else [],
            "untested": ["load triton", "triton", "torch-compile"] if features else [],
        }
        (guest / "stack.json").write_text(json.dumps(stack))
        native = Support(verdict="native", min_driver="450", basis="measured")
        table = make_decision_table(dict.fromkeys(served, native), allow_jit=False)
        (home / "manifest.json").write_text(json.dumps({"launcher": {"table": table}}))
        (home / "null").mkdir()
        (home / "null/libcuda.so.1").write_bytes(null_driver([], Platform.of(os.uname().machine)))
        hook = f"import imgbuild_guest.hook as hook; hook.install([{framework!r}])"
        (home / "python/sitecustomize.py").write_text(hook)
        self.env = {"PYTHONPATH": str(home / "python"), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def python(self, *arguments, **env):
        command, env = [sys.executable, *arguments], os.environ | self.env | env
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)

    def smoke(self, mode, device):
        done = self.python("-m", "imgbuild_guest", "smoke", "--json", IMGBUILD_DEVICE=mode)
        assert done.returncode == 0, (done.stdout + done.stderr)[-1500:]
        tests = json.loads(done.stdout)["tests"]
        assert {(t["device"], t["status"]) for t in tests[:3]} == {(device, "passed")}, tests
        return ", ".join(
            f"{t['name']} on the {t['device']}" for t in tests if t["status"] == "passed"
        )

    def features(self, mode):
        """Run each feature's job, and compare its values with the CPU's."""
        done = self.python(
            "-m", "imgbuild_guest", "smoke", "--json", "--jobs", IMGBUILD_DEVICE=mode
        )
        assert done.returncode == 0, (done.stdout + done.stderr)[-2500:]
        tests = json.loads(done.stdout)["tests"]
        assert any(t["kind"] == "feature" and t["device"] == mode for t in tests), tests
        return ", ".join(f"{t['name']} {t['status']} on the {t['device']}" for t in tests)

    def prints(self, program, status, out, lines, **env):
        done = self.python("-c", program, **env)
        said = {line for line in done.stderr.splitlines() if line.startswith("imgbuild:")}
        said -= {line for line in said if "waiting" in line}
        seen = (done.returncode, done.stdout.strip(), len(said))
        assert seen == (status, out, lines), f"{seen}: {done.stderr[-1500:]}"
        return " ".join(said)


def installed():
    return [name for name in FRAMEWORKS if importlib.util.find_spec(name)]


def read_version(framework):
    (distribution, *_) = importlib.metadata.packages_distributions().get(framework, [framework])
    return importlib.metadata.version(distribution)


def checks(folder, framework, archs):
    """Named functions that raise AssertionError, or return what they saw."""
    whole = Staged(folder / f"{framework}-features", framework, sorted(set(archs)), features=True)
    features = {"gpu, features": lambda: whole.features("gpu")}
    if framework == "cupy":  # it has no CPU mode
        return features
    fits = Staged(folder / f"{framework}-served", framework, sorted(set(archs)))
    other = Staged(folder / f"{framework}-other", framework, ["sm_30"])
    counts, strict = FRAMEWORKS[framework][1], {"IMGBUILD_DEVICE": "gpu"}
    return features | {
        "auto, smoke tests": lambda: fits.smoke("auto", "gpu"),
        "gpu, smoke tests": lambda: fits.smoke("gpu", "gpu"),
        "cpu, smoke tests": lambda: fits.smoke("cpu", "cpu"),
        "auto, every GPU is seen": lambda: fits.prints(counts, 0, str(len(archs)), 0),
        "cpu, no GPU is seen": lambda: fits.prints(counts, 0, "0", 0, IMGBUILD_DEVICE="cpu"),
        "auto, hidden GPUs": lambda: fits.prints(counts, 0, "0", 0, CUDA_VISIBLE_DEVICES=""),
        "auto, a wrong number": lambda: fits.prints(counts, 0, "0", 1, CUDA_VISIBLE_DEVICES="99"),
        "auto, an unserved GPU": lambda: other.prints(counts, 0, "0", 1),
        "auto, an unserved GPU, smoke tests": lambda: other.smoke("auto", "cpu"),
        "gpu, an unserved GPU": lambda: other.prints(counts, 1, "", 1, **strict),
        "gpu, a pool's workers": lambda: other.prints(POOL.format(framework), 1, "", 1, **strict),
    }
