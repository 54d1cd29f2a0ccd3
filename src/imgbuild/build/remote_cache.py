"""A build cache that outlives the runner: a row's `cache_from` and `cache_to`.

A cache never fails a build. It is written by a second run of the builder, after the image has been
scanned for secrets and audited.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from imgbuild.build.backend import Request
from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.errors import Halt, ImgbuildError, Interrupted
from imgbuild.model import Cell
from imgbuild.oci import logins
from imgbuild.oci.image import Image
from imgbuild.oci.push import push
from imgbuild.oci.registry import Registry

Run = Callable[[Request], AbstractContextManager[EngineImage]]
ONLY_LAST_STAGE = (
    "this engine's builder cannot export a build cache, so `cache_to` gets the built image, which "
    "covers the last stage only. Docker's containerd image store can export every stage"
)


def spell_out(cell: Cell, caches: Iterable[str]) -> tuple[str, ...]:
    """Return a row's caches as buildx takes them. In a bare repository, each cell has a tag."""

    def spell(text: str) -> str:
        if "=" in text:
            return text
        tag = "" if logins.split_name(text)[2] else f":cache-{cell.key}"
        return f"type=registry,ref={text}{tag},mode=max"

    return tuple(spell(cell.fill(each)) for each in caches)


def _list_images(caches: Iterable[str]) -> list[str]:
    """Return the names of those caches that are in a registry."""
    matches = (re.search("(?:^|,)ref=([^,]+)", each) for each in caches if "type=registry" in each)
    return [match[1] for match in matches if match]


def list_credentials(caches: Sequence[str]) -> dict[str, str]:
    """Return the variable that gives buildx the credentials that imgbuild has for these caches."""
    auths = {}
    for host in {logins.split_name(name)[0] for name in _list_images(caches)}:
        login = {key.lower(): value for key, value in logins.find_credentials(host).items()}
        if login.get("password"):
            pair = f"{login['username']}:{login['password']}".encode()
            address = "https://index.docker.io/v1/" if host == "docker.io" else host
            auths[address] = {"auth": base64.b64encode(pair).decode()}
    return {"DOCKER_AUTH_CONFIG": json.dumps({"auths": auths})} if auths else {}


def pull_cache_images(engine: Engine, request: Request) -> list[str]:
    """Pull the caches for the classic builder, which reads only images that the engine has."""
    pulled = []
    for name in () if engine.is_podman else _list_images(request.cache_from):
        with suppress(ImgbuildError):
            transfer.pull(engine, name, request.platform)
            pulled.append(name)
    return pulled


def can_export(engine: Engine, builder: str) -> bool:
    return builder == "buildkit" and engine.has_containerd


def add_inline_cache(request: Request, cell: Cell, engine: Engine, builder: str) -> Request:
    """Have BuildKit describe its cache in the image, where that is all that it can export."""
    is_inline = cell.config.cache_to and builder == "buildkit" and not engine.has_containerd
    return replace(request, cache_to=("type=inline",)) if is_inline else request


def write_caches(
    cell: Cell,
    request: Request,
    run: Run | None,
    image: Image,
) -> str | None:
    """Write a cell's caches with `run`, or with None push the image. Return what went wrong."""
    caches = spell_out(cell, cell.config.cache_to)
    try:
        if run:
            with run(replace(request, cache_to=caches, use_cache=True)):
                return None
        for name in _list_images(caches):
            registry = Registry(name)
            registry.put(logins.split_name(name)[2] or "latest", push(registry, image, len))
    except (Halt, Interrupted):
        raise
    except ImgbuildError as error:
        return error.message
    return None
