"""Deadlines, in seconds. IMGBUILD_<NAME>_TIMEOUT replaces one."""

import os
import re
from typing import Literal

from imgbuild.errors import BadInput

_DEFAULTS = {"CONNECT": 10, "SILENCE": 15 * 60, "BUILD": 60 * 60, "TEST": 10 * 60}


def timeout(name: Literal["CONNECT", "SILENCE", "BUILD", "TEST"]) -> int:
    variable = f"IMGBUILD_{name}_TIMEOUT"
    value = os.environ.get(variable) or str(_DEFAULTS[name])
    if not re.fullmatch("[1-9][0-9]{0,5}", value):
        raise BadInput(f"{variable}={value} is not a deadline", "Give a whole number of seconds.")
    return int(value)
