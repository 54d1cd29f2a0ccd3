"""Stopping the work on cells."""

import subprocess
import sys

# A process of its own, because cancelling is for good.
SIGNALLED_WORKER = """
import signal, threading, time
from imgbuild import model
from imgbuild.workflow import schedule
from imgbuild.support import cancel

def work(cell):
    time.sleep(0.5)  # until the main thread waits
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    print(cancel.requested.wait(20))
    return model.CellResult(id="a", framework="", version="", status="passed")

signal.signal(signal.SIGINT, signal.default_int_handler)
print(schedule.for_each([type("Cell", (), {"key": "a"})], work).error.status)
"""


def test_a_signal_that_the_system_gives_to_a_worker_stops_the_run():
    command = [sys.executable, "-c", SIGNALLED_WORKER]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["True", "130"]
