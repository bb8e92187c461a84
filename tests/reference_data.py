"""A pytest plugin for CI, in which a test of the reference data fails instead of being skipped."""

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and "shared" in item.fixturenames:
        *_, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"A test of the reference data may not be skipped here. {reason}"
    return report
