"""What an image's own variables do to its verdicts: they can hide GPUs, or demand a driver."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from imgbuild.model import Assessment, Finding, Library, Support
from imgbuild.reference import tables
from imgbuild.reference.cards import label, list_datacenter_archs
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.installed.stack import FoundStack
from imgbuild.verdict.per_gpu import Demands

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_USABLE = ("native", "jit")


def apply_variables(
    assessment: Assessment, env: Mapping[str, str], stacks: Sequence[FoundStack], demands: Demands
) -> Assessment:
    """Return the verdicts and findings as they are with these variables. `stacks` are required."""
    archs, findings = dict(assessment.archs), list(assessment.findings)
    usable = [arch for arch, support in archs.items() if support.verdict in _USABLE]
    for name, effect, lost in _list_obstacles(env, stacks, usable):
        for arch in lost:
            archs[arch] = replace(archs[arch], verdict="unsupported", min_driver=None)
        if set(lost) & set(demands.archs or usable):
            message = f"the image sets {name}={env[name]}, which {effect}"
            fix = f"Take {name} out of the image. If a run needs it, give it to that container."
            findings.append(
                Finding(
                    "no-kernel-for-gpu" if "PTX" in name else "gpus-hidden", "error", message, fix
                )
            )
    if re.fullmatch("[1-9][0-9,]*", env.get(_VISIBLE, "")) and "0" not in env[_VISIBLE].split(","):
        message = (
            f"the image sets {_VISIBLE}={env[_VISIBLE]}, so it finds no GPU if it is given one"
        )
        fix = f"Take {_VISIBLE} out of the image, and choose GPUs when the container starts."
        findings.append(Finding("gpus-hidden", "warning", message, fix))
    for name, condition in _list_conditions(env).items():
        findings.append(_explain_condition(name, env[name], condition, demands))
        for arch in (arch for arch in usable if archs[arch].verdict in _USABLE):
            archs[arch] = _raise_driver(arch, archs[arch], condition)
    return replace(assessment, archs=archs, findings=tuple(findings))


def _list_obstacles(
    env: Mapping[str, str], stacks: Sequence[FoundStack], archs: list[str]
) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each variable that keeps GPUs from being used, what it does, and the architectures."""
    if _VISIBLE in env and not re.match("[0-9]|GPU-|MIG-", env[_VISIBLE].strip()):
        yield _VISIBLE, "hides every GPU", archs
    if env.get("IMGBUILD_DEVICE", "").strip().lower() == "cpu":
        yield "IMGBUILD_DEVICE", "makes the launcher choose the CPU", archs
    if any(stack.framework.name == "jax" for stack in stacks):
        for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):  # the first in a list is the default
            if env.get(name) and env[name].split(",")[0].strip() not in ("cuda", "gpu"):
                yield name, "keeps JAX from using a GPU", archs
    if env.get("CUDA_FORCE_PTX_JIT") == "1":
        libraries = [lib for s in stacks for lib in (*s.install.libraries, *s.vendor_libraries)]
        lacking = [arch for arch in archs if not all(_has_ptx(lib, arch) for lib in libraries)]
        yield "CUDA_FORCE_PTX_JIT", "ignores compiled kernels, and some have no PTX", lacking


def _has_ptx(library: Library, arch: str) -> bool:
    """Say whether every kernel that a GPU would use has PTX that the driver can compile for it."""
    number = tables.number(arch)

    def fits(targets: Sequence[str]) -> bool:
        return any(int(target.rstrip("af")) <= number for target in targets)

    fatbins = (fatbin for fatbin, _ in library.main.groups if fits(fatbin.sass))
    return all(fits([target for target, _ in fatbin.ptx]) for fatbin in fatbins)


def _list_conditions(env: Mapping[str, str]) -> dict[str, str]:
    """Return the conditions under which NVIDIA's container toolkit starts the image."""
    if env.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "true"):
        return {}
    conditions = {k: v for k, v in env.items() if k.startswith("NVIDIA_REQUIRE_") and v}
    if env.get("CUDA_VERSION") and not env.get("NVIDIA_REQUIRE_CUDA"):
        conditions["CUDA_VERSION"] = f"cuda>={env['CUDA_VERSION']}"  # the toolkit adds this itself
    return conditions


def _list_driver_ranges(condition: str, is_datacenter: bool) -> Iterator[tuple[str, int]]:
    """Yield the oldest driver of each alternative for such a card, and the first branch past it.

    Spaces part the alternatives of a condition, and commas the terms of one.
    """
    for alternative in condition.split():
        terms = re.findall(r"(\w+)([<>=]+)([\w.]+)", alternative)
        values = {name + operator: value for name, operator, value in terms}
        brands = ("tesla", "nvidia") if is_datacenter else ("geforce",)
        if values.get("brand=", brands[0]) not in brands:
            continue
        toolkit = tables.TOOLKITS.get(".".join(values.get("cuda>=", "").split(".")[:2]))
        oldest = max(toolkit.paired if toolkit else "0", values.get("driver>=", "0"), key=numbers)
        yield oldest, numbers(values.get("driver<", "9999"))[0]


def _raise_driver(arch: str, support: Support, condition: str) -> Support:
    """Raise the oldest driver to one with which the image starts on any card of an architecture."""
    ranges = _list_driver_ranges(condition, bool(list_datacenter_archs([arch])))
    allowed = ((max(start, support.min_driver or "0", key=numbers), end) for start, end in ranges)
    oldest = min((d for d, end in allowed if numbers(d)[0] < end), key=numbers, default="0")
    return support if oldest == "0" else replace(support, min_driver=oldest)


def _explain_condition(name: str, value: str, condition: str, demands: Demands) -> Finding:
    driver = demands.driver or ""

    def is_refused(arch: str) -> bool:
        ranges = _list_driver_ranges(condition, arch in demands.datacenter_archs)
        return not any(tables.driver_meets(driver, a) and numbers(driver)[0] < b for a, b in ranges)

    is_about_drivers = driver and re.search("cuda>=|driver>=", condition)
    refused = list(filter(is_refused, demands.archs or [""])) if is_about_drivers else []
    where = "older drivers, even ones that could run it"
    if refused:
        where = f"driver {driver}" + (
            f" with {listing(map(label, refused))}" if any(refused) else ""
        )
    return Finding(
        cause="driver-too-old",
        severity="error" if refused else "warning",
        message=f"{name} stops the container from starting on {where}",
        evidence=(f"{name}={value[:100]}",),
        fix="Set NVIDIA_DISABLE_REQUIRE=true in the image. An empty NVIDIA_REQUIRE_CUDA is no "
        "fix: the toolkit then demands CUDA_VERSION, with no exception for data-centre GPUs.",
    )
