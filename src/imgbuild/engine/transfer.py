"""Pulling and pushing, and the credentials for both."""

import os
import re
from collections.abc import Callable
from typing import Any

from docker import auth
from docker.credentials import StoreError
from docker.errors import APIError, DockerException
from docker.utils import parse_repository_tag

from imgbuild.engine.build import stream_error
from imgbuild.engine.client import Engine, ImageInfo, disk_full
from imgbuild.errors import BadInput, Unavailable
from imgbuild.support.text import keep_secret

LOGIN_FIX = "Run `docker login`, or set IMGBUILD_REGISTRY_USERNAME and IMGBUILD_REGISTRY_PASSWORD."
_REFUSED = re.compile("unauthorized|authentication required|no basic auth|denied|401", re.I)


class Final(Unavailable):
    """Not worth another try now: the login was refused, or the engine has already tried again."""


def split_name(name: str) -> tuple[str, str, str | None]:
    """An image's name as registry, path, and tag or digest."""
    repository, reference = parse_repository_tag(name)
    try:
        registry, path = auth.resolve_repository_name(parse_repository_tag(repository)[0])
    except DockerException as error:
        fix = "Write one like registry.example.com/team/ml:tag."
        raise BadInput(f"'{name}' is not an image's name", fix) from error
    return registry, path, reference


def credentials(name: str, *, from_env: bool) -> dict[str, str]:
    """The environment's login is only for the user's repository, never for a base's registry."""
    user, password = (os.environ.get(f"IMGBUILD_REGISTRY_{k}") for k in ("USERNAME", "PASSWORD"))
    if not (from_env and user and password):
        registry = split_name(name)[0]
        try:
            found = auth.load_config().resolve_authconfig(registry) or {}
        except (DockerException, StoreError, ValueError) as error:
            raise Unavailable(
                f"Docker's credentials for {registry} cannot be read: {error}",
                "Install that helper, or correct credsStore and credHelpers in Docker's config.",
            ) from error
        login = {key.lower(): value for key, value in found.items() if value}
        keep_secret(login.get("password"))
        return login
    keep_secret(password)
    return {"username": user, "password": password}


def pull(engine: Engine, name: str, *, from_env: bool = False) -> ImageInfo:
    repository, reference = parse_repository_tag(name)
    login = credentials(name, from_env=from_env)
    with engine.calling():
        try:
            events = engine.api.pull(
                parse_repository_tag(repository)[0],
                reference or "latest",
                stream=True,
                decode=True,
                auth_config=login,
                platform="linux/amd64",
            )
            with engine.streaming():
                problem = next(filter(None, map(stream_error, events)), None)
        except APIError as error:
            problem = str(error.explanation)
    if problem and "no space left" in problem:
        raise disk_full()
    if problem or not (image := engine.image(name)):
        fix = "Check the name, the network and your login, or use an image that the engine has."
        raise Unavailable(f"cannot pull {name}: {problem}", fix)
    return image


def push(engine: Engine, repository: str, tag: str, on_line: Callable[[str], object]) -> str:
    """Push one tag, and return the digest that the engine reports."""
    login, digest, retried = credentials(repository, from_env=True), None, False
    with engine.calling():
        events = engine.api.push(repository, tag, stream=True, decode=True, auth_config=login)
        with engine.streaming():
            event: dict[str, Any]
            for event in events:
                if problem := stream_error(event):
                    raise _push_error(repository, problem, retried)
                status = event.get("status", "")
                if status.startswith("Retrying in 1 s"):
                    retried = True
                    on_line("the registry failed; the engine is trying again")
                # The containerd image store and Podman give it only in this line.
                if match := re.search("digest: (sha256:[0-9a-f]{64})", status):
                    digest = match[1]
    if not digest:
        raise _push_error(repository, "the push ended without a digest", retried)
    return digest


def _push_error(repository: str, problem: str, retried: bool) -> Unavailable:
    message = f"cannot push to {repository}: {problem}"
    if _REFUSED.search(re.sub(r"\S*[/:]\S*", "", problem) + " " + problem.split(":")[0]):
        return Final(message, LOGIN_FIX)
    kind = Final if retried else Unavailable
    if re.search("no space left|HTTP status: 5|unknown error|filesystem", problem):
        return kind(message, "The registry could not store it: check its disk, then rerun.")
    return kind(message, "Check that the registry is up and trusted, then run again.")
