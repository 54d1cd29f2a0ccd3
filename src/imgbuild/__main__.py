"""The entry point."""

import ctypes
import gc
import sys

_M_ARENA_MAX = -8


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    sys.setswitchinterval(0.0005)  # a thread that inflates waits this long after each chunk
    # glibc gives each thread a heap of its own, and each would keep the most that it ever held.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 2)
    try:
        from imgbuild.cli.main import main as run
    except KeyboardInterrupt:  # before the handler is in place
        sys.exit(130)
    run()


if __name__ == "__main__":
    main()
