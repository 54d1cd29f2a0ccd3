"""What surrounds the cells of a run that uses the engine."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from imgbuild.builders import cache
from imgbuild.engine import containers
from imgbuild.errors import ImgbuildError
from imgbuild.pipeline.results import now
from imgbuild.pipeline.schedule import Outcome
from imgbuild.pipeline.workspace import Workspace


@contextmanager
def tidy(workspace: Workspace) -> Iterator[None]:
    """Remove what a killed run left in this folder, and at the end whatever this run leaves."""

    def sweep(label: str, value: str) -> None:
        def attempt() -> None:
            with suppress(ImgbuildError):  # cells report a missing engine, after their check
                containers.sweep(label, value)
                cache.sweep(workspace.key)

        thread = threading.Thread(target=attempt, daemon=True)  # the engine may be frozen
        thread.start()
        thread.join(2)

    sweep(containers.FOLDER_LABEL, workspace.key)
    try:
        yield
    finally:
        sweep(containers.RUN_LABEL, containers.RUN_ID)


def recorded(workspace: Workspace, outcome: Outcome) -> Outcome:
    """Save the cells that did not pass, for reports. Those that did were saved with their tag."""
    for result in outcome.results:
        if result.status != "passed":
            with suppress(OSError):  # a full disk is already the run's error
                workspace.save(replace(result, finished=now()))
    return outcome
