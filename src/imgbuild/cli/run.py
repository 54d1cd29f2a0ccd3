"""`imgbuild run`. It becomes `docker run`, so terminal, signals and status are exactly Docker's."""

import os
import re
import shutil
import signal
import subprocess
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from imgbuild.cli import output
from imgbuild.cli.options import connect
from imgbuild.errors import BadInput, Unavailable
from imgbuild.model import Platform

if TYPE_CHECKING:
    from imgbuild.engine.client import Engine, EngineImage

OWN_ERROR = 125
SETTINGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}
# The options of `docker run` that take no value. Every other one does.
_SWITCHES = {
    *("--detach", "--init", "--interactive", "--no-healthcheck", "--oom-kill-disable"),
    *("--privileged", "--publish-all", "--quiet", "--read-only", "--rm", "--sig-proxy", "--tty"),
}
_SHORT_SWITCHES = "diPqt"
_PODMANS_OWN_ERRORS = (125, 126)  # any other status is the container's


def split(arguments: list[str]) -> tuple[list[str], str, list[str]]:
    """Split the arguments into Docker's options, the image, and the command."""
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
        list[str],
        typer.Argument(
            metavar="[DOCKER OPTION...] IMAGE [COMMAND...]", help="What `docker run` takes."
        ),
    ],
) -> None:
    """Run `docker run`, with GPUs if the engine has them. Given no tag, pick one."""
    from imgbuild.engine.containers import SHM_SIZE
    from imgbuild.workflow.run_image import find_image_to_run

    options, name, command = split(arguments)
    program = shutil.which("docker") or shutil.which("podman")
    if not program:
        raise Unavailable("there is no docker command", "Install Docker's command-line client.")
    engine = connect()
    stated = re.search(r"(?:^| )--platform[ =](\S+)", " ".join(options))
    platform = Platform.of(stated[1].removesuffix("/v8")) if stated else None
    name, image = find_image_to_run(engine, name, platform, output.note)
    ours = ["--rm", "--interactive"]
    if image.platform != engine.platform and not stated:
        ours.append(f"--platform={image.platform}")
    if sys.stdin.isatty() and sys.stdout.isatty():
        ours.append("--tty")
    if not any(option.startswith(("--shm-size", "--ipc", "--pod")) for option in options):
        ours.append(f"--shm-size={SHM_SIZE}")
    if not any(option.startswith("--gpus") or "nvidia.com/gpu" in option for option in options):
        ours += _make_gpu_options(program, engine, image)
    if "IMGBUILD_DEVICE" in os.environ:
        ours.append("--env=IMGBUILD_DEVICE")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, "run", *ours, *options, name, *command])


def _make_gpu_options(program: str, engine: "Engine", image: "EngineImage") -> list[str]:
    """Return the options of `docker run` that give this image the engine's GPUs, if it has any."""
    from imgbuild.diagnose.logs import explain_text
    from imgbuild.engine.containers import CDI_DEVICE, Containers, GpuRequest
    from imgbuild.engine.gpus import LIST_GROUPS, GpuOffer, find_gpu_offer, parse_groups

    by_cdi = f"--device={CDI_DEVICE}"
    if os.path.basename(program) == "podman":  # it reads CDI where its API does not
        finder, *arguments = LIST_GROUPS
        trial = [program, "run", "--rm", f"--entrypoint={finder}", by_cdi, image.id, *arguments]
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        request = GpuRequest("cdi", parse_groups(done.stdout))
        offer = GpuOffer(None if done.returncode in _PODMANS_OWN_ERRORS else request)
    else:
        offer = find_gpu_offer(Containers(engine, platform=image.platform), image.id)
    if offer.refusal:
        fixes = (found.fix for found in explain_text(offer.refusal))
        said = f"starting with no GPU, since the engine refused them: {offer.refusal[-300:]}"
        output.note(" ".join([said, *fixes]))
    if not offer.request:
        return []
    groups = (f"--group-add={group}" for group in offer.request.groups)
    return ["--gpus=all" if offer.request.way == "gpus" else by_cdi, *groups]
