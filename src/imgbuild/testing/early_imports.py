"""Importing the named packages before anything is compiled, to find a missing library early."""

import json
import re
from contextlib import suppress

from imgbuild.audit import locked_packages
from imgbuild.diagnose.logs import explain_text
from imgbuild.engine.containers import Containers
from imgbuild.lock.lockfile import Lock
from imgbuild.model import Cell, Finding
from imgbuild.testing import import_test


def list_packages_to_try(cell: Cell, lock: Lock) -> list[str]:
    """Return the packages to try: none if the user's own steps or files may bring a library."""
    to_system = any(
        re.match("/(usr|lib|etc|opt)|/$", each.destination) for each in cell.config.copy
    )
    if cell.requirements.has_run_lines or to_system or "LD_LIBRARY_PATH" in dict(cell.config.env):
        return []
    wheels = {pin.name for pin in lock.pypi if pin.layer == "packages"}
    return [name for name in locked_packages.list_named(cell.requirements, lock) if name in wheels]


def find_missing_libraries(
    containers: Containers, cell: Cell, image: str, names: list[str]
) -> list[Finding]:
    """Return the findings on imports that lack a system library.

    A later step may correct any other fault.
    """
    env = dict(cell.config.env) | {"IMGBUILD_NAMED": " ".join(names)}
    done = containers.run(image, ["/opt/conda/bin/python", "-m", "imgbuild_guest.imports"], env=env)
    findings = list[Finding]()
    with suppress(IndexError, ValueError):
        report = json.loads(done.out.splitlines()[-1])
        for finding in filter(None, dict(import_test.read_results(cell, report)).values()):
            causes = explain_text("\n".join(finding.evidence))
            if lacking := [each for each in causes if each.cause == "system-library-missing"]:
                findings += (finding, *lacking)
    return findings
