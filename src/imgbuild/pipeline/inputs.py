"""An image's inputs: its base, and a hash of all that decides what it is and whether it passes."""

import hashlib
import json
import threading
from dataclasses import dataclass

from imgbuild import __version__
from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, ImageInfo
from imgbuild.errors import BadInput
from imgbuild.model import Cell
from imgbuild.render.archive import step_keys
from imgbuild.render.context import Context


@dataclass(frozen=True)
class Inputs:
    base_name: str
    base: ImageInfo
    steps: list[str]
    hash: str


class Bases:
    """Each base is looked up once, so that every cell of a run builds on the same one."""

    def __init__(self, *, refresh: bool = False) -> None:
        self._refresh = refresh
        self._found: dict[str, ImageInfo] = {}
        self._lock = threading.Lock()

    def inputs(self, engine: Engine, cell: Cell, context: Context, override: str | None) -> Inputs:
        name = override or cell.base
        with self._lock:
            if name not in self._found:
                present = None if self._refresh else engine.image(name)
                self._found[name] = present or transfer.pull(engine, name)
        base = self._found[name]
        if base.architecture != "amd64":
            fix = f"Run `docker pull --platform linux/amd64 {name}`."
            raise BadInput(f"{name} is for {base.architecture}, and images are for x86-64", fix)
        # By content, not by ID: engines of different kinds give one image different IDs.
        steps = step_keys(context, json.dumps([base.layers, base.env]))
        gates = [cell.id, cell.archs, cell.driver, cell.allow_jit, cell.tests]
        digest = hashlib.sha256(json.dumps([__version__, steps[-1], gates]).encode())
        return Inputs(name, base, steps, digest.hexdigest()[:12])
