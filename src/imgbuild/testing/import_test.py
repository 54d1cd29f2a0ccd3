"""The import test: each package that the row names must import, as `user` in `workdir`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from imgbuild.diagnose.imports import find_import_fault
from imgbuild.model import Cell, Finding, Status, TestResult
from imgbuild.support.text import clean, some_of


def read_results(cell: Cell, report: dict[str, Any]) -> Iterator[tuple[TestResult, Finding | None]]:
    """Yield the result of each import in the report that guest/imports.py has printed."""
    for package in report["packages"]:
        if not package["modules"]:
            continue
        name, finding = package["name"], _find_fault(cell, package)
        status: Status = "failed" if finding else "passed"
        detail = finding.evidence[0] if finding else None
        if not finding and package["status"] != 0:
            last = clean(package["output"]).strip().rpartition("\n")[2]
            status, detail = "skipped", f"it needs something from outside the image: {last}"[:400]
        test = TestResult(f"import {name}", "cpu", status, cell.requirements.framework)
        yield replace(test, detail=detail, kind="import", package=name), finding
    if "together" in report:
        yield _judge_together(cell, report["together"], report["packages"])


def _judge_together(
    cell: Cell, run: dict[str, Any], packages: list[dict[str, Any]]
) -> tuple[TestResult, Finding | None]:
    test = TestResult(
        "import together", "cpu", "passed", cell.requirements.framework, kind="import"
    )
    status, modules = run["status"], run["modules"]
    if status == 0 or run["imported"] >= len(modules):
        return test, None
    module, before = modules[run["imported"]], modules[: run["imported"]]
    line = find_import_fault(status, run["output"])
    if not line or not before:
        last = clean(run["output"]).strip().rpartition("\n")[2]
        return replace(test, status="skipped", detail=f"{module} stopped it: {last}"[:400]), None
    name = next(each["name"] for each in packages if module in each["modules"])
    finding = Finding(
        cause="symbol-clash",
        severity="error",
        message=f"{module} imports alone in {cell.id}, and not after {some_of(before, 6)}",
        evidence=(line[:400],),
        fix="Use other releases of them. If your program never imports them in that order, add "
        f"`optional: [{name}]`.",
        package=name,
    )
    return replace(test, status="failed", detail=line[:400]), finding


def _find_fault(cell: Cell, package: dict[str, Any]) -> Finding | None:
    name, line = package["name"], find_import_fault(package["status"], package["output"])
    fix = f"Add what it lacks to `packages` or `apt`. If it is unused, add `optional: [{name}]`."
    in_dockerfile = (
        "Install what it lacks in {dockerfile}, or name it under `optional` and not `require`."
    )
    if package.get("hidden"):
        line = f"its sources in {cell.config.workdir or '/'} hide the installed {package['hidden']}"
        fix = "Leave the package's own folder out of `copy`: `packages` has installed it."
        in_dockerfile = "In {dockerfile}, remove those sources once the package is installed."
    elif line and "Permission" in line:
        fix = "Let `user` use that path, with `chmod` or `chown` in a `run` line."
    if not line:
        return None
    message = f"{name} cannot be imported in {cell.id}"
    return Finding(
        "import-failed",
        "error",
        message,
        fix,
        (line[:400],),
        package=name,
        dockerfile_fix=in_dockerfile,
    )
