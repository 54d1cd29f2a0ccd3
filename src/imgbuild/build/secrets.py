"""The values of a row's `secrets`."""

import os

from imgbuild.errors import BadInput
from imgbuild.model import Cell
from imgbuild.support.text import keep_secret


def secrets_of(cell: Cell) -> dict[str, str]:
    """Read the host's variables that the user's own steps may see. Each must be set."""
    names = cell.config.secrets if cell.config.run or cell.config.dockerfile else ()
    for name in names:
        if not os.environ.get(name):
            fix = "Export it, or take it out of `secrets`."
            raise BadInput(f"{cell.id} needs the secret {name}, which is not set", fix)
        keep_secret(os.environ[name])
    return {name: os.environ[name] for name in names}
