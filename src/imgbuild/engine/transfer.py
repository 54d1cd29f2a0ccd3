"""Images into the engine and out of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from docker.errors import APIError
from docker.utils import parse_repository_tag

from imgbuild.engine.client import Engine, EngineImage, disk_full, stream_error
from imgbuild.errors import Unavailable
from imgbuild.model import Platform
from imgbuild.oci import logins


def pull(engine: Engine, name: str, platform: Platform) -> EngineImage:
    repository, reference = parse_repository_tag(name)
    host = logins.split_name(name)[0]
    login = logins.login_for(host)
    with engine.calling():
        try:
            events = engine.api.pull(
                parse_repository_tag(repository)[0],
                reference or "latest",
                stream=True,
                decode=True,
                auth_config=login,
                platform=platform,
            )
            with engine.streaming():
                problem = next(filter(None, map(stream_error, events)), None)
        except APIError as error:
            problem = str(error.explanation)
    if problem and "no space left" in problem:
        raise disk_full()
    if problem or not (image := engine.image(name, platform)):
        fix = "Check the name and the network, or use an image that the engine has."
        refused = any(word in str(problem).lower() for word in ("auth", "denied"))
        raise Unavailable(
            f"cannot pull {name}: {problem}", logins.fix_for(host) if refused else fix
        )
    return image


@contextmanager
def saved(engine: Engine, image: str) -> Iterator[IO[bytes]]:
    """The stream that `docker save` writes."""
    with engine.calling():
        engine.api.get_image(image)
        with engine.streaming() as reply:
            yield cast(IO[bytes], reply.raw)
