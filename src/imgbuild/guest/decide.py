"""The choice of GPU or CPU. Which GPUs are supported comes from the manifest's table."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

Json = Dict[str, Any]

_NO_DEVICE, _NOT_READY = 100, 802
_INIT_FIXES = {
    34: "A stub libcuda.so.1 shadows the driver: take it off the library path.",
    35: "Update the host's driver.",
    802: "Start nvidia-fabricmanager on the host, in the driver's own version.",
    803: "The driver's libraries and kernel module differ: reboot the host.",
    804: "This GPU cannot use a compat libcuda: remove it, or update the host's driver.",
}
_CHECK_HOST = "Check `nvidia-smi` on the host, and restart the container."


class Decision(NamedTuple):
    device: str  # "gpu" or "cpu"
    case: str
    reason: str
    fix: str = ""  # set when there is something to tell the user
    visible: Optional[str] = None  # the new CUDA_VISIBLE_DEVICES, if it must change
    gpus: List[Json] = []  # noqa: RUF012
    by_bus: bool = False  # whether `visible` needs CUDA_DEVICE_ORDER=PCI_BUS_ID


def _cpu(case: str, reason: str, fix: str = "", gpus: Optional[List[Json]] = None) -> Decision:
    return Decision("cpu", case, reason, fix, "", gpus or [])  # Ray counts -1 as one GPU


def decide(
    mode: str,
    visible: Optional[str],
    table: Optional[Json],
    probe: Callable[[], Json],
    foreign: Optional[str] = None,
) -> Decision:
    """Choose the device.

    `table` is None if the verdicts are unknown. `foreign` is a framework from elsewhere.
    """
    if mode == "cpu":
        return _cpu("cpu-requested", "IMGBUILD_DEVICE is cpu")
    if visible is not None and (not visible.strip() or visible.strip().startswith("-")):
        return _cpu("gpus-hidden", f"CUDA_VISIBLE_DEVICES={visible} hides every GPU")
    found = probe()
    if found["state"] != "ready" or not found["gpus"]:
        return _without_gpus(found, visible)

    # The driver numbers what it shows in the order of the user's items, so those are what is kept.
    items = visible.split(",") if visible else [str(n) for n in range(len(found["gpus"]))]
    gpus: List[Json] = [dict(gpu, item=item.strip()) for gpu, item in zip(found["gpus"], items)]
    if table is None or foreign:
        return Decision("gpu", "unknown-build", *_unknown(foreign), None, gpus)
    for gpu in gpus:
        gpu["refusal"] = _refusal(gpu["arch"], found["level"], table)
    refused = [gpu for gpu in gpus if gpu["refusal"]]
    if not refused:
        return Decision("gpu", "served", "this image supports " + _names(gpus), gpus=gpus)
    reasons = ("{} {}".format(_names([gpu]), gpu["refusal"]["reason"]) for gpu in refused)
    reason, first = "; ".join(dict.fromkeys(reasons)), refused[0]["refusal"]
    kept = [gpu for gpu in gpus if not gpu["refusal"]]
    if not kept:
        return _cpu(first["case"], reason, first["fix"], gpus)
    if visible:
        visible = ",".join(gpu["item"] for gpu in kept)
        return Decision("gpu", "some-served", reason, first["fix"], visible, gpus)
    # CUDA counts fastest first and NVML by bus. Only bus numbers mean the same cards to both.
    on_bus = [gpu["item"] for gpu in sorted(gpus, key=lambda gpu: gpu["bus"])]
    visible = ",".join(str(on_bus.index(gpu["item"])) for gpu in kept)
    return Decision("gpu", "some-served", reason, first["fix"], visible, gpus, by_bus=True)


def in_cpu_image(mode: str, probe: Callable[[], Json]) -> Decision:
    """Choose the CPU, with a message only if that leaves a GPU idle."""
    gpus = probe().get("gpus") if mode == "auto" else None
    fix = "For the GPU, use another tag; `imgbuild pick` lists those of a repository."
    reason = "this is a CPU image" + (f", which has no code for {_names(gpus)}" if gpus else "")
    return _cpu("cpu-image", reason, fix if gpus or mode == "gpu" else "")


def _unknown(foreign: Optional[str]) -> Tuple[str, str]:
    if foreign:
        return (
            f"the framework in {foreign} is not this image's, so whether it supports the GPU is "
            "unknown",
            "Remove it, or set PYTHONNOUSERSITE=1 and unset PYTHONPATH, to use the image's.",
        )
    return (
        "whether this image supports the GPU is unknown: it was not sealed, or has changed",
        "Build it with `imgbuild matrix build`, or check it with `imgbuild audit`.",
    )


def _names(gpus: List[Json]) -> str:
    return ", ".join(dict.fromkeys("{name} ({arch})".format(**gpu) for gpu in gpus))


def _refusal(arch: str, level: int, table: Json) -> Optional[Json]:
    row = table["archs"].get(arch, table["otherwise"])
    if "refusal" in row:
        return dict(table["refusals"][row["refusal"]], case=row["refusal"])
    if level < row["driver_level"]:
        return {
            "case": "driver-too-old",
            "reason": "has a driver too old for this image: it supports CUDA {}.{} at most".format(
                level // 1000, level % 1000 // 10
            ),
            "fix": "Update the host's driver to {} or newer.".format(row["min_driver"]),
        }
    return None


def _without_gpus(found: Json, visible: Optional[str]) -> Decision:
    state, detail = found["state"], found.get("detail")
    if state == "absent":
        return _cpu("no-driver", "no NVIDIA driver is in the container (libcuda.so.1 is missing)")
    if state == "hung":
        fix = "Check `nvidia-smi` on the host; if it is only slow, raise IMGBUILD_PROBE_TIMEOUT."
        return _cpu("driver-hung", f"the NVIDIA driver hangs: no answer in {detail}", fix)
    if state == "crashed":
        return _cpu("driver-crashed", f"the NVIDIA driver crashed ({detail})", _CHECK_HOST)
    if state == "ready" or found.get("status") == _NO_DEVICE:
        if visible:
            reason = f"CUDA_VISIBLE_DEVICES={visible} names no GPU of this container"
            return _cpu("no-gpu", reason, "Correct it: a container's GPUs are numbered from 0.")
        return _cpu("no-gpu", "the NVIDIA driver shows no GPU", "Start it with `--gpus all`.")
    fix = _INIT_FIXES.get(found.get("status", 0), _CHECK_HOST)
    if found.get("status") == _NOT_READY:
        reason = f"the GPUs wait for NVIDIA's Fabric Manager, which is not running ({detail})"
        return _cpu("fabric-manager-missing", reason, fix)
    return _cpu("driver-broken", f"the NVIDIA driver is broken ({detail})", fix)


def message(decision: Decision) -> str:
    kept = [gpu for gpu in decision.gpus if not gpu.get("refusal")]
    using = _names(kept) if decision.device == "gpu" else "the CPU"
    return f"{decision.reason}; using {using}. {decision.fix}".strip()
