"""Which Python versions a wheel installs on, and which one to choose."""

import re
from collections.abc import Sequence
from functools import cache

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from imgbuild.model import Platform
from imgbuild.reference import facts
from imgbuild.support.text import numbers

OLDEST_PYTHON = (3, 6)  # the oldest that the launcher runs on
PREFERRED_PYTHON = "3.11"
_ALL_PYTHONS = [f"3.{minor}" for minor in range(OLDEST_PYTHON[1], 16)]


def list_wheel_pythons(filename: str, platform: Platform) -> list[str]:
    """Return the Python versions that a wheel installs on in an image."""
    try:
        tags = parse_wheel_filename(filename)[3]
    except InvalidWheelFilename:
        return []
    found, fits = set(), re.compile(rf"any|(many)?linux\w*_{platform.machine}").fullmatch
    for tag in tags:
        if fits(tag.platform) and not tag.abi.endswith("t"):
            python = f"3.{tag.interpreter[3:]}"
            if tag.interpreter == "py3":
                found |= set(_ALL_PYTHONS)
            elif tag.interpreter.startswith("py3") or tag.abi == "abi3":
                found |= {p for p in _ALL_PYTHONS if numbers(p) >= numbers(python)}
            elif tag.interpreter.startswith("cp3") and numbers(python) >= OLDEST_PYTHON:
                found.add(python)
    return sorted(found, key=numbers)


def find_manylinux(base: str) -> int:
    """Return the newest manylinux_2_N to take wheels for.

    A base must have 28, and uv knows up to 40.
    """
    return min(numbers(facts.glibc_of(base) or "2.28")[1], 40)


@cache
def rank_wheel_tags(python: str, platform: Platform, manylinux: int) -> dict[Tag, int]:
    """Return the tags that an image installs, the preferred first."""
    version, cpu = numbers(python)[:2], platform.machine
    platforms = [f"manylinux_2_{minor}_{cpu}" for minor in range(manylinux, 4, -1)]
    platforms += [
        f"{name}_{cpu}" for name in ("manylinux2014", "manylinux2010", "manylinux1", "linux")
    ]
    name = "cp{}{}".format(*version)
    abis = [f"{name}m" if version < (3, 8) else name]
    every = [*cpython_tags(version, abis, platforms), *compatible_tags(version, name, platforms)]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(every))}


def closest_first(pythons: Sequence[str], to: str = PREFERRED_PYTHON) -> list[str]:
    return sorted(pythons, key=lambda python: abs(numbers(python)[1] - numbers(to)[1]))
