"""In CI, a test that is skipped for want of a tool fails."""

import os
import subprocess
import sys

from support.cli import ROOT

TESTS = """
import pytest
from support.skips import does_not_apply, engine_lacks

def test_no_tool(): pytest.skip("cosign is not installed")
@pytest.mark.skipif(True, reason="no nvcc")
def test_marked(): pass
def test_a_gpu_host(): does_not_apply("this host has a GPU")
def test_no_buildkit(): engine_lacks("no BuildKit")
"""


def test_only_a_test_that_does_not_apply_may_be_skipped(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)

    def summary(engine, *options):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "support.skips", *options]
        env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "IMGBUILD_ENGINE": engine}
        said = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return said.stdout.splitlines()[-1].partition(" in ")[0]

    assert summary("containerd") == "4 skipped"
    assert summary("containerd", "--no-skips") == "2 failed, 1 skipped, 1 error"
    assert summary("podman", "--no-skips") == "1 failed, 2 skipped, 1 error"
