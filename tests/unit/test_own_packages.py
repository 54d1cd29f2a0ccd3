"""Our lock against what uv, Poetry or pip itself installs for the same project.

The private index has a six 0.1 and an idna 0.1. The public one has newer releases of both.
"""

import os
import subprocess
import sys
from importlib.metadata import distributions

import pytest
from packaging.utils import canonicalize_name

from support import binaries
from support.cli import NO_ENGINE, Project, causes
from support.project_shapes import (
    BACKEND,
    OF_POETRY,
    OF_PYPROJECT,
    OF_UV_LOCK,
    SHAPES,
    SIX_IS_OURS,
    pyproject,
)
from support.servers import PASSWORD, USER, Index

ROW = {
    "framework": "cuda",
    "version": "12.4",
    "archs": ["T4"],
    "python": "{}.{}".format(*sys.version_info),
}


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    for name in ("six", "idna"):
        binaries.wheel(folder, name, "0.1", {f"{name}.py": ""})
    with Index(folder) as index:
        yield index


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", defaults=dict(ROW), env=dict(NO_ENGINE))


def write(project, index, files):
    return project.write({name: text.replace("PRIVATE", index.url) for name, text in files.items()})


def install(project, command):
    """Run the project's own tool, and return what it has installed."""
    venv = project.folder.with_name("venv")
    env = {
        **os.environ,
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "VIRTUAL_ENV": str(venv),
        "UV_PROJECT_ENVIRONMENT": str(venv),
        "POETRY_CACHE_DIR": str(venv.with_name("poetry")),
        "POETRY_KEYRING_ENABLED": "false",
    }
    script = f"uv venv --quiet --clear --no-project --python={sys.executable} {venv} && {command}"
    done = subprocess.run(
        script, shell=True, cwd=project.folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    found = distributions(path=list(map(str, venv.glob("lib/*/site-packages"))))
    return {canonicalize_name(each.name): each.version for each in found}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_the_lock_is_what_the_projects_own_tool_installs(project, private, shape):
    files, row, command, expected = SHAPES[shape]
    write(project, private, files)
    (project.folder / "wheels").mkdir()
    binaries.wheel(project.folder / "wheels", "in-house", "1", {"in_house.py": ""}, ["mdurl"])
    theirs = install(project, command)
    if row == OF_PYPROJECT or "packages" in row:
        for lock in project.folder.glob("*.lock"):
            lock.unlink()
    project.rows(row).run("lock")
    ours = project.locked()
    del ours["pip"]
    folders = {
        name: "1" for name in ("app", "lib") if name in ours
    }  # a lockfile has no version of one
    assert ours | folders == theirs and expected.items() <= ours.items()


HOSTS = {
    "UV_INDEX": ({"UV_INDEX": "corp=PRIVATE"}, {}),
    "UV_DEFAULT_INDEX": ({"UV_DEFAULT_INDEX": "corp=PRIVATE"}, {}),
    "both tools' variables": ({"UV_INDEX": "PUBLIC", "PIP_EXTRA_INDEX_URL": "PRIVATE"}, {}),
    "index_url": (
        {"PIP_CONFIG_FILE": "HOME/pip.conf"},
        {"pip.conf": "[global]\nindex_url = PRIVATE"},
    ),
    "a virtual environment": (
        {"VIRTUAL_ENV": "HOME"},
        {"pip.conf": "[install]\nindex-url = PRIVATE"},
    ),
    "the user's uv.toml": (
        {"XDG_CONFIG_HOME": "HOME"},
        {"uv/uv.toml": "[[index]]\nurl = 'PRIVATE'"},
    ),
}


@pytest.mark.parametrize("host", HOSTS)
def test_the_hosts_index_is_used_however_it_is_set(private, tmp_path, monkeypatch, host):
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    from imgbuild.fetch import pypi

    env, files = HOSTS[host]
    write(Project(tmp_path), private, files)
    for name in ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.delenv(name, raising=False)
    for name, value in env.items():
        value = value.replace("PUBLIC", PYPI_SIMPLE_ENDPOINT).replace("HOME", str(tmp_path))
        monkeypatch.setenv(name, value.replace("PRIVATE", private.url))
    assert [release.version for release in pypi.releases("six")] == ["0.1"]


@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": pyproject(
                "mdurl", rest='[[tool.uv.index]]\nurl = "PRIVATE"\ndefault = true'
            )
        },
        {"pyproject.toml": pyproject("six>=1", rest=SIX_IS_OURS)},
        {"requirements.txt": "-i PRIVATE\nmdurl"},
    ],
)
def test_what_a_projects_index_lacks_is_not_taken_from_the_public_one(project, private, files):
    write(project, private, files).rows({"requirements": list(files)})
    assert causes(project.run("check", expect=1).cell) == ["python-dependency"]


def test_a_named_index_gets_the_login_of_its_variables(project, private):
    with Index(private.folder, PASSWORD) as index:
        index.url = index.url.replace(f"{USER}:{PASSWORD}@", "")
        write(project, index, {"pyproject.toml": pyproject("six", rest=SIX_IS_OURS)})
        project.rows(OF_PYPROJECT).run("check", expect=3)
        login = {"UV_INDEX_CORP_USERNAME": USER, "UV_INDEX_CORP_PASSWORD": PASSWORD}
        project.run("render", env=login)
    assert project.locked()["six"] == "0.1"
    assert not any(PASSWORD.encode() in data for data in project.rendered().values())


def test_a_git_packages_private_dependency_is_not_taken_from_the_public_index(project, private):
    lib = write(Project(project.folder.with_name("lib")), private, {"lib.py": ""})
    write(
        lib, private, {"pyproject.toml": pyproject("six", name="lib", rest=SIX_IS_OURS + BACKEND)}
    )
    binaries.commit(lib.folder)
    project.write({"pyproject.toml": pyproject(f"lib @ git+file://{lib.folder}")})
    assert (
        "lib takes six from a source of its own"
        in project.rows(OF_PYPROJECT).run("check", expect=1).out
    )


@pytest.mark.parametrize(
    ("row", "command", "before", "after"),
    [
        (OF_UV_LOCK, "uv lock", pyproject("six"), pyproject("six", "idna")),
        (OF_UV_LOCK, "uv lock", pyproject("six", "idna"), pyproject("six")),
        (OF_UV_LOCK, "uv lock", pyproject("six"), pyproject("six", rest=SIX_IS_OURS)),
        (OF_POETRY, "poetry lock", pyproject("six"), pyproject("six", "idna")),
        (OF_POETRY, "poetry lock", pyproject("six"), pyproject("six<1.10")),
    ],
)
def test_a_lock_that_is_behind_its_pyproject_is_refused(
    project, private, row, command, before, after
):
    install(project.write({"pyproject.toml": before}), command)
    write(project, private, {"pyproject.toml": after}).rows(row)
    for step in ("check", "lock"):
        (finding,) = project.run(step, expect=1).cell["findings"]
        assert (finding["cause"], finding["fix"]) == ("lock-stale", f"Run `{command}`.")


def test_a_uv_lock_is_read_whichever_uv_the_project_asks_for(project):
    install(project.write({"pyproject.toml": pyproject("six")}), "uv lock")
    project.write({"pyproject.toml": pyproject("six", rest='[tool.uv]\nrequired-version = "<0.5"')})
    assert project.rows(OF_UV_LOCK).run("check").cell["status"] == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["requirements.txt", "deps/base.list"])
def test_a_file_that_setup_py_reads_is_locked_anew(project, name):
    setup = f"""from setuptools import setup
open("app/__init__.py").read(), open("README.md").read()
setup(name="app", version="1", packages=["app"], install_requires=open("{name}").read().split())"""
    files = {"setup.py": setup, name: "six", "app/__init__.py": "'six'", "README.md": ""}
    project.write(files).rows({"packages": ["."]}).run("lock")
    project.write({"app/__init__.py": "'six', 'edited'", "README.md": "Edited."})
    assert project.run("lock").cell["note"] == "unchanged"
    project.write({name: "six\nidna"})
    assert causes(project.run("render", "--check", expect=1).cell) == ["lock-stale"]
    assert project.run("lock").cell["changes"][0].startswith("idna (new)")


def test_an_old_wheel_with_an_invalid_name_is_passed_over(world):
    world.add("tool", "1", {})
    (world.folder / "tool-0.1-py36+-none-any.whl").write_bytes(b"")
    assert world.check(0, packages=["tool"])["status"] == "passed"
