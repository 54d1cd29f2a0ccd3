"""scripts/with-engine, which every `make` target that needs an engine goes through."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from support.cli import ROOT
from support.servers import free_port, need_root

pytestmark = pytest.mark.long


@pytest.fixture
def home():
    """A folder for engines, with this machine's programs and a base of one file."""
    need_root()
    subprocess.run([ROOT / "scripts/engine-programs"], env=environment(), check=True)
    folder = Path(tempfile.mkdtemp(prefix="engine"))  # short: it holds sockets
    usual = Path(os.environ.get("IMGBUILD_ENGINE_DIR", "/var/lib/imgbuild-engine"))
    (folder / "programs-forky").symlink_to(usual / "programs-forky")
    (folder / "standin").mkdir()
    for architecture in ("amd64", "arm64"):
        with tarfile.open(folder / f"standin/{architecture}.tar", "w") as archive:
            archive.add(__file__, "file")
    yield folder
    with_engine(folder, "--stop", IMGBUILD_ENGINE="")
    shutil.rmtree(folder)


def environment(**more):
    return os.environ | {"IMGBUILD_ENGINE": "containerd", "IMGBUILD_BASE": ""} | more


def with_engine(home, *command, **more):
    closed = f"http://127.0.0.1:{free_port()}"  # so the base cannot be pulled, wherever this runs
    env = environment(IMGBUILD_ENGINE_DIR=str(home), HTTPS_PROXY=closed, **more)
    command = [ROOT / "scripts/with-engine", *command]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_the_default_is_docker_28_on_containerd_with_a_base_that_is_an_index(home):
    show = "docker info --format '{{.ServerVersion}} {{.DriverStatus}}'; docker images -q; "
    show += 'docker inspect --format "{{.Descriptor.MediaType}}" "$IMGBUILD_BASE"'
    engine, _only_image, kind = with_engine(home, "sh", "-c", show).stdout.splitlines()
    assert int(engine.partition(".")[0]) >= 28 and "io.containerd.snapshotter" in engine
    assert kind == "application/vnd.oci.image.index.v1+json"


def test_a_half_deleted_engine_is_named_and_the_fix_works(home):
    state = home / "containerd"
    assert with_engine(home, "true").returncode == 0
    with_engine(home, "--stop")
    assert not (state / "pid").exists(), "--stop returned while the engine was running"

    daemon = state / "data/containerd/daemon"
    (daemon / "io.containerd.snapshotter.v1.overlayfs/metadata.db").unlink()
    refused = with_engine(home, "true")
    assert refused.returncode == 3, refused.stderr
    assert "cannot make a container of the base image" in refused.stderr
    assert f"make engine-stop && rm -r {state}" in refused.stderr

    with_engine(home, "--stop")
    shutil.rmtree(state)
    assert with_engine(home, "true").returncode == 0
