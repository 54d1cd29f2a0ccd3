"""Running the classic builder, and reading what it streams."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from docker.auth import AuthConfig
from docker.errors import APIError, StreamParseError

from imgbuild.engine.client import Engine, disk_full, stream_error
from imgbuild.errors import Halt, ImgbuildError
from imgbuild.support.limits import deadline, timeout
from imgbuild.support.text import clean


class BuildError(ImgbuildError):
    def __init__(self, message: str, tail: list[str]) -> None:
        super().__init__(message)
        self.tail = tail  # the last lines of the step that failed


def build(
    engine: Engine,
    context: IO[bytes],
    *,
    on_line: Callable[[str], object],
    arguments: Mapping[str, str] | None = None,
    network: str | None = None,
    use_cache: bool = True,
) -> str:
    """Build without tagging, and return the image's ID."""
    # Otherwise docker-py runs every credential helper, and a broken one fails a local build.
    # The base is already present, so no login is needed.
    engine.api._auth_configs = AuthConfig({"auths": {"imgbuild.invalid": {}}})
    with engine.calling():
        try:
            events = engine.api.build(
                fileobj=context,
                custom_context=True,
                buildargs=dict(arguments or {}),
                network_mode=network,
                nocache=not use_cache,
                rm=True,
                forcerm=True,
                decode=True,
                timeout=timeout("SILENCE"),
            )
            with engine.streaming() as reply, deadline("BUILD", reply.raw.shutdown) as expired:
                try:
                    image = _follow(events, on_line)
                finally:
                    if expired.is_set():
                        fix = "If it is only slow, raise IMGBUILD_BUILD_TIMEOUT."
                        raise Halt(f"the build took longer than {timeout('BUILD')} s", fix)
        except APIError as error:
            if error.status_code == 400:
                raise BuildError(clean(str(error.explanation)), []) from error
            raise
        except StreamParseError as error:
            raise engine.gone() from error
    if not image:
        raise engine.gone()
    return image


def _follow(events: Iterator[dict[str, Any]], on_line: Callable[[str], object]) -> str | None:
    image, partial = None, ""
    tail: deque[str] = deque(maxlen=200)
    for event in events:
        error = stream_error(event)
        *lines, partial = re.split("[\r\n]", partial + event.get("stream", "") + "\n" * bool(error))
        for line in filter(str.strip, map(clean, lines)):
            if line.startswith("Step "):
                tail.clear()
                image = None  # an earlier stage's ID is not the result
            tail.append(line)
            on_line(line)
        if error:
            on_line(error)
            if any("no space left" in line.lower() for line in (error, *tail)):
                raise disk_full()
            raise BuildError(error, list(tail))
        if isinstance(event.get("aux"), dict):
            image = event["aux"].get("ID", image)
    return image
