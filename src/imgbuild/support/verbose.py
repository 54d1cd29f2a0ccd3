"""The output of the programs that imgbuild runs, which `--verbose` shows."""

import logging

from imgbuild.support.text import clean

LOGGER = logging.getLogger("imgbuild.verbose")


def is_on() -> bool:
    return bool(LOGGER.handlers)


def relay(source: str, text: str) -> None:
    for line in clean(text).splitlines() if is_on() else ():
        LOGGER.info("[%s] %s", source, line)
