"""What a real engine gives a container. No engine here has a GPU."""

import json
from pathlib import Path

import pytest

from support.cli import imgbuild

SHM = "import shutil; print(shutil.disk_usage('/dev/shm').total >> 20)"


def test_run_gives_enough_shared_memory_unless_told_otherwise(tiny_tag):
    assert imgbuild("run", tiny_tag, "python", "-c", SHM).out == "8192\n"
    assert imgbuild("run", "--shm-size=1g", tiny_tag, "python", "-c", SHM).out == "1024\n"


def test_an_engine_with_no_gpus_is_not_taken_to_have_them(project):
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this host has a GPU")
    done = project.rows({}).run("build", "--device=gpu", expect=3)
    assert "the engine has no GPUs" in done.json["error"]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["overlay2", "podman"])
@pytest.mark.parametrize("has_spec", [True, False])
def test_an_engine_that_has_only_cdi(client, tiny_tag, new_engine, driver, kind, has_spec):
    """The spec gives the container the stand-in driver, as NVIDIA's gives it the real one."""
    mount = {"hostPath": str(driver), "containerPath": "/standin", "options": ["bind", "ro"]}
    edits = {"env": ["STANDIN_GPUS=86", "LD_LIBRARY_PATH=/standin"], "mounts": [mount]}
    device = {"name": "all", "containerEdits": edits}
    engine = new_engine(kind=kind)
    (engine.folder / "etc/cdi").mkdir(parents=True)
    if has_spec:
        spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device]}
        (engine.folder / "etc/cdi/nvidia.json").write_text(json.dumps(spec))
    with engine:
        (image,) = engine.client.images.load(b"".join(client.api.get_image(tiny_tag)))
        found = imgbuild("run", image.id, "imgbuild-doctor", "--json", env=engine.env).json
    assert found["case"] == ("served" if has_spec else "no-driver")
