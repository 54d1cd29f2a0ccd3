"""A multiprocessing.Pool replaces a worker that exits, so a refusal must end the pool's owner."""

import os
import signal
import sys
import time
from contextlib import suppress

_REFUSED = signal.SIGRTMAX - 3  # ends a process that has no handler for it, too


def listen() -> None:
    with suppress(ValueError):  # off the main thread
        signal.signal(_REFUSED, lambda *_: sys.exit(1))


def stop_owner() -> None:
    """Stop the program that owns this pool worker. Outside a worker, do nothing."""
    module = sys.modules.get("multiprocessing.process")
    process = module.current_process() if module else None
    if process and "PoolWorker" in process.name:
        os.kill(getattr(process, "_parent_pid", None) or os.getppid(), _REFUSED)
        time.sleep(2)  # the owner ends its workers; exiting first would only start another
