"""Locks that other tools wrote."""

import subprocess
import sys

import pytest

from imgbuild.spec.expand import load
from support import binaries
from support.cli import Project

ROW = {"framework": "torch", "version": "2.6.0", "archs": [75]}


def cell_of(folder, pylock):
    Project(folder).write({"pylock.toml": pylock}).rows({**ROW, "requirements": ["pylock.toml"]})
    return load(folder / "matrix.yaml").cells[0]


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_a_users_lock_keeps_its_versions(tmp_path, name):
    binaries.wheel(tmp_path, "first", "1", {}, ["second"])
    binaries.wheel(tmp_path, "second", "1", {})
    binaries.wheel(tmp_path, "third", "1", {})
    text = "[project]\nname='app'\nversion='1'\ndependencies=['first']\n[dependency-groups]\ndev=['third']"
    (tmp_path / "pyproject.toml").write_text(text)
    export = ["export", "-q", "--no-dev", "-o", "pylock.toml", "--no-index", "--find-links=."]
    command = [sys.executable, "-m", "uv", *export, f"--python={sys.executable}"]
    subprocess.run(command, cwd=tmp_path, check=True)
    binaries.wheel(tmp_path, "second", "2", {})
    Project(tmp_path).rows({**ROW, "requirements": [name]})
    (cell,) = load(tmp_path / "matrix.yaml").cells
    assert cell.requirements.packages.named == ("first==1", "second==1")
    assert name != "uv.lock" or cell.requirements.packages.transitive == ("second",)


def test_pips_lock_is_for_one_python(tmp_path):
    wheel = (
        "{name = 'a-1-cp312-cp312-manylinux2014_x86_64.whl', path = 'a', hashes = {sha256 = '00'}}"
    )
    text = f"lock-version = '1.0'\ncreated-by = 'pip'\npackages = [{{name = 'a', version = '1', wheels = [{wheel}]}}]"
    assert [bound[:2] for bound in cell_of(tmp_path, text).requirements.project.bounds] == [
        ("python", "==3.12.*")
    ]


@pytest.mark.parametrize(
    ("platform", "is_kept"),
    [("win_amd64", False), ("macosx_11_0_arm64", False), ("manylinux2014_x86_64", True)],
)
def test_pips_lock_from_another_platform_keeps_its_versions(tmp_path, platform, is_kept):
    wheel = f"{{name = 'a-1-cp312-cp312-{platform}.whl', path = 'a', hashes = {{sha256 = '00'}}}}"
    text = f"lock-version = '1.0'\ncreated-by = 'pip'\npackages = [{{name = 'a', version = '1', wheels = [{wheel}]}}]"
    found = cell_of(tmp_path, text)
    assert list(found.requirements.packages.named) == ["a==1"]
    assert bool(found.requirements.packages.hashes) == is_kept
    assert ("no file for linux/amd64 of a" in str(found.requirements.project.notes)) != is_kept
