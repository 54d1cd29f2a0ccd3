"""The entry point."""

import gc
import sys


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    try:
        from imgbuild.cli.main import main as run
    except KeyboardInterrupt:  # before the handler is in place
        sys.exit(130)
    run()


if __name__ == "__main__":
    main()
