"""The wheel that is built from a project's folder or an sdist holds what its own tools put there."""

import json
import random
import subprocess
import tarfile

import pytest

from support import binaries
from support.cli import causes
from support.containers import output
from support.servers import Index

SITE = "/opt/conda/lib/python3.11/site-packages"
# It reads one file, has a program read another, copies a third twice, and compiles C.
SETUP = """
import subprocess
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

class Build(build_py):
    def run(self):
        super().run()
        self.copy_file("app/impl.py", self.build_lib + "/app/backend.py")
        with open(self.build_lib + "/app/stamp.txt", "w") as stamp:
            stamp.write(open("app/config.py").read() + subprocess.getoutput("cat table.yaml"))

flags = ["-DN=" + open("app/config.py").read().split()[-1], "-g0"]
setup(name="app", version="1.0", packages=["app"], package_data={"": ["*.yaml", "*.key"]},
      ext_modules=[Extension("app.fast", ["fast.c"], extra_compile_args=flags)], cmdclass={"build_py": Build})
"""
EDITS = {
    "app/impl.py": "V = {}\n",
    "app/config.py": "N = {}\n",
    "app/data.yaml": "d: {}\n",
    "table.yaml": "t: {}\n",
    "fast.h": "#define M {}\n",
    "app/extra.py": "E = {}\n",
}
FILES = {name: text.format(0) for name, text in list(EDITS.items())[:-1]}
FILES |= {"setup.py": SETUP, "fast.c": '#include "fast.h"\nint n = N, m = M;\n'}


@pytest.fixture
def app(project):
    binaries.package_folder(project.folder / "own", "app", FILES)
    return project.rows({"packages": ["./own"], "compiler": False})


@pytest.mark.parametrize(("seed", "edits"), [(1, 1), pytest.param(2, 6, marks=pytest.mark.long)])
def test_after_any_edit_a_warm_build_has_the_files_of_a_cold_one(client, app, seed, edits):
    def files(*options):
        image = app.run("build", *options).cell["image"]["id"]
        script = f"cd {SITE}; find app app-* -type f | sort | xargs md5sum"
        return output(client, image, ["sh", "-c", script])

    chance, before = random.Random(seed), files()
    for number in range(1, edits + 1):
        for name in (
            chance.sample(sorted(EDITS), 2) if edits > 1 else ["app/impl.py", "app/config.py"]
        ):
            app.write({f"own/{name}": EDITS[name].format(number)})
        warm = files()
        assert before != warm == files("--no-cache")
        before = warm


def test_a_secret_in_its_data_and_a_key_that_it_would_ship_are_refused(app):
    app.write({"own/.env": "UNUSED=1\n", "own/app/vocab.key": "a b c\n"})
    (found,) = app.run("build", expect=1).cell["findings"]
    assert found["cause"] == "secret-copied" and found["evidence"] == ["own/app/vocab.key"]
    binaries.commit(app.write({"own/app/data.yaml": "key: a-long-secret-value\n"}).folder / "own")
    app.rows({"packages": ["./own"], "compiler": False, "secrets": ["TOKEN"]})
    cell = app.run("build", env={"TOKEN": "a-long-secret-value"}, expect=1).cell
    assert causes(cell) == ["secret-copied"] and "data.yaml" in cell["findings"][0]["message"]


SCM = """[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"
[project]
name = "demo"
dynamic = ["version"]
[tool.setuptools_scm]
version_file = "demo/_version.py"
"""
POETRY = """[build-system]
requires = ["poetry-core", "poetry-dynamic-versioning"]
build-backend = "poetry_dynamic_versioning.backend"
[project]
name = "demo"
dynamic = ["version"]
[tool.poetry]
version = "0.0.0"
[tool.poetry-dynamic-versioning]
enable = true
"""


@pytest.mark.parametrize(
    "pyproject", [SCM, pytest.param(POETRY, marks=pytest.mark.long)], ids=["scm", "poetry"]
)
def test_a_version_from_git(client, project, pyproject):
    project.write({"own/pyproject.toml": pyproject, "own/demo/__init__.py": ""})
    project.write({"own/.gitignore": "_version.py\n"}).rows({"packages": ["./own"]})
    binaries.commit(project.folder / "own")
    subprocess.run(["git", "tag", "v1.2.3"], cwd=project.folder / "own", check=True)
    image = project.run("build").cell["image"]["id"]
    assert "demo==1.2.3\n" in output(client, image, ["pip", "list", "--format=freeze"])
    assert project.run("report").cell["status"] == "passed", "the build changed its own inputs"

    binaries.commit(project.write({"own/README": ""}).folder / "own")
    clone = [
        "git",
        "clone",
        "-q",
        "--depth=1",
        "--no-tags",
        f"file://{project.folder}/own",
        "shallow",
    ]
    subprocess.run(clone, cwd=project.folder, check=True)
    cell = project.rows({"packages": ["./shallow"]}).run("render", expect=1).cell
    assert "fetch-depth: 0" in cell["findings"][0]["fix"]


def test_a_plain_sdist_gets_build_env_and_locked_tools(client, project, tmp_path):
    setup = """import os, setuptools
open("plain/seen", "w").write(" ".join([os.getenv("FLAG", ""), os.getenv("NAME", ""), setuptools.__version__]))
setuptools.setup(name="imgbuild_plain", version="1.0", packages=["plain"], package_data={"": ["seen"]})"""
    folder = binaries.package_folder(tmp_path / "src", "plain", {"setup.py": setup})
    with tarfile.open(tmp_path / "imgbuild_plain-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(folder, "imgbuild_plain-1.0")
    with Index(tmp_path) as index:
        row = {"packages": ["imgbuild-plain"], "index": index.url}
        project.rows(row | {"build_env": {"FLAG": "on", "NAME": "v{release}"}}).run("lock")
        path = project.folder / "images/torch-2.6.0/lock.json"
        lock = json.loads(path.read_text())
        lock["sdist_tools"] = [lock["sdist_tools"][0] | {"name": "setuptools", "version": "75.8.0"}]
        path.write_text(json.dumps(lock))
        image = project.run("build", "--locked", "--release=2").cell["image"]["id"]
    assert output(client, image, ["cat", f"{SITE}/plain/seen"]) == "on v2 75.8.0"
