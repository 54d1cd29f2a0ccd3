"""`imgbuild run`. It becomes `docker run`, so terminal, signals and status are exactly Docker's."""

import os
import re
import shutil
import signal
import subprocess
import sys
from typing import Annotated

import typer

from imgbuild.cli import output
from imgbuild.errors import BadInput, Unavailable
from imgbuild.model import Platform

OWN_ERROR = 125
SETTINGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}
# The options of `docker run` that take no value. Every other one does.
_SWITCHES = {
    *("--detach", "--init", "--interactive", "--no-healthcheck", "--oom-kill-disable"),
    *("--privileged", "--publish-all", "--quiet", "--read-only", "--rm", "--sig-proxy", "--tty"),
}
_SHORT_SWITCHES = "diPqt"


def split(arguments: list[str]) -> tuple[list[str], str, list[str]]:
    """Docker's options, the image, and the command."""
    position = 0
    while position < len(arguments) and (option := arguments[position]).startswith("-"):
        if option.startswith("--"):
            takes_next = "=" not in option and option not in _SWITCHES
        else:
            takes_next = len(option[1:].lstrip(_SHORT_SWITCHES)) == 1
        position += 2 if takes_next else 1
    if position >= len(arguments):
        raise BadInput("no image is named", "Write `imgbuild run [OPTION...] IMAGE [COMMAND]`.")
    image, *command = arguments[position:]
    return arguments[:position], image, command[1:] if command[:1] == ["--"] else command


def run(
    arguments: Annotated[
        list[str], typer.Argument(metavar="[DOCKER OPTION...] IMAGE [COMMAND...]")
    ],
) -> None:
    """`docker run`, with GPUs where the engine has them. Given no tag, it picks one."""
    from imgbuild.engine.client import Engine
    from imgbuild.engine.containers import CDI_DEVICE, SHM_SIZE, Containers
    from imgbuild.workflow.fetch import image_to_run

    options, name, command = split(arguments)
    program = shutil.which("docker") or shutil.which("podman")
    if not program:
        raise Unavailable("there is no docker command", "Install Docker's command-line client.")
    engine = Engine()
    stated = re.search(r"(?:^| )--platform[ =](\S+)", " ".join(options))
    platform = Platform.of(stated[1].removesuffix("/v8")) if stated else None
    name, image = image_to_run(engine, name, platform, output.note)
    ours = ["--rm", "--interactive"]
    if image.platform != engine.platform and not stated:
        ours.append(f"--platform={image.platform}")
    if sys.stdin.isatty() and sys.stdout.isatty():
        ours.append("--tty")
    if not any(option.startswith(("--shm-size", "--ipc", "--pod")) for option in options):
        ours.append(f"--shm-size={SHM_SIZE}")
    if not any(option.startswith("--gpus") or "nvidia.com/gpu" in option for option in options):
        by_cdi = f"--device={CDI_DEVICE}"
        if os.path.basename(program) == "podman":  # it reads CDI where its API does not
            trial = [program, "run", "--rm", "--entrypoint=true", by_cdi, image.id]
            done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True)
            if done.returncode == 0:
                ours.append(by_cdi)
        elif request := Containers(engine, platform=image.platform).gpu_request(image.id):
            ours.append("--gpus=all" if request == "gpus" else by_cdi)
    if "IMGBUILD_DEVICE" in os.environ:
        ours.append("--env=IMGBUILD_DEVICE")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, "run", *ours, *options, name, *command])
