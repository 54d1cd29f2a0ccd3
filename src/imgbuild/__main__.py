"""The entry point."""

import sys


def main() -> None:
    try:
        from imgbuild.cli.main import main as run
    except KeyboardInterrupt:  # before the handler is in place
        sys.exit(130)
    run()


if __name__ == "__main__":
    main()
