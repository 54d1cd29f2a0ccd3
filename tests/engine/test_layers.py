"""Layers that imgbuild writes itself, in an engine and in a registry."""

import os
import shutil
import socket
import subprocess
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from support import binaries
from support.cli import imgbuild
from support.containers import output
from support.servers import Index

EDITS = """set -e
pip list --format=freeze | grep '^imgbuild-tool'; tool
cd /opt/conda/lib/python3.11/site-packages; test -e __pycache__/tool.cpython-311.pyc
sed -i s/first/other/ tool.py; touch -d 1980-01-01 tool.py; tool
pip uninstall --root-user-action=ignore -qy imgbuild-tool 2>&-; ls tool.py __pycache__/tool.* /opt/conda/bin/tool 2>&- || true"""


@pytest.fixture
def tool(tmp_path):
    files = {"tool.py": "def main(): print('first')"}
    files["imgbuild_tool-1.dist-info/entry_points.txt"] = "[console_scripts]\ntool = tool:main"
    binaries.wheel(tmp_path, "imgbuild-tool", "1", files)
    with Index(tmp_path) as index:
        yield {"packages": ["imgbuild-tool"], "index": index.url}


class CountingProxy:
    """The engine's socket under another name, which counts the bytes that it is sent."""

    def __init__(self, path, target):
        self.sent, self.listener = 0, socket.socket(socket.AF_UNIX)
        self.listener.bind(str(path))
        self.listener.listen()
        threading.Thread(target=self.accept, args=(target,), daemon=True).start()

    def accept(self, target):
        while True:
            ours, theirs = self.listener.accept()[0], socket.socket(socket.AF_UNIX)
            theirs.connect(target)
            for pair in ((ours, theirs, True), (theirs, ours, False)):
                threading.Thread(target=self.relay, args=pair, daemon=True).start()

    def relay(self, source, destination, counts):
        """The engine's name is changed, so that it is taken for one on another machine."""
        name = f'"Name":"{socket.gethostname()}"'.encode()
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self.sent += len(data) * counts
                destination.sendall(data.replace(name, name[:8] + b"x" * len(name[8:-1]) + b'"'))
            destination.shutdown(socket.SHUT_WR)


@pytest.mark.on_each_engine
def test_the_files_are_an_installers_and_a_remote_engine_gets_only_what_it_lacks(
    client, project, tool, tmp_path
):
    proxy = CountingProxy(tmp_path / "s", client.api._custom_adapter.socket_path)
    remote = {"DOCKER_HOST": f"unix://{tmp_path}/s"}
    image = project.rows(tool).run("build", env=remote).cell["image"]["id"]
    assert 0 < proxy.sent < 5 << 20
    assert output(client, image, ["sh", "-c", EDITS]) == "imgbuild-tool==1\nfirst\nother\n"


def test_another_cache_and_repository_give_the_same_blobs(publisher, registry, tool, tmp_path):
    def published(repository, **env):
        publisher.repository = f"{registry.host}/{repository}"
        for command in ("build", "publish"):
            publisher.rows(tool).run(command, env=env)
        address = f"{registry.url}/{repository}/manifests/torch-2.6.0"
        accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
        return [each["digest"] for each in requests.get(address, headers=accept).json()["layers"]]

    first = published("ml")
    assert (
        published("mounted")[:6] == first[:6]
        and registry.log().count("?from=ml&mount=") + registry.log().count("&from=ml") >= 6
    )
    cache = tmp_path / "cache"
    assert published("cold", IMGBUILD_CACHE=str(cache))[2:6] == first[2:6]
    for digest in first[2:6]:
        blob = requests.get(f"{registry.url}/ml/blobs/{digest}").content
        assert subprocess.run(["tar", "-tz"], input=blob, capture_output=True, check=True).stdout
    env = publisher.env | {"IMGBUILD_CACHE": str(cache)}
    said = imgbuild("prune", "--cache", "--dry-run", "--json", cwd=publisher.folder, env=env).json
    assert said["cache"]["freed"] > 100 << 20 and said["cache"]["bytes"] == 0


def test_damaged_bytecode_and_a_damaged_python_are_made_again(client, project, tmp_path):
    """The cache lies in the project, where `copy` must pass over it."""
    cache = project.folder / ".cache/imgbuild"
    shutil.copytree(os.environ["IMGBUILD_CACHE"], cache, symlinks=True, ignore=only_for_tiny)
    project.env["IMGBUILD_CACHE"] = ".cache/imgbuild"
    project.defaults |= {"copy": {".": "/app"}}
    project.rows({"packages": ["six==1.16.0"]}).run("build")
    kept = {path: path.read_bytes() for path in (cache / "bytecode").iterdir()}
    damaged = {path: data for path, data in kept.items() if b"/six.cp" in data[:200]}
    assert damaged
    for entry, data in damaged.items():
        entry.write_bytes(data[:999] + b"oops" + data[1003:])
    for path in cache.glob("pythons/*/lib/python3*/struct.py"):
        path.unlink(missing_ok=True)
    image = project.rows({"packages": ["six==1.16.0", "mdurl"]}).run("build").cell["image"]["id"]
    script = "cd /opt/conda/lib/python3.11/site-packages; ls __pycache__/six* mdurl/__pycache__/_url*; ls -A /app"
    listed = output(client, image, ["sh", "-c", script])
    assert listed.count(".pyc") == 2 and ".cache" not in listed


def only_for_tiny(folder, names):
    return (
        {"leases", "uv", "objects"} & set(names) if folder == os.environ["IMGBUILD_CACHE"] else ()
    )


def change_bytecode(cache, name):
    for entry in (cache / "bytecode").iterdir():
        with zipfile.ZipFile(entry) as archive:
            paths = [path for path in archive.namelist() if f"/{name}.cpython" in path]
        if paths:
            with zipfile.ZipFile(entry, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(paths[0], "other code")


def change_outline(cache, name):
    """As if the headers or scripts had been written by another release of a library."""
    for entry in (cache / "records").iterdir():
        if name.encode() in (text := entry.read_bytes()):
            entry.write_bytes(text.replace(b'"outline":"', b'"outline":"0'))


@pytest.mark.parametrize("change", [change_bytecode, change_outline])
def test_a_layer_that_is_not_the_tested_one_is_never_published(
    publisher, registry, tmp_path, change
):
    name = change.__name__
    binaries.wheel(tmp_path, name, "1", {f"{name}.py": ""})
    with Index(tmp_path) as index:
        publisher.rows({"packages": [name], "index": index.url}).run("build")
        change(Path(os.environ["IMGBUILD_CACHE"]), name)
        assert "was damaged, and is removed" in publisher.run("publish", expect=3).err
        assert not requests.get(f"{registry.url}/ml/tags/list").json().get("tags")
        assert publisher.run("publish").cell["note"] == "published"
