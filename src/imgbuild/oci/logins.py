"""Which credentials a registry gets. Those in the environment go to one host only."""

import os

from docker import auth
from docker.credentials import StoreError
from docker.errors import DockerException
from docker.utils import parse_repository_tag

from imgbuild.errors import BadInput, Unavailable
from imgbuild.spec import working
from imgbuild.support.text import keep_secret

_FIX = "Run `docker login`, or set IMGBUILD_REGISTRY_USERNAME and IMGBUILD_REGISTRY_PASSWORD."


def split_name(name: str) -> tuple[str, str, str | None]:
    """Split an image's name into registry, path, and tag or digest."""
    repository, reference = parse_repository_tag(name)
    try:
        registry, path = auth.resolve_repository_name(parse_repository_tag(repository)[0])
    except DockerException as error:
        fix = "Write one like registry.example.com/team/ml:tag."
        raise BadInput(f"'{name}' is not an image's name", fix) from error
    return registry, path, reference


def _from_environment() -> dict[str, str]:
    user, password = (os.environ.get(f"IMGBUILD_REGISTRY_{k}") for k in ("USERNAME", "PASSWORD"))
    keep_secret(password)
    return {"username": user, "password": password} if user and password else {}


def _bound_host() -> str | None:
    if stated := os.environ.get("IMGBUILD_REGISTRY", "").strip():
        return str(auth.resolve_index_name(stated)).lower()
    repository = working.find_repository()
    return split_name(repository)[0].lower() if "/" in repository else None


def find_credentials(host: str) -> dict[str, str]:
    """Return a registry's `username` and `password`, or its `identitytoken`, or nothing."""
    if _from_environment() and host.lower() == _bound_host():
        return _from_environment()
    try:
        found = auth.load_config().resolve_authconfig(host) or {}
    except (DockerException, StoreError, ValueError) as error:
        raise Unavailable(
            f"Docker's credentials for {host} cannot be read: {error}",
            "Install that helper, or correct credsStore and credHelpers in Docker's config.",
        ) from error
    login = {key.lower(): value for key, value in found.items() if value}
    keep_secret(login.get("password"))
    keep_secret(login.get("identitytoken"))
    return login


def advise_on_credentials(host: str) -> str:
    """Return the advice to give when this registry refuses the credentials."""
    if not _from_environment() or host.lower() == _bound_host():
        return _FIX
    return (
        "The credentials in the environment were not sent, since they are for "
        f"{_bound_host() or 'no host yet'}. If they are for this registry, set "
        f"IMGBUILD_REGISTRY={host}."
    )
