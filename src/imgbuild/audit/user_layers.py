"""The layers that the user's own steps have added: their GPU packages, and what they did to the
framework.
"""

import hashlib
import io
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

from imgbuild import frameworks
from imgbuild.audit import locked_packages
from imgbuild.errors import CellFailed
from imgbuild.layers.stored import Blobs
from imgbuild.model import Cell, Finding
from imgbuild.oci.image import Image
from imgbuild.oci.layer import Layer, reading
from imgbuild.render import leaks
from imgbuild.render.layout import PREFIX
from imgbuild.render.own_dockerfile import OwnDockerfile
from imgbuild.render.vendor.steps.leaks import Scanner
from imgbuild.scan.metadata import distributions
from imgbuild.scan.tree import Tree, absolute
from imgbuild.support import secrets
from imgbuild.verdict.entries import list_packages
from imgbuild.verdict.installed.assess import Audit
from imgbuild.verdict.needs import find_extended_framework

_FRAMEWORK_CAUSES = ("cudnn-mismatch", "cuda-library-mismatch", "cpu-only-build", "ptxas-missing")
_UNDO_THE_STEP = "imgbuild's image had it right: take out the step that removes or replaces it."


def refuse_secrets(
    cell: Cell, own: OwnDockerfile | None, image: Image, count: int, blobs: Blobs
) -> None:
    """Scan an image's last layers, which the user's steps added. If that fails, none is kept."""
    added = image.layers[len(image.layers) - count :]
    try:
        _check_git_settings(added, blobs)
        if own or cell.config.image:  # a `run` line is scanned as it ends
            _check_secrets(cell, own, image, added)
    except BaseException:
        for layer in added:
            blobs.forget(layer)
        raise


def _check_git_settings(added: Sequence[Layer], blobs: Blobs) -> None:
    """Refuse credentials in the settings of any clone, whether it was copied or made by a step."""
    contents = blobs.records.contents_of(layer.diff_id for layer in added)
    with_clones = [
        layer
        for layer, listed in zip(added, contents, strict=True)
        if any(map(leaks.GIT_SETTINGS.search, listed.sizes))
    ]
    for member, content in _members(with_clones):
        path = absolute(member.name)
        if content and leaks.GIT_SETTINGS.search(path) and leaks.has_credentials(content.read()):
            raise CellFailed(
                "secret-copied",
                "the image would hold git credentials, which whoever pulls it could read",
                "Add `**/.git` to .dockerignore. If a step makes that clone, remove its .git in "
                "the same step. In CI, check out with `persist-credentials: false`.",
                (ascii(path)[1:-1],),
            )


def _check_secrets(
    cell: Cell, own: OwnDockerfile | None, image: Image, added: Sequence[Layer]
) -> None:
    """Refuse a known secret, or a file of the context that looks like one, in any added layer.

    Every layer counts, since one keeps what a later one deletes.
    """
    scanner = Scanner(secrets.known())
    files = own.files if own else {}
    suspects = [files[name] for name in leaks.find_untracked_secrets(cell.config.copy, files)]
    found = [(scanner.in_bytes(image.config), "the image's settings or history")]
    sizes, shipped = {each.size for each in suspects}, set[str]()
    for member, content in _members(added if scanner.names or suspects else ()):
        if content and member.size in sizes:
            content = io.BytesIO(content.read())
            shipped.add(hashlib.sha256(content.getvalue()).hexdigest())
        name = scanner.in_bytes(ascii((member.name, member.linkname)).encode())
        if name := name or (scanner.in_stream(content) if content and scanner.names else None):
            found.append((name, f"/{ascii(member.name)[1:-1]}"))
    if paths := [each.path for each in suspects if each.digest in shipped]:
        raise leaks.refuse_secret_files(cell, paths)
    for name, place in (each for each in reversed(found) if each[0]):
        fix = "Read it with `RUN --mount=type=secret`, and leave no copy when that step ends."
        raise CellFailed("secret-copied", f"the Dockerfile left {name} in {place}", fix)


def _members(layers: Sequence[Layer]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    for layer in layers:
        with tarfile.open(fileobj=reading(layer.plain.chunks()), mode="r|") as archive:
            for member in archive:
                yield member, archive.extractfile(member) if member.isreg() else None


def python_path(tree: Tree) -> tuple[str, ...]:
    """Return the locked site-packages, and each added one that has no framework of its own.

    The import test then shows whether the program's Python really finds them together.
    """
    apart = {each.root for _, each in frameworks.find_installs(tree)}
    sites = {each.root for each in distributions(tree)}
    locked = set(filter(locked_packages.HOME.fullmatch, sites))
    return (*sorted(locked), *sorted(sites - apart - locked))


def list_gpu_packages(tree: Tree, paths: set[str]) -> frozenset[str]:
    """Name the packages with GPU code among these files, and modules compiled in place."""
    return frozenset(
        entry.name
        for entry in list_packages(tree)
        for lib in entry.libraries
        if lib.main and lib.path in paths
        if entry.source == "pypi" or lib.kind == "module" or find_extended_framework([lib])
    )


def blame_dockerfile(
    audit: Audit, framework: str, audit_findings: Sequence[Finding]
) -> Iterator[Finding]:
    """Yield the audit's findings.

    A fault in the framework is the Dockerfile's, since imgbuild's image had none.
    """
    for finding in audit_findings:
        is_stacks = (
            finding.package and framework in finding.package and finding.cause in _FRAMEWORK_CAUSES
        )
        yield (
            replace(finding, fix=_UNDO_THE_STEP)
            if is_stacks and finding.severity == "error"
            else finding
        )
    path = audit.tree.env.get("PATH", "").split(":")
    first = path[: path.index(f"{PREFIX}/bin")] if f"{PREFIX}/bin" in path else path
    for stack in (stack for stack in audit.stacks if stack.framework.name == framework):
        home = stack.install.root.partition("/lib/python")[0]
        if home != PREFIX and f"{home}/bin" in first:
            message = f"{stack.subject} in {home} takes the place of the locked {framework}"
            fix = "Take that environment out: the image's own Python has the locked packages."
            yield Finding("python-dependency", "error", message, fix, package=framework)
