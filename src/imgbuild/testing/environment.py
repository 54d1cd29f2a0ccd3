"""Asking the program's Python, in an image that imgbuild did not lay out, where it imports from."""

import json
from contextlib import suppress
from functools import partial

from imgbuild import frameworks
from imgbuild.engine.client import EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.errors import CellFailed
from imgbuild.scan.environment import Environment
from imgbuild.scan.tree import Tree
from imgbuild.support.text import clean, numbers
from imgbuild.testing.program import named_python, programs_python

_OLDEST = (3, 6)  # that the launcher runs on
_ASK = """import json, os, site, sys
sites = getattr(site, "getsitepackages", list)() or [p for p in sys.path if p.endswith("-packages")]
print(json.dumps({
    "program": sys.executable,
    "version": "%d.%d" % sys.version_info[:2],
    "site": os.path.realpath(([p for p in sites if p in sys.path] + sites)[0]),
    "folders": [os.path.realpath(p) for p in sys.path],
}))"""


def environment_of(containers: Containers, image: EngineImage, tree: Tree) -> Environment | None:
    """Return the program's Python, or None if the image has none that the launcher runs on.

    A script or a tool such as `uv run` chooses an environment as it starts. So if the command
    names no Python and the first on PATH has no framework, the one that has is the program's.
    """
    with containers.created(image.id, ["/never-started"]) as container:
        head = partial(containers.head, container)
        python, is_named = programs_python(image, head), bool(named_python(image, head))
        found = _ask(containers, image, python) if python else None
        roots = {each.root for _, each in frameworks.find_installs(tree)}
        pythons = {
            f"{root.rpartition('/lib')[0]}/bin/python" for root in roots if "-packages" in root
        }
        others = (
            [] if is_named or (found and roots & set(found.folders)) else [*filter(head, pythons)]
        )
        found = _ask(containers, image, others[0]) if len(others) == 1 else found
    return found if found and numbers(found.version) >= _OLDEST else None


def _ask(containers: Containers, image: EngineImage, python: str) -> Environment:
    done = containers.run(image.id, [python, "-c", _ASK])
    with suppress(IndexError, ValueError):
        said = json.loads(done.out.splitlines()[-1])
        return Environment(**said | {"folders": tuple(said["folders"])})
    raise CellFailed(
        "start-failed",
        f"{python}, which the image's program runs on, does not start",
        "If its environment is copied from another stage, give the last stage the same Python.",
        (clean(done.err).strip()[-400:],),
    )
