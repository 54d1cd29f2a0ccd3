"""Finding out how an engine gives GPUs to a container.

Only the container can confirm that it has one.
"""

import re
from dataclasses import dataclass

from imgbuild.engine.containers import Containers, GpuRequest, GpuWay
from imgbuild.support.text import clean

# Prints the group of each device that only its owner and group may use, as a GPU's is on openSUSE
# and Jetson.
LIST_GROUPS = ["find", "/dev", "-type", "c", "!", "-perm", "-o=rw", "-printf", r"%G\n"]
# The engine has no way to give a GPU, or has the toolkit and no driver.
_NO_GPUS = re.compile(
    "could not select device driver|failed to discover GPU vendor|unresolvable CDI devices"
    "|CDI spec not found|libnvidia-ml.so.1|driver not loaded|no adapters were found",
    re.I,
)
# The GPUs were given, and then the image turned out to have no `find`.
_NO_PROGRAM = re.compile(r"executable file\b.* not found")
# The image's own NVIDIA_REQUIRE_CUDA rules this host out, which is a test's result.
_BY_THE_IMAGE = "unsatisfied condition"


@dataclass(frozen=True)
class GpuOffer:
    request: GpuRequest | None = None  # None if the engine gives no GPU
    refusal: str | None = None  # what it said, if it has a toolkit that then failed


def parse_groups(listed: str) -> tuple[str, ...]:
    """Return the groups that LIST_GROUPS has printed, except root's."""
    return tuple(sorted({word for word in listed.split() if word.isdigit()} - {"0"}))


def find_gpu_offer(containers: Containers, image: str) -> GpuOffer:
    """Start the image with `--gpus`, and after any refusal with CDI."""
    if containers.is_emulated:
        return GpuOffer()
    # Podman drops requests with no error: `--gpus` always, and CDI's too in Podman 4.
    if containers.engine.is_podman:
        offer = _try_request(containers, image, "cdi")
        is_dropped = offer.request and _try_request(containers, image, "nothing").request
        return GpuOffer() if is_dropped else offer
    if (first := _try_request(containers, image, "gpus")).request:
        return first
    if (second := _try_request(containers, image, "cdi")).request:
        return second
    if _BY_THE_IMAGE in (first.refusal or ""):
        return GpuOffer(GpuRequest("gpus"))
    return first if first.refusal else second


def _try_request(containers: Containers, image: str, way: GpuWay) -> GpuOffer:
    done = containers.run(image, LIST_GROUPS, gpus=GpuRequest(way))
    if done.started or _NO_PROGRAM.search(done.err):
        return GpuOffer(GpuRequest(way, parse_groups(done.out)))
    return GpuOffer(
        refusal=None if _NO_GPUS.search(done.err) else " ".join(clean(done.err).split())
    )
