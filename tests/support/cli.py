"""Running imgbuild as a user does."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from imgbuild.model import Platform
from support import forked

HERE = Platform.of(os.uname().machine)
ROOT = Path(__file__).parents[2]
NOWHERE = "http://127.0.0.1:9"  # the discard port: nothing listens
NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
OFFLINE = {
    **NO_ENGINE,
    "UV_DEFAULT_INDEX": f"{NOWHERE}/simple",
    "UV_HTTP_RETRIES": "0",
    "IMGBUILD_CONDA_CHANNEL": NOWHERE,
    "IMGBUILD_TORCH_INDEX": NOWHERE,
}


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def cells(self):
        return {cell["id"]: cell for cell in self.json["cells"]}

    @property
    def cell(self):
        (only,) = self.json["cells"]
        return only


def causes(holder, severity="error"):
    return [f["cause"] for f in holder["findings"] if f["severity"] == severity]


def start(*arguments, cwd=None, env=None):
    """A new Python, for tests that signal it or watch it run."""
    return subprocess.Popen(
        [sys.executable, "-m", "imgbuild", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, expect=None, stdin=None, timeout=1500):
    try:
        out, err = process.communicate(stdin, timeout=timeout)
    finally:
        process.kill()
    return _checked(process.returncode, out, err, expect)


def _checked(status, out, err, expect):
    assert "Traceback" not in err and "internal error" not in out + err, out + err
    assert expect is None or status == expect, out + err
    return Done(status, out, err)


def imgbuild(*arguments, cwd=None, env=None, expect=0, stdin=None, timeout=1500):
    env = env or {}
    if any(name.startswith(("PYTHON", "LC_", "LANG")) for name in env):  # read as Python starts
        return finish(start(*arguments, cwd=cwd, env=env), expect, stdin, timeout)
    done = forked.run(list(map(str, arguments)), cwd, {**os.environ, **env}, stdin, timeout)
    return _checked(*done, expect)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


class Project:
    """A folder with a matrix."""

    def __init__(self, folder, repository="imgbuild", defaults=None, env=None):
        self.folder, self.repository = folder, repository
        self.defaults, self.env = defaults or {}, env or {}
        folder.mkdir(exist_ok=True)

    def rows(self, *rows):
        matrix = {"repository": self.repository, "defaults": self.defaults, "images": list(rows)}
        (self.folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
        return self

    def start(self, command, *options, env=None):
        env = {**self.env, **(env or {})}
        return start("matrix", command, "--json", *options, cwd=self.folder, env=env)

    def run(self, command, *options, env=None, **rest):
        env = {**self.env, **(env or {})}
        return imgbuild("matrix", command, "--json", *options, cwd=self.folder, env=env, **rest)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return self

    def locked(self):
        """The Python packages of its one lock, with their versions."""
        (path,) = self.folder.glob("images/*/lock.json")
        lock = json.loads(path.read_text())
        return {pin["name"]: pin["version"] for pin in (*lock["pypi"], *lock.get("sources", ()))}

    def rendered(self):
        return {p: p.read_bytes() for p in (self.folder / "images").rglob("*") if p.is_file()}
