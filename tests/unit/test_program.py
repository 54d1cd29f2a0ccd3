"""Finding the Python that an image's program runs on."""

import pytest

from imgbuild.model import AMD64
from imgbuild.oci.description import Description
from imgbuild.render.dockerfile import LAUNCHER
from imgbuild.testing.program import named_python, programs_python

OURS, VENV = "/opt/conda/bin/python", "/app/.venv/bin/python"
FILES = {
    OURS: b"\x7fELF",
    VENV: b"\x7fELF",
    "/app/.venv/bin/serve": f"#!{VENV}\nimport app".encode(),
    "/app/long": f"#!/bin/sh\n'''exec' '{VENV}' \"$0\" \"$@\"\n".encode(),
    "/app/by-env.py": b"#!/usr/bin/env -S python -u\n",
    "/app/start.sh": b"#!/bin/bash\n",
    "/usr/bin/supervisord": b"#!/usr/bin/python3\n",
}


def found(command, path="/opt/conda/bin:/usr/bin"):
    config = {"Entrypoint": LAUNCHER, "Cmd": command, "WorkingDir": "/app", "Env": [f"PATH={path}"]}
    return programs_python(Description(platform=AMD64, config=config, layers=()), FILES.get)


@pytest.mark.parametrize(
    ("command", "python"),
    [
        (["python", "a.py"], OURS),
        ([VENV, "a.py"], VENV),
        ([".venv/bin/serve"], VENV),
        (["./long"], VENV),
        (["./by-env.py"], OURS),
        (["./start.sh"], OURS),
        (["supervisord"], OURS),
        (["absent"], OURS),
        (["env", "A=1", VENV], VENV),
        (["/bin/sh", "-c", f"cd /app && A=1 exec {VENV} a.py | tee log"], VENV),
        (["bash", "-lc", "echo 'open"], OURS),
    ],
)
def test_it_is_the_one_that_the_command_names_or_else_the_first_on_the_path(command, python):
    assert found(command) == python


def test_the_path_decides_among_several():
    assert found(["./by-env.py"], "/app/.venv/bin:/opt/conda/bin") == VENV
    assert found(["serve"], "/opt/conda/bin:/app/.venv/bin") == VENV
    assert found(["./start.sh"], "/usr/bin") is None


@pytest.mark.parametrize("entrypoint", [["/app/start.sh"], ["gosu", "app"], ["conda", "run"]])
@pytest.mark.parametrize(
    ("command", "python"),
    [
        ([VENV, "a.py"], VENV),
        (["/app/.venv/bin/serve"], VENV),
        (["/bin/sh", "-c", f"{VENV} a.py"], VENV),
        (["python", "a.py"], None),  # the entrypoint may activate another environment
        (["--port", "80"], None),
    ],
)
def test_a_command_names_it_behind_an_entrypoint_that_does_not(entrypoint, command, python):
    config = {"Entrypoint": entrypoint, "Cmd": command, "Env": ["PATH=/opt/conda/bin"]}
    assert named_python(Description(platform=AMD64, config=config, layers=()), FILES.get) == python
