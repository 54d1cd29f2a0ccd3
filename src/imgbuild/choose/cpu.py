"""Finding a framework's CPU build. It has no device code, so it need not be measured."""

from collections.abc import Mapping

from packaging.version import Version

from imgbuild import frameworks
from imgbuild.choose import platforms
from imgbuild.choose.finder import Finder
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.model import Artifact, Requirements


def build_of(wanted: Requirements, finder: Finder, pins: Mapping[str, str]) -> list[Artifact]:
    ((name, version),) = frameworks.ALL[wanted.framework].cpu_build(wanted.version, finder.platform)
    if finder.locked_hashes and name in pins:  # a current lockfile, which needs no index
        python = ".".join(pins["python"].split(".")[:2])
        file = wanted.wheel.name if wanted.wheel else ""
        return [
            Artifact(source="pypi", name=name, version=pins[name], file=file, pythons=(python,))
        ]
    if not finder.online:
        raise Unavailable(f"the catalogue has no CPU build of {name}")
    if not (
        found := _measure_own_wheel(wanted, finder)
        or _find_published_build(wanted, name, version, finder)
    ):
        message = f"{wanted.framework}-{wanted.version} has no CPU build for {finder.platform}"
        raise CellFailed("unknown-build", message, "Check the version, or choose another.")
    return [found]


def _measure_own_wheel(wanted: Requirements, finder: Finder) -> Artifact | None:
    if not wanted.wheel:
        return None
    from imgbuild.choose.measure import measure_wheel  # slow to import

    return _require_no_cuda(measure_wheel(wanted.wheel, finder.platform))


def _require_no_cuda(build: Artifact) -> Artifact:
    if build.requires or any(library.main for library in build.libraries):
        message = f"{build.file} is a CUDA build, and the image for this platform has no GPU target"
        fix = (
            "Give the CPU image a row of its own, with a CPU build or without `wheel` and `index`."
        )
        raise CellFailed("cuda-library-mismatch", message, fix)
    return build


def _find_published_build(
    wanted: Requirements, name: str, version: str, finder: Finder
) -> Artifact | None:
    from imgbuild.choose.measure import measure  # slow to import
    from imgbuild.fetch import pypi, torch_index

    is_plain_one_for_cuda = frameworks.ALL[wanted.framework].has_own_index and (
        platforms.has_cuda_build(wanted, finder.platform)
    )
    if is_plain_one_for_cuda and not wanted.index:
        try:
            offered = torch_index.releases(name, "cpu", finder.platform)
        except Unavailable as error:
            raise Unavailable(
                f"the CPU build of {name} {version} is only on PyTorch's own index, which cannot "
                f"be reached: {error.message[:200]}",
                f"Run again, or name a mirror of it in {torch_index.VARIABLE}.",
            ) from error
        offered = [each for each in offered if Version(each.version).local == "cpu"]
    else:
        offered = pypi.releases(name, finder.indexes(name), finder.platform)
    same = [each for each in offered if Version(Version(each.version).public) == Version(version)]
    for each in sorted(same, key=lambda each: Version(each.version).local != "cpu"):
        if is_plain_one_for_cuda and Version(each.version).local != "cpu":
            return _require_no_cuda(measure(each))
        keys = {"file": each.file, "sha256": each.sha256 or "", "pythons": each.pythons}
        return Artifact(source="pypi", name=name, version=each.version, **keys)  # type: ignore[arg-type]
    return None
