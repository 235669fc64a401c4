"""Settings for all tests. With DPVERIFY_NO_SKIPS set, a missing library cannot hide a test."""

import gc
import math
import os
from collections import Counter

import pytest

# Test workers fill the processors, so a library's own threads would only wait on one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
FEW_AND_SLOW = {"test_tutorial", "test_alignment_postprocessing", "test_cuda_compile"}


def pytest_collection_modifyitems(items):
    """Long files go first, so that no worker is left to finish one alone."""
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.stem not in FEW_AND_SLOW, -sizes[item.path]))


def pytest_collection_finish():
    from dpverify_audits.jitted import gain  # after the limit on threads is set

    gc.freeze()  # or every full collection would walk through PyTorch and JAX
    gc.set_threshold(50_000)
    gain.WAIT_SECONDS = math.inf  # no report is to gain a note because its test was slow


def _forbid_a_skip(report):
    if os.environ.get("DPVERIFY_NO_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"DPVERIFY_NO_SKIPS is set, so this is a failure. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_a_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_a_skip((yield))
