"""Finding the program's Python in an image, and asking it where it imports from."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from imgbuild import frameworks
from imgbuild.engine.client import EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.errors import CellFailed
from imgbuild.scan.environment import Environment, Observed
from imgbuild.scan.layers import Contents, merge_hashes
from imgbuild.scan.tree import Tree
from imgbuild.support.text import clean, numbers
from imgbuild.testing.command_line import (
    command_line,
    python_behind_entrypoint,
    python_named_by,
    python_on_path,
)
from imgbuild.testing.observer import observe_python

_OLDEST = (3, 6)  # that the launcher runs on
_ASK = """import json, os, site, sys
sites = getattr(site, "getsitepackages", list)() or [p for p in sys.path if p.endswith("-packages")]
print(json.dumps({
    "program": sys.executable,
    "version": "%d.%d" % sys.version_info[:2],
    "site": os.path.realpath(([p for p in sites if p in sys.path] + sites)[0]),
    "folders": [os.path.realpath(p) for p in sys.path],
}))"""
_IS_ASSEMBLED = """import os, sys, sysconfig
own, folders = sysconfig.get_path("purelib"), [os.path.abspath(each) for each in sys.path]
in_front = folders[1 : folders.index(own)] if own in folders else folders
sys.exit(not all(each.startswith("/opt/conda/lib/") for each in [own, *in_front]))"""


def find_program_python(
    containers: Containers, image: EngineImage, layers: Sequence[Contents]
) -> Observed | None:
    """Return the Python that the image's command names or starts, or None if it does neither."""
    words = command_line(image)
    with containers.created(image.id, ["/never-started"]) as container:
        head = partial(containers.read_head, container)
        named = python_named_by(image, head, words)
        fallback = python_behind_entrypoint(image, head)
    if named:
        return Observed(named, {})
    is_only_a_shell = not words[1:] and "".join(words).rpartition("/")[2] in (
        "",
        "bash",
        "sh",
        "node",
    )
    observed = None if is_only_a_shell else observe_python(containers, image, merge_hashes(layers))
    return observed or (Observed(fallback, {}) if fallback else None)


def find_program_environment(
    containers: Containers, image: EngineImage, tree: Tree, layers: Sequence[Contents]
) -> Environment | None:
    """Return the program's Python, or None if the image has none that the launcher runs on.

    If the command starts no Python and the first on PATH has no framework, then the one environment
    that has a framework is the program's.
    """
    if started := find_program_python(containers, image, layers):
        environment: Environment | None = describe_python(
            containers, image, started.python, started.variables
        )
    else:
        with containers.created(image.id, ["/never-started"]) as container:
            head = partial(containers.read_head, container)
            python = python_on_path(image, head)
            environment = describe_python(containers, image, python, {}) if python else None
            roots = {each.root for _, each in frameworks.find_installs(tree)}
            pythons = {f"{r.rpartition('/lib')[0]}/bin/python" for r in roots if "-packages" in r}
            others = (
                [] if environment and roots & set(environment.folders) else [*filter(head, pythons)]
            )
        environment = (
            describe_python(containers, image, others[0], {}) if len(others) == 1 else environment
        )
    return environment if environment and numbers(environment.version) >= _OLDEST else None


def is_assembled_python(
    containers: Containers, image: EngineImage, python: str, variables: Mapping[str, str]
) -> bool:
    """Say whether a Python is the locked one, with no other folder in front of its packages."""
    return containers.run(image.id, [python, "-c", _IS_ASSEMBLED], env=variables).status == 0


def describe_python(
    containers: Containers, image: EngineImage, python: str, variables: Mapping[str, str]
) -> Environment:
    """Ask a Python in the image for its version and its search path."""
    done = containers.run(image.id, [python, "-c", _ASK], env=variables)
    with suppress(IndexError, ValueError):
        answer = json.loads(done.out.splitlines()[-1])
        answer |= {"folders": tuple(answer["folders"]), "variables": tuple(variables.items())}
        return Environment(**answer)
    raise CellFailed(
        "start-failed",
        f"{python}, which the image's program runs on, does not start",
        "If its environment is copied from another stage, give the last stage the same Python.",
        (clean(done.err).strip()[-400:],),
    )
