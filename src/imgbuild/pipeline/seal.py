"""The last layer: the manifest with the launcher's decision table, the null driver, and labels."""

import io
import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from imgbuild import __version__, frameworks, manifest
from imgbuild.audit.stack import FoundStack
from imgbuild.audit.stack_checks import find_ptxas
from imgbuild.binaries.nulldriver import null_driver
from imgbuild.binaries.tree import NULL_DRIVER
from imgbuild.compat import sonames, tables
from imgbuild.engine.build import build
from imgbuild.engine.client import Engine
from imgbuild.model import Assessment, Cell, Support
from imgbuild.pipeline.inputs import Inputs
from imgbuild.render.archive import tar_bytes
from imgbuild.render.context import word
from imgbuild.support.text import listing, numbers

_OCI = "org.opencontainers.image."


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def decision_table(archs: dict[str, Support], allow_jit: bool) -> dict[str, Any]:
    """For each architecture, the driver that it needs or the reason that it is refused."""
    usable = ("native", "jit") if allow_jit else ("native",)
    served = [arch for arch, support in archs.items() if support.verdict in usable]
    oldest, newest = (pick(map(tables.number, served)) for pick in (min, max))

    def row(arch: str, support: Support) -> dict[str, Any]:
        if arch in served:
            major, minor = numbers(tables.driver_level(support.min_driver or "0"))
            return {"driver_level": major * 1000 + minor * 10, "min_driver": support.min_driver}
        if support.verdict == "jit":
            return {"refusal": "gpu-needs-jit"}
        number = tables.number(arch)
        side = "too-old" if number < oldest else "too-new" if number > newest else "not-served"
        return {"refusal": f"gpu-{side}"}

    has = f"has no kernels in this image, which serves {listing(served)}"
    other = "Use an image built for this GPU; `imgbuild pick` lists those of a repository."
    return {
        "archs": {arch: row(arch, support) for arch, support in archs.items()},
        "otherwise": {"refusal": "gpu-unknown"},
        "refusals": {
            "gpu-too-old": {"reason": f"is too old: it {has}", "fix": other},
            "gpu-too-new": {"reason": f"is too new: it {has}", "fix": other},
            "gpu-not-served": {"reason": has, "fix": other},
            "gpu-unknown": {"reason": f"is too new or too old: it {has}", "fix": other},
            "gpu-needs-jit": {
                "reason": "would need minutes of PTX compilation, which this image does not allow",
                "fix": "Use an image built for this GPU, or rebuild this one with allow_jit: true.",
            },
        },
    }


def make_manifest(
    cell: Cell, inputs: Inputs, assessment: Assessment, stack: FoundStack
) -> manifest.Manifest:
    libraries = {lib.soname or lib.name for lib in stack.vendor_libraries}
    libraries |= {
        lib.soname or lib.name
        for lib in stack.tree.libraries()
        if lib.path.startswith("/opt/cuda/")
        and sonames.family(lib.name) in ("cupti", "curand", "nccl")
    }
    launcher: dict[str, Any] = {
        "id": cell.id,
        "table": decision_table(assessment.archs, cell.allow_jit),
        "measured": [distribution.folder for distribution in stack.install.distributions],
        "links_driver": bool(stack.linking_driver),
        "libraries": sorted(libraries),
    }
    if frameworks.ALL[cell.framework].xla:
        ptxas = find_ptxas(stack)
        launcher["ptxas"] = ptxas.path if ptxas else None
    digest = next((each.rpartition("@")[2] for each in inputs.base.digests), None)
    return manifest.Manifest(
        schema=1,
        imgbuild=__version__,
        id=cell.id,
        framework=cell.framework,
        version=cell.version,
        inputs=inputs.hash,
        base=manifest.Base(name=inputs.base_name, id=inputs.base.id, digest=digest),
        targets=cell.archs,
        allow_jit=cell.allow_jit,
        stacks=assessment.stacks,
        archs=assessment.archs,
        findings=assessment.findings[:20],  # a Dockerfile's line holds 64 KiB
        launcher=launcher,
    )


def oci_labels(cell: Cell, sealed: manifest.Manifest) -> dict[str, str]:
    env = os.environ
    on_github = (
        "GITHUB_REPOSITORY" in env and f"{env.get('GITHUB_SERVER_URL')}/{env['GITHUB_REPOSITORY']}"
    )
    values = {
        "title": cell.id,
        "description": f"{cell.framework} {cell.version} for {listing(cell.archs)}, or the CPU",
        "version": cell.version,
        "created": now(),
        "base.name": sealed.base.name,
        "base.digest": sealed.base.digest or sealed.base.id,
        "source": on_github or env.get("CI_PROJECT_URL"),
        "revision": env.get("GITHUB_SHA") or env.get("CI_COMMIT_SHA"),
    }
    own = dict(cell.labels)
    return {_OCI + key: value for key, value in values.items() if value and _OCI + key not in own}


def seal(
    engine: Engine,
    image: str,
    cell: Cell,
    sealed: manifest.Manifest,
    stack: FoundStack,
    on_line: Callable[[str], object],
) -> str:
    calls = (call for library in stack.tree.libraries() for call in library.driver_calls)
    content = {manifest.PATH: sealed.text().encode(), NULL_DRIVER: null_driver(calls)}
    labels = oci_labels(cell, sealed) | {manifest.LABEL: sealed.text()}
    pairs = " ".join(f"{name}={word(value)}" for name, value in labels.items())
    entries = {
        "Dockerfile": f"FROM {image}\nADD seal.tar /\nLABEL {pairs}\n".encode(),
        "seal.tar": tar_bytes({path.lstrip("/"): data for path, data in content.items()}),
    }
    return build(engine, io.BytesIO(tar_bytes(entries)), on_line=on_line)
