"""Lets the kit import imgbuild's verdict rule on a Python that has none of its dependencies."""

import importlib
import sys
import types
from pathlib import Path

import imgbuild


def import_plain_types_only():
    """Give `imgbuild.model` only its modules that need nothing but the standard library."""
    model = sys.modules["imgbuild.model"] = types.ModuleType("imgbuild.model")
    model.__path__ = [str(Path(imgbuild.__file__).with_name("model"))]
    for name in ("platform", "measured"):
        public = vars(importlib.import_module(f"imgbuild.model.{name}")).items()
        vars(model).update(item for item in public if not item[0].startswith("_"))
