"""Every package that a tree holds, by its package manager's own records."""

import re
from collections.abc import Iterator
from email.parser import HeaderParser

from imgbuild.inspect.metadata import distributions
from imgbuild.inspect.tree import Tree
from imgbuild.model import Component


def system(tree: Tree) -> str:
    release = dict(
        pair
        for _, text in tree.texts("^/(etc|usr/lib)/os-release$")
        for pair in re.findall(r'^(\w+)="?([^"\n]*)', text, re.M)
    )
    return f"{release.get('ID', 'linux')}-{release.get('VERSION_ID', '')}".rstrip("-")


def components(tree: Tree) -> Iterator[Component]:
    ours = system(tree)
    for _, text in tree.texts("^/var/lib/dpkg/status$"):
        for entry in map(HeaderParser().parsestr, text.split("\n\n")):
            if entry.get("Status", "").endswith(" installed"):
                name, version = entry["Package"], entry["Version"]
                yield Component(kind="deb", name=name, version=version, system=ours)
    for path, _ in tree.texts(r"/conda-meta/[^/]+-[^/]+-[^/]+\.json$"):
        name, version, _ = path.rpartition("/")[2].rsplit("-", 2)
        yield Component(kind="conda", name=name, version=version)
    for each in distributions(tree):
        yield Component(kind="pypi", name=each.name, version=each.version)
