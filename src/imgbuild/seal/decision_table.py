"""The table that the launcher decides from. It is all that an image knows of GPUs."""

from collections.abc import Mapping
from typing import Any

from imgbuild.model import Support
from imgbuild.reference import tables
from imgbuild.support.text import listing, numbers


def make_decision_table(archs: Mapping[str, Support], allow_jit: bool) -> dict[str, Any]:
    """Return, for each architecture, the oldest driver that it needs or the reason that it is
    refused.
    """
    usable = ("native", "jit") if allow_jit else ("native",)
    served = [arch for arch, support in archs.items() if support.verdict in usable]
    oldest, newest = (pick(map(tables.number, served), default=0) for pick in (min, max))

    def row(arch: str, support: Support) -> dict[str, Any]:
        if arch in served:
            major, minor = numbers(tables.driver_level(support.min_driver or "0"))
            return {"driver_level": major * 1000 + minor * 10, "min_driver": support.min_driver}
        if support.verdict == "jit":
            return {"refusal": "gpu-needs-jit"}
        number = tables.number(arch)
        side = "too-old" if number < oldest else "too-new" if number > newest else "not-served"
        return {"refusal": f"gpu-{side}"}

    named = listing(arch for arch in served if arch in tables.ARCHS)
    lacks_kernels = f"has no kernels in this image, which supports {named}"
    use_another_image = (
        "Use an image built for this GPU; `imgbuild pick` lists those of a repository."
    )
    return {
        "archs": {a: row(a, each) for a, each in archs.items() if a in tables.ARCHS or a in served},
        "supports": [arch for arch in served if arch in tables.ARCHS],
        "otherwise": {"refusal": "gpu-unknown"},
        "refusals": {
            "gpu-too-old": {"reason": f"is too old: it {lacks_kernels}", "fix": use_another_image},
            "gpu-too-new": {"reason": f"is too new: it {lacks_kernels}", "fix": use_another_image},
            "gpu-not-served": {"reason": lacks_kernels, "fix": use_another_image},
            "gpu-unknown": {
                "reason": f"is too new or too old: it {lacks_kernels}",
                "fix": use_another_image,
            },
            "gpu-needs-jit": {
                "reason": "would need minutes of PTX compilation, which this image does not allow",
                "fix": "Use an image built for this GPU, or rebuild this one with allow_jit: true.",
            },
        },
    }
