"""The classic builder's endpoint in the engine's API."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

from docker.auth import AuthConfig
from docker.errors import APIError, StreamParseError

from imgbuild.engine.client import Engine
from imgbuild.engine.watchdog import stop_if_engine_stalls
from imgbuild.model import Platform
from imgbuild.support.limits import deadline, timeout
from imgbuild.support.text import clean


class BuildRefused(Exception):
    """The engine would not start the build."""


@contextmanager
def start_build(
    engine: Engine,
    context: IO[bytes],
    too_long: Callable[[], Exception],
    platform: Platform,
    date: int,
    *,
    arguments: Mapping[str, str] | None = None,
    network: str | None = None,
    use_cache: bool = True,
    file: str | None = None,
    target: str | None = None,
    cache_from: Sequence[str] = (),
) -> Iterator[Iterator[dict[str, Any]]]:
    """Start a build that tags nothing, and give its stream of events."""
    # Otherwise docker-py runs every credential helper, and a broken one fails a local build.
    # The base is already present, so no credentials are needed.
    engine.api._auth_configs = AuthConfig({"auths": {"imgbuild.invalid": {}}})
    # Podman dates /run in every layer with the time of the build, unless it is given one.
    engine.api.params = {"timestamp": date, "layers": 1} if engine.is_podman else {}
    with engine.translating_errors():
        try:
            events = engine.api.build(
                fileobj=context,
                custom_context=True,
                dockerfile=file,
                target=target,
                cache_from=list(cache_from) or None,
                buildargs=dict(arguments or {}),
                platform=None if platform == engine.platform else platform,
                network_mode=network,
                nocache=not use_cache,
                rm=True,
                forcerm=True,
                decode=True,
                timeout=timeout("SILENCE"),
            )
            engine.api.params = {}
            with (
                engine.streaming() as reply,
                deadline("BUILD", reply.raw.shutdown) as expired,
                stop_if_engine_stalls(engine, reply.raw.shutdown) as silent,
            ):
                engine.api._disable_socket_timeout(engine.api._get_raw_response_socket(reply))
                try:
                    yield events
                finally:
                    if expired.is_set():
                        raise too_long()
                    if silent.is_set():
                        raise engine.stalled_error()
        except APIError as error:
            if error.status_code == 400:
                raise BuildRefused(clean(str(error.explanation))) from error
            raise
        except StreamParseError as error:
            raise engine.stopped_error() from error
