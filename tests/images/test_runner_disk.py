"""From nothing to a published image, on the 14 GB that a hosted CI runner promises."""

import shutil
import subprocess
import tarfile
import threading
from contextlib import contextmanager

import pytest

from support.cli import Project, finish
from support.servers import PrivateEngine, Registry, need_root

pytestmark = pytest.mark.every_image


@pytest.fixture
def disk(tmp_path_factory):
    need_root()
    file, folder = tmp_path_factory.mktemp("file") / "disk", tmp_path_factory.mktemp("d")
    with file.open("wb") as stream:
        stream.truncate(14 * 10**9)
    subprocess.run(["mkfs.ext4", "-qm0", file], check=True)
    subprocess.run(["mount", "-o", "loop", file, folder], check=True)
    file.unlink()
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def printing_peak(folder):
    used, ended = [], threading.Event()

    def watch():
        while not ended.wait(0.2):
            used.append(shutil.disk_usage(folder).used)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        print(f"peak: {max(used) / 1e9:.1f} GB")


@pytest.mark.parametrize(
    ("framework", "version", "kind"),
    [("torch", "2.6.0", "overlay2"), ("tensorflow", "2.15.1", "containerd")],
)
def test_a_build_and_publish_fit(base, disk, tmp_path, framework, version, kind):
    (disk / "tmp").mkdir()
    env = {"IMGBUILD_CACHE": f"{disk}/cache", "UV_CACHE_DIR": f"{disk}/uv", "TMPDIR": f"{disk}/tmp"}
    with (
        Registry(tmp_path / "registry") as registry,
        PrivateEngine(base, kind=kind, inside=disk) as engine,
        printing_peak(disk),
    ):
        project = Project(disk / "project", f"{registry.host}/ml", env=env | engine.env)
        project.rows({"framework": framework, "version": version, "archs": [50, 86]})
        for command in ("build", "publish"):
            finish(project.start(command), expect=0)
        layers = registry.manifest(f"{framework}-{version}").json()["layers"]
    for layer in layers:
        (blob,) = registry.storage.rglob(f"{layer['digest'].partition(':')[2]}/data")
        listed = subprocess.run(["tar", "-tzf", blob], capture_output=True, check=True).stdout
        with tarfile.open(blob) as archive:
            assert len(archive.getnames()) == len(listed.splitlines())
    shutil.rmtree(registry.storage)
