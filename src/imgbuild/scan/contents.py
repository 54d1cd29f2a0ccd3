"""Every package that a tree holds, by its package manager's own records."""

import re
from collections.abc import Iterator, Sequence
from email.parser import HeaderParser

from imgbuild.model import Component
from imgbuild.scan.metadata import distributions
from imgbuild.scan.tree import Tree


def system(tree: Tree) -> str:
    texts = (text for _, text in tree.texts("^/(etc|usr/lib)/os-release$"))
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', "\n".join(texts), re.M))
    return f"{release.get('ID', 'linux')}-{release.get('VERSION_ID', '')}".rstrip("-")


def components(tree: Tree, rpms: Sequence[str] = ()) -> Iterator[Component]:
    """Yield each package. `rpms` has the name, version, CPU and source of each RPM."""
    ours = system(tree)
    for name, version, arch, file in map(str.split, rpms):
        source = re.sub(r"-([^-]+-[^-]+)\.src\.rpm$", r"@\1", file) if "." in file else None
        yield Component(
            kind="rpm", name=name, version=version, system=ours, arch=arch, source=source
        )
    for _, text in tree.texts("^/var/lib/dpkg/status$"):
        for entry in map(HeaderParser().parsestr, text.split("\n\n")):
            if entry.get("Status", "").endswith(" installed"):
                name, version, arch = entry["Package"], entry["Version"], entry["Architecture"]
                source_name, _, source_version = entry.get("Source", name).partition(" (")
                source = f"{source_name}@{source_version.rstrip(')') or version}"
                yield Component(
                    kind="deb", name=name, version=version, system=ours, arch=arch, source=source
                )
    for path, _ in tree.texts(r"/conda-meta/[^/]+-[^/]+-[^/]+\.json$"):
        name, version, _ = path.rpartition("/")[2].rsplit("-", 2)
        yield Component(kind="conda", name=name, version=version)
    for each in distributions(tree):
        yield Component(kind="pypi", name=each.name, version=each.version)
