"""With --no-skips, a skipped test fails, unless it says that it does not apply here."""

import os

import pytest

_DOES_NOT_APPLY = "does not apply: "


def does_not_apply(reason):
    """Skip a test that has no meaning on this machine, whatever is installed."""
    pytest.skip(_DOES_NOT_APPLY + reason)


def engine_lacks(reason):
    """Skip a test of something that this engine lacks. The default engine must lack nothing."""
    if os.environ.get("IMGBUILD_ENGINE", "containerd") != "containerd":
        does_not_apply(reason)
    pytest.skip(reason)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


def _refuse_skip(report, config):
    if report.skipped and config.getoption("--no-skips") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if _DOES_NOT_APPLY not in reason:
            report.outcome, report.longrepr = "failed", f"This test may not be skipped. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)


CLASSIC_IS_LONG = pytest.mark.parametrize(
    "builder", ["buildkit", pytest.param("classic", marks=pytest.mark.long)], indirect=True
)
