"""The engine calls of scripts/with-engine, which cannot count on a docker command."""

import sys
import time

import docker
from docker.errors import DockerException


def attempt(action: str, *args: str) -> bool:
    try:
        client = docker.from_env(timeout=10 if action == "ping" else 300)
        if action == "has":
            client.images.get(args[0])
        elif action in ("pull", "try-pull"):
            client.images.pull(args[0])
        elif action == "unpack":
            client.containers.create(args[0], ["true"]).remove()
    except (DockerException, OSError) as error:
        if action in ("pull", "unpack"):  # to the others, "no" is an ordinary answer
            print(error, file=sys.stderr)
        return False
    return True


def wait() -> bool:
    for _ in range(120):
        if attempt("ping"):
            return True
        time.sleep(0.5)
    return False


if __name__ == "__main__":
    sys.exit(not (wait() if sys.argv[1] == "wait" else attempt(*sys.argv[1:])))
