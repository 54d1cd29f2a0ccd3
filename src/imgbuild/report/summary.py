"""The short phrases that every format shares."""

from collections.abc import Mapping, Sequence
from typing import Any

from imgbuild.model import Device, Diff, Feature, Package, RunRecord, Size
from imgbuild.support.text import listing, numbers
from imgbuild.verdict.rule import WORST_FIRST


def tests(result: RunRecord, device: Device) -> str:
    ran = [test for test in result.tests if test.device == device]
    statuses = [test.status for test in ran]
    how = " (emulated)" if any(test.emulated for test in ran) else ""
    if "failed" in statuses:
        return f"{statuses.count('failed')} failed{how}"
    if "passed" not in statuses:
        return "-" if device == "gpu" and not result.targets else "not run"
    skipped = f", {statuses.count('skipped')} skipped" if "skipped" in statuses else ""
    return f"passed{how}{skipped}"


def describe_features(features: Mapping[str, Feature]) -> list[str]:
    """Return a line for the GPU features that are not ok, with those of one cause together."""
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name, feature in features.items():
        if feature.status != "ok":
            groups.setdefault((feature.status, feature.detail), []).append(name)
    return [f"{', '.join(names)}: {status} ({why})" for (status, why), names in groups.items()]


def targets(result: RunRecord) -> str:
    """Describe the targets, as in `sm_50, sm_86 native (measured)`."""
    if not result.targets:
        return "cpu" if result.is_cpu else "none (not judged)"
    groups: dict[str, list[str]] = {}
    for arch in result.targets:
        support = result.archs.get(arch)
        groups.setdefault(
            f"{support.verdict} ({support.basis})" if support else "unknown", []
        ).append(arch)
    return "; ".join(f"{', '.join(archs)} {verdict}" for verdict, archs in groups.items())


def shown_packages(packages: Sequence[Package]) -> Sequence[Package]:
    """Return the packages to list.

    No table is needed for a framework alone, since its verdicts are the image's.
    """
    return () if all(package.bundled for package in packages) else packages


def limits(package: Package, packages: Sequence[Package], archs: Sequence[str]) -> str:
    """Say on which GPUs a package is the worst of the required packages, as in `limits sm_50`."""

    def cost(each: Package, arch: str) -> tuple[int, tuple[int, ...]]:
        support = each.archs[arch]
        return -WORST_FIRST.index(support.verdict), numbers(support.min_driver or "")

    limited = []
    for arch in archs if package.required else ():
        costs = [cost(each, arch) for each in packages if each.required]
        failing = package.archs[arch].verdict != "native"
        if cost(package, arch) == max(costs) and (failing or max(costs) > min(costs)):
            limited.append(arch if failing else f"the driver on {arch}")
    return f"limits {listing(limited)}" if limited else ""


def package_rows(packages: Sequence[Package], archs: Sequence[str]) -> list[list[str]]:
    """Return a header, and a row for each package."""
    archs = [arch for arch in archs if all(arch in package.archs for package in packages)]
    rows = [["package", "version", "required", *archs, "oldest driver", ""]]
    for package in packages:
        supports = [package.archs[arch] for arch in archs]
        driver = max(filter(None, (each.min_driver for each in supports)), key=numbers, default="-")
        named = (package.name, package.version or "", "yes" if package.required else "no")
        verdicts = (each.verdict for each in supports)
        rows.append([*named, *verdicts, driver, limits(package, packages, archs)])
    return rows


def oldest_driver(result: RunRecord) -> str:
    """Return the oldest driver that runs the image on all of its targets."""
    drivers = [
        result.archs[arch].min_driver if arch in result.archs else None for arch in result.targets
    ]
    return max(map(str, drivers), key=numbers) if drivers and all(drivers) else "-"


def amount(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.{int(count < 1e7)}f} MB"


def size(result: RunRecord) -> str:
    return amount(result.image.size) if result.image.size else "-"


def largest(sizes: Sequence[Size]) -> str:
    return ", ".join(f"{each.name} {amount(each.bytes)}" for each in sizes[:8])


def changes(diff: Diff) -> list[str]:
    def shown(value: Any) -> str:
        if not isinstance(value, dict):
            return value or "absent"
        return f"{value['verdict']}" + (f", driver {d}" if (d := value["min_driver"]) else "")

    lines = [
        f"{c['name']}: {shown(c['from'])} -> {shown(c['to'])}"
        for c in (*diff.archs, *diff.packages)
    ]
    size = amount(diff.pull_bytes) + (" to pull" if diff.is_packed else " of new layers, unpacked")
    held = (f"{each.warning.message}: {each.evidence}" for each in diff.held)
    return [*(lines or ["no package, verdict or driver differs"]), *held, size]


def usual_tag(result: RunRecord) -> str:
    """Return the name that follows the cell's newest image, if it has one."""
    names = result.pulled_as.tags
    moving = (name for name in names if name.endswith(f":{result.id}"))
    return next(moving, min(names, key=len, default=""))


def pull_command(result: RunRecord) -> str:
    """Return the command that pulls the image, or "" if the image is in no registry."""
    return f"docker pull {usual_tag(result)}" if result.image.digest and result.image.tags else ""
