"""The layers that a project's own Dockerfile added: its secrets, and what it did to the stack."""

import hashlib
import io
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.export import export
from imgbuild.errors import CellFailed
from imgbuild.model import Cell, Finding
from imgbuild.oci.digest import Hashed
from imgbuild.render import leaks
from imgbuild.render.layout import PREFIX
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.render.vendor.steps.leaks import Scanner
from imgbuild.scan.readers import unpacked
from imgbuild.scan.tree import Tree
from imgbuild.support import secrets
from imgbuild.verdict.entries import entries
from imgbuild.verdict.installed.assess import Audit
from imgbuild.verdict.needs import extends

_OF_THE_STACK = ("cudnn-mismatch", "cuda-library-mismatch", "cpu-only-build", "ptxas-missing")
_WAS_THERE = "imgbuild's image had it right: take out the step that removes or replaces it."


def check_secrets(
    engine: Engine,
    cell: Cell,
    own: OwnDockerfile,
    image: EngineImage,
    added: Sequence[str],
    held: Sequence[str],
) -> None:
    """Refuse a known secret, or a file of the context that looks like one, in any added layer.

    Every layer counts, since one keeps what a later one deletes. `held` has the digests of the
    other layers' blobs, which the engine need not give.
    """
    scanner = Scanner(secrets.known())
    suspects = [own.files[name] for name in leaks.untracked_secrets(cell.config.copy, own.files)]
    if not (scanner.names or suspects):
        return
    found: list[tuple[str, str]] = []
    sizes, shipped = {each.size for each in suspects}, set[str]()

    def take(blob: io.BufferedReader) -> str:
        stream = Hashed(unpacked(blob))
        with tarfile.open(fileobj=stream, mode="r|") as layer:  # type: ignore[call-overload]
            for member in layer:
                content = layer.extractfile(member) if member.isreg() else None
                if content and member.size in sizes:
                    content = io.BytesIO(content.read())
                    shipped.add(hashlib.sha256(content.getvalue()).hexdigest())
                name = scanner.in_bytes(ascii((member.name, member.linkname)).encode())
                if name := name or (
                    scanner.in_stream(content) if content and scanner.names else None
                ):
                    found.append((name, f"/{ascii(member.name)[1:-1]}"))
        return stream.digest()

    config = export(engine, image, added, take, held)
    if name := scanner.in_bytes(config):
        found.append((name, "the image's settings or history"))
    if paths := [each.path for each in suspects if each.digest in shipped]:
        raise leaks.would_ship(cell, paths)
    if found:
        fix = "Read it with `RUN --mount=type=secret`, and leave no copy when that step ends."
        raise CellFailed("secret-copied", "the Dockerfile left {} in {}".format(*found[0]), fix)


def gpu_packages(tree: Tree, paths: set[str]) -> frozenset[str]:
    """The packages with GPU code among these files. One that is compiled in place has no name."""
    return frozenset(
        entry.name
        for entry in entries(tree)
        for lib in entry.libraries
        if lib.main and lib.path in paths
        if entry.source == "pypi" or lib.kind == "module" or extends([lib])
    )


def findings(audit: Audit, framework: str, found: Sequence[Finding]) -> Iterator[Finding]:
    """The audit's, with the fix for a stack that was whole before the Dockerfile."""
    for each in found:
        is_stacks = each.package and framework in each.package and each.cause in _OF_THE_STACK
        yield replace(each, fix=_WAS_THERE) if is_stacks and each.severity == "error" else each
    path = audit.tree.env.get("PATH", "").split(":")
    first = path[: path.index(f"{PREFIX}/bin")] if f"{PREFIX}/bin" in path else path
    for stack in (stack for stack in audit.stacks if stack.framework.name == framework):
        home = stack.install.root.partition("/lib/python")[0]
        if home != PREFIX and f"{home}/bin" in first:
            message = f"{stack.subject} in {home} takes the place of the locked {framework}"
            fix = "Take that environment out: the image's own Python has the locked packages."
            yield Finding("python-dependency", "error", message, fix, package=framework)
