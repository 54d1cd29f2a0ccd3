"""Finding the Python that an image's program runs on."""

import pytest

from imgbuild.model import AMD64
from imgbuild.oci.description import Description
from imgbuild.render.dockerfile import LAUNCHER
from imgbuild.testing.command_line import command_line, python_behind_entrypoint, python_named_by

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
    image = Description(platform=AMD64, config=config, layers=())
    return python_named_by(image, FILES.get, command_line(image))


@pytest.mark.parametrize(
    ("command", "python"),
    [
        (["python", "a.py"], OURS),
        ([VENV, "a.py"], VENV),
        ([".venv/bin/serve"], VENV),
        (["./long"], VENV),
        (["./by-env.py"], OURS),
        # These are left to the observer.
        *((words, None) for words in (["./start.sh"], ["supervisord"], ["absent"])),
        (["env", "PYTHONPATH=/deps", VENV], None),
        (["/bin/sh", "-c", f"cd /app && exec {VENV} a.py"], None),
    ],
)
def test_it_is_the_one_that_the_command_starts_with(command, python):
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
        (["python", "a.py"], None),  # the entrypoint may activate another environment
        (["--port", "80"], None),
    ],
)
def test_a_command_names_it_behind_an_entrypoint_that_does_not(entrypoint, command, python):
    config = {"Entrypoint": entrypoint, "Cmd": command, "Env": ["PATH=/opt/conda/bin"]}
    assert (
        python_behind_entrypoint(Description(platform=AMD64, config=config, layers=()), FILES.get)
        == python
    )
