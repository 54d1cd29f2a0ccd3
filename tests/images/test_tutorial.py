"""The tutorial's commands as they are written, in an empty folder, with real PyTorch."""

import os
import re
import subprocess
import sys

import pytest

from support.cli import ROOT


@pytest.mark.long
def test_the_tutorial_gives_a_running_image(client, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", f"git+file://{ROOT}"], check=True)
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    (folder := tmp_path / "project").mkdir()
    env = os.environ | {"PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}"}
    command = ["bash", "-ec", "".join(blocks)]
    done = subprocess.run(command, cwd=folder, env=env, input="", capture_output=True, text=True)
    for image in client.images.list("tutorial"):
        image.remove(force=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "sm_75, sm_80 native (predicted)" in done.stdout
    assert "slope 3.0, computed on" in done.stdout
