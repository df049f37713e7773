"""With DATAMODULES_NO_SKIPS set, a test that skips for any reason but a missing GPU fails."""

import os

import pytest

NO_GPU = "needs a GPU"


def failed_if_skipped(report):
    if report.skipped and os.environ.get("DATAMODULES_NO_SKIPS") and NO_GPU not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"No test may skip here: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return failed_if_skipped((yield))
