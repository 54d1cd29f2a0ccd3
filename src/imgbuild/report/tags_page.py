"""tags.md: which tag to pull, for a project's README, and where each may be scheduled."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import yaml

from imgbuild.model import ARM64, RunRecord
from imgbuild.reference import tables
from imgbuild.reference.cards import CARDS, needs_arm
from imgbuild.report import summary
from imgbuild.report.markdown import escape
from imgbuild.spec.own_tags import KEPT_TAG
from imgbuild.support.text import numbers

_HEADER = ("Tag", "Platform", "Hardware", "Oldest driver", "Size", "Command")


def _list_supported_gpus(result: RunRecord) -> list[str]:
    """Return the GPUs that an image has kernels for, and any target that it may compile for."""
    return [
        arch
        for arch, support in result.archs.items()
        if support.verdict == "native" or (support.verdict == "jit" and arch in result.targets)
        if result.platform == ARM64 or not needs_arm(arch)
    ]


def _example(arch: str, result: RunRecord) -> str:
    cards = sorted(CARDS.get(arch, ()), key=lambda c: needs_arm(c) != (result.platform == ARM64))
    return f"{cards[0]} ({arch})" if cards else arch


def _list_tags(result: RunRecord) -> list[str]:
    """Return an image's tags, the project's own first.

    An image that waits for the GPU gate has none to list.
    """
    names = [name for name in result.pulled_as.tags if not KEPT_TAG.search(name)]
    return sorted(names, key=lambda name: name.endswith((f":{result.id}", f":{result.key}")))


def _row(result: RunRecord) -> str:
    served, names = _list_supported_gpus(result), _list_tags(result)
    drivers = {arch: result.archs[arch].min_driver for arch in served}
    oldest = min(filter(None, drivers.values()), key=numbers, default="-")
    later = [f"{d} on {arch}" for arch, d in drivers.items() if d and d != oldest]
    hardware = ", ".join(_example(arch, result) for arch in served) or "unknown"
    size = (
        f"{summary.amount(result.release_state.pull_bytes)} to pull"
        if result.release_state.pull_bytes
        else None
    )
    values = (
        ", ".join(f"`{name.rpartition(':')[2]}`" for name in names),
        result.platform,
        escape(hardware) if result.targets else "CPU only" if result.is_cpu else "not judged",
        "; ".join([oldest, *later]),
        size or f"{summary.size(result)} unpacked",
        f"`docker run {'--gpus all ' if result.targets else ''}{names[0]}`",
    )
    return f"| {' | '.join(values)} |"


def _make_affinity_terms(result: RunRecord) -> Iterator[dict[str, Any]]:
    """Yield the terms of a node affinity.

    A node must match one term, and all of that term's expressions.
    """

    def has(key: str, operator: str, *values: object) -> dict[str, Any]:
        return {"key": key, "operator": operator, "values": list(map(str, values))}

    def kind(arch: str) -> tuple[int, tuple[int, ...]]:
        return tables.number(arch) // 10, numbers(result.archs[arch].min_driver or "")[:1]

    cpu = has("kubernetes.io/arch", "In", result.platform.architecture)
    if result.is_cpu:
        yield {"matchExpressions": [cpu]}
    for (major, driver), archs in groupby(sorted(_list_supported_gpus(result), key=kind), kind):
        expressions = [
            dict(cpu, values=[*cpu["values"]]),
            has("nvidia.com/gpu.compute.major", "In", major),
        ]
        minors = sorted(tables.number(arch) % 10 for arch in archs)
        expressions.append(has("nvidia.com/gpu.compute.minor", "In", *minors))
        expressions += (has("nvidia.com/cuda.driver-version.major", "Gt", d - 1) for d in driver)
        yield {"matchExpressions": expressions}


def render_tags_page(results: Sequence[RunRecord]) -> str:
    usable = [r for r in results if r.status in ("passed", "skipped") and _list_tags(r)]
    usable = [r for r in usable if not r.is_stale]
    lines = ["<!-- Written by `imgbuild matrix report`. -->", "## Which tag do I pull?", ""]
    lines += [f"| {' | '.join(_HEADER)} |", "|---" * len(_HEADER) + "|"]
    lines += map(_row, sorted(usable, key=lambda result: result.is_cpu))
    lines += [
        "",
        "The hardware is read from each image's binaries. That does not mean that the image was "
        "tested on it.",
    ]
    for _, group in groupby(usable, lambda result: result.id):
        parts = list(group)
        if terms := [term for each in parts for term in _make_affinity_terms(each)]:
            required = {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}
            }
            text = yaml.safe_dump(
                {"affinity": {"nodeAffinity": required}}, default_flow_style=None, sort_keys=False
            )
            lines += [
                "",
                f"### Kubernetes nodes for `{_list_tags(parts[0])[0]}`",
                "",
                f"```yaml\n{text}```",
            ]
    return "\n".join(lines) + "\n"
