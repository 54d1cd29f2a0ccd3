"""Tests share one engine, where a prune can cost any build its cache. So a prune runs alone."""

import os
import shutil
from fcntl import LOCK_EX, LOCK_SH, LOCK_UN, flock

from support.cli import ROOT, imgbuild

# Two paths that every process knows. Whoever waits holds the queue, and so is not overtaken.
QUEUE, ENGINE = (os.open(ROOT / path, os.O_RDONLY) for path in ("tests", "tests/engine"))


def leave():
    flock(ENGINE, LOCK_UN)


def enter(kind=LOCK_SH):
    leave()
    flock(QUEUE, LOCK_EX)
    flock(ENGINE, kind)
    flock(QUEUE, LOCK_UN)


def prune(project):
    """Waits for the other processes' current tests, and gives what was removed."""
    enter(LOCK_EX)
    try:
        return imgbuild("prune", "--json", cwd=project.folder).json["images"]
    finally:
        enter()


def make_room(client, needed=45 * 10**9):
    """Empties BuildKit's cache when the disk is short. A developer's own engine is left alone."""
    home = os.environ.get("IMGBUILD_ENGINE_DIR", "/var/lib/imgbuild-engine")
    if home in os.environ.get("DOCKER_HOST", "") and shutil.disk_usage(home).free < needed:
        enter(LOCK_EX)
        try:
            client.api.prune_builds()
        finally:
            enter()
