"""Assertions for test suites. They pass on sound code all but once in a million runs."""

import os
import shlex
from typing import Any

import dpverify
from dpverify.audits.errors import InputError
from dpverify.gates.kinds import require_a_test
from dpverify.gates.limits import bound_limit, judge, worst_regret
from dpverify.gates.schema import FEWEST_REGRET_TRIALS
from dpverify.pytest_plugin import overrides
from dpverify.results import RegretReport, Report

CONFIDENCE = 1 - 1e-6


def assert_not_refuted(
    subject: Any, a: Any = None, b: Any = None, *, confidence: float = CONFIDENCE, **options: Any
) -> Report:
    """Run `dpverify.audit` with these arguments, and fail if it refutes the claim."""
    __tracebackhide__ = True
    if "trials" in overrides or "time" in overrides:
        options |= {"trials": None, "time": None}
    report = dpverify.audit(subject, a, b, confidence=confidence, **options | overrides)
    require_a_test(report)
    if report.refuted:
        raise AssertionError(f"{report}{_again(report.seed, overrides)}")
    return report


def assert_regret_at_most(
    learner: Any,
    losses: Any = None,
    bound: float | None = None,
    *,
    confidence: float = CONFIDENCE,
    **options: Any,
) -> RegretReport:
    """Run `dpverify.regret`, and fail if expected regret is over `bound`, or the theorem's."""
    __tracebackhide__ = True
    if "seed" in overrides:
        options["seed"] = overrides["seed"]
    report = dpverify.regret(learner, losses, confidence=confidence, **options)
    for row in report.rows:
        if row.trials < FEWEST_REGRET_TRIALS:
            raise InputError(f"a test of regret needs trials={FEWEST_REGRET_TRIALS} or more")
        alpha = (1 - confidence) / len(report.rows)
        worst = worst_regret(report, row, options | {"losses": losses})
        status, reason = judge(row, bound_limit(bound, row), alpha, worst)
        reason = f"{row.learner} at epsilon = {row.epsilon:g}: {reason}"
        if status == "error":
            raise InputError(reason)
        if status == "failed":
            raise AssertionError(f"{reason}\n\n{report}{_again(report.seed, {})}")
    return report


def _again(seed: int, budget: dict[str, Any]) -> str:
    test = os.environ.get("PYTEST_CURRENT_TEST")
    if not test:
        return ""
    flags = [f"--dpverify-{name}={value}" for name, value in (budget | {"seed": seed}).items()]
    return f"\n\nRun this test again: {shlex.join(['pytest', test.rpartition(' ')[0], *flags])}"
