"""Other tools read a published image, whose layers imgbuild wrote and are gzip of many members."""

import json
import os
import subprocess
import sys
import tarfile

import pytest

from support.cli import ROOT
from support.servers import Registry
from support.skips import does_not_apply

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def published(make_project, tiny, tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        project = make_project(f"{registry.host}/ml").rows({"packages": ["six==1.16.0"]})
        project.run("build")
        yield project.run("publish").cell["image"]["tags"][0]


def tool(name, folder):
    """Install one of conda-forge's programs, and return a function that runs it in this folder."""
    tools = ROOT / ".venv/tools"
    subprocess.run([sys.executable, ROOT / "scripts/conda_tools.py", tools, name], check=True)
    env = os.environ | {"PATH": f"{tools / name}/bin:{os.environ['PATH']}", "HOME": str(folder)}
    env |= {"SYFT_CHECK_FOR_APP_UPDATE": "false", "APPTAINER_CACHEDIR": str(folder)}

    def run(*arguments, check=True):
        done = subprocess.run(
            [name, *arguments], cwd=folder, env=env, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done

    return run


def test_crane_validates_and_exports_it(published, tmp_path):
    crane = tool("crane", tmp_path)
    assert "PASS" in crane("validate", "--remote", published).stdout
    crane("export", published, "files.tar")
    with tarfile.open(tmp_path / "files.tar") as files:
        assert (
            b"1.16.0" in files.extractfile("opt/conda/lib/python3.11/site-packages/six.py").read()
        )


def test_syft_finds_its_python_packages(published, tmp_path):
    found = json.loads(tool("syft", tmp_path)("scan", f"registry:{published}", "-o", "json").stdout)
    python = {p["name"]: p["version"] for p in found["artifacts"] if p["type"] == "python"}
    assert python["six"] == "1.16.0" and {"torch", "numpy"} <= python.keys()


def test_apptainers_copy_passes_the_smoke_tests(published, tmp_path):
    apptainer = tool("apptainer", tmp_path)
    apptainer("build", "--no-https", "--sandbox", "copy", f"docker://{published}")
    assert (tmp_path / "copy/opt/conda/lib/python3.11/site-packages/six.py").is_file()
    if (trial := apptainer("exec", "copy", "true", check=False)).returncode:
        does_not_apply(f"Apptainer cannot start a container on this host: {trial.stderr}")
    assert apptainer("run", "--cleanenv", "copy", "imgbuild-smoke").stdout.count("passed") == 3
