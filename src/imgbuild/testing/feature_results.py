"""What the tests of GPU features say about those features."""

from collections.abc import Mapping, Sequence

from imgbuild.diagnose.logs import explain_text
from imgbuild.model import Cell, Feature, Finding, TestResult
from imgbuild.verdict.features import describe_breakage, say_how_to_excuse

_COMPILER_TESTS = ("triton", "torch-compile")


def name_feature(test: TestResult) -> str | None:
    """Return the feature that a test is about, if any."""
    if test.kind == "feature":
        return test.name
    is_on_gpu = test.kind == "smoke" and test.device == "gpu"
    return "compile" if is_on_gpu and test.name in _COMPILER_TESTS else None


def update(known: Feature | None, test: TestResult, had_real_gpu: bool) -> Feature:
    """Return a feature's state after a test. With no real GPU, a pass changes nothing."""
    known = known or Feature(status="unknown")
    if test.status == "failed":
        return Feature(
            status="broken", basis="tested" if had_real_gpu else "measured", detail=test.detail
        )
    if test.status == "passed" and had_real_gpu and known.status != "broken":
        return Feature(status="ok", basis="tested")
    return known


def keep_tested(now: Mapping[str, Feature], before: Mapping[str, Feature]) -> dict[str, Feature]:
    """Keep what an earlier run on a GPU showed, where this run has shown less."""
    tested = {name: each for name, each in before.items() if each.basis == "tested"}
    is_weaker = {n: f.basis != "tested" and f.status != "broken" for n, f in now.items()}
    return {name: tested.get(name, each) if is_weaker[name] else each for name, each in now.items()}


def explain(cell: Cell, failed: Sequence[TestResult]) -> Finding:
    """Return the one finding for the features that have failed with one error."""
    names, error = list(dict.fromkeys(test.name for test in failed)), str(failed[0].detail)
    known = next((each for each in explain_text(error) if each.severity == "error"), None)
    fix = "Install the library that the error names, of the release that the framework needs."
    finding = Finding(
        cause=known.cause if known else "smoke-failed",
        severity="error",
        message=f"in {cell.id}, {describe_breakage(names)}",
        evidence=(f"on the {failed[0].device.upper()}: {error}"[:400],),
        fix=known.fix if known else fix,
        dockerfile_fix=known.dockerfile_fix if known else None,
        features=tuple(names),
    )
    return finding.with_advice(say_how_to_excuse(names))
