"""The short phrases that every format shares."""

from imgbuild.model import CellResult, Device
from imgbuild.support.text import numbers


def tests(result: CellResult, device: Device) -> str:
    statuses = [test.status for test in result.tests if test.device == device]
    if "failed" in statuses:
        return f"{statuses.count('failed')} failed"
    if "passed" not in statuses:
        return "not run"
    return "passed" + f", {statuses.count('skipped')} skipped" * ("skipped" in statuses)


def targets(result: CellResult) -> str:
    """Such as `sm_50, sm_86 native (measured)`."""
    groups: dict[str, list[str]] = {}
    for arch in result.targets:
        support = result.archs.get(arch)
        groups.setdefault(
            f"{support.verdict} ({support.basis})" if support else "unknown", []
        ).append(arch)
    return "; ".join(f"{', '.join(archs)} {verdict}" for verdict, archs in groups.items())


def oldest_driver(result: CellResult) -> str:
    """The oldest driver that runs the image on all of its targets."""
    drivers = [
        result.archs[arch].min_driver if arch in result.archs else None for arch in result.targets
    ]
    return max(map(str, drivers), key=numbers) if drivers and all(drivers) else "-"


def size(result: CellResult) -> str:
    return f"{result.image.size / 1e9:.2f} GB" if result.image.size else "-"


def pull_command(result: CellResult) -> str:
    """Only for an image that is in a registry."""
    if not result.image.digest or not result.image.tags:
        return ""
    return f"docker pull {min(result.image.tags, key=len)}"
