"""How each kind of gate is run."""

import math
import time
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

import dpverify
from dpverify.audits.errors import InputError
from dpverify.gates.baselines import Baseline, problem_of
from dpverify.gates.config import Gate
from dpverify.gates.limits import Limit, bound_limit, judge, threshold, worst_regret
from dpverify.gates.results import GateResult, Status
from dpverify.gates.schema import FEWEST_REGRET_TRIALS
from dpverify.readers import read_input
from dpverify.readers.values import encode
from dpverify.reports.text import audit_reason
from dpverify.reports.words import figure
from dpverify.results import RegretReport, Report

DEFAULT_TOLERANCE = 0.1

_MOST_REGRET_TRIALS = 2000
_ORDER = ("failed", "error", "passed")  # of several comparisons, a gate reports the first
_JUDGING = ("bound", "baseline", "tolerance", "exponent")


@dataclass(frozen=True)
class Share:
    """One gate's part of the suite's false-alarm rate and time."""

    alpha: float
    seconds: float
    seed: int
    jobs: int | None


def require_a_test(report: Report) -> None:
    """Refuse an audit in which no method could have refuted the claim."""
    alignment = report.alignment
    if not report.sampling and not (alignment and alignment.status in ("covered", "exceeded")):
        reason = alignment.reason if alignment else "no method ran"
        raise InputError(f'too weak ever to fail: {reason}. Use the method "sampling" or "all"')


def _keywords(gate: Gate) -> dict[str, Any]:
    """The gate's options as `audit` and `regret` take them."""
    options = {key: value for key, value in gate.options.items() if key not in _JUDGING}
    for key in ("around", "actions"):
        if isinstance(options.get(key), str):
            options[key] = read_input(options[key])
    return options


def _audit(options: dict[str, Any], seconds: float) -> Report:
    """Audit within `seconds`, or take longer if that was too short to test anything.

    A busy machine must not break the build. An attempt that ran short gave no verdict, so trying
    again spends none of the false-alarm rate.
    """
    for stretch in (1, 4):
        try:
            return dpverify.audit(**options, time=float(f"{stretch * seconds:.3g}"))
        except InputError as error:
            if "allow more time" not in str(error):
                raise
    return dpverify.audit(**options, time=float(f"{16 * seconds:.3g}"))


def privacy_gate(gate: Gate, share: Share) -> GateResult:
    """Fail if an audit refutes the claim."""
    options = _keywords(gate)
    if "inputs" in options:
        options["a"], options["b"] = map(read_input, options.pop("inputs"))
    if "a" in options and encode(options["a"]) == encode(options["b"]):
        raise InputError("too weak ever to fail: a and b are the same input; make them neighbours")
    options |= {"confidence": 1 - share.alpha, "seed": share.seed, "jobs": share.jobs}
    report = dpverify.audit(**options) if "samples" in options else _audit(options, share.seconds)
    require_a_test(report)
    status: Status = "failed" if report.refuted else "passed"
    return GateResult(gate.name, gate.kind, status, audit_reason(report), (report,))


def _measure(gate: Gate, share: Share, **changes: Any) -> RegretReport:
    options: dict[str, Any] = _keywords(gate) | {"jobs": share.jobs, **changes}
    if "trials" not in options:
        # The size comes from a timed pilot whose regrets are thrown away. The first run compiles.
        dpverify.regret(**options, trials=2, seed=share.seed + 1)
        started = time.perf_counter()
        dpverify.regret(**options, trials=8, seed=share.seed + 1)
        affordable = 8 * 0.7 * share.seconds / (time.perf_counter() - started)
        options["trials"] = int(np.clip(affordable, FEWEST_REGRET_TRIALS, _MOST_REGRET_TRIALS))
    return dpverify.regret(**options, seed=share.seed)


def measure_baseline(gate: Gate, share: Share) -> Baseline:
    """Measure with four times a check's trials, since this error is paid in every later check."""
    more = {"trials": 4 * gate.options["trials"]} if "trials" in gate.options else {}
    row = _measure(gate, replace(share, seconds=4 * share.seconds), **more).rows[0]
    if not math.isfinite(row.regret + row.standard_error):
        raise InputError(f"regret is {row.regret}, which is no baseline; fix the learner first")
    return Baseline(problem_of(gate), row.regret, row.standard_error, row.trials)


def regret_gate(gate: Gate, share: Share, baseline: Baseline | None) -> GateResult:
    """Fail if regret is over the bound, or over the baseline by more than the tolerance."""
    report = _measure(gate, share)
    row = report.rows[0]
    limits = []
    if baseline:
        tolerance = gate.options.get("tolerance", DEFAULT_TOLERANCE)
        limits.append(
            Limit(
                baseline.regret + tolerance * abs(baseline.regret),
                f"the baseline {figure(baseline.regret)} plus {100 * tolerance:g}%",
                (1 + tolerance) * baseline.standard_error,
                baseline.trials,
            )
        )
    if "bound" in gate.options or not baseline:
        limits.append(bound_limit(gate.options.get("bound"), row))
    worst = worst_regret(report, row, _keywords(gate))
    outcomes = [(*judge(row, each, share.alpha / len(limits), worst), each) for each in limits]
    status, reason, limit = min(outcomes, key=lambda outcome: _ORDER.index(outcome[0]))
    return GateResult(gate.name, gate.kind, status, reason, (report,), limit=limit.value)


def growth_gate(gate: Gate, share: Share) -> GateResult:
    """Fail if, from one horizon to the next, regret grows faster than rounds ** exponent."""
    horizons, exponent = gate.options["rounds"], gate.options["exponent"]
    each = replace(share, seconds=share.seconds / len(horizons))
    reports = [
        _measure(gate, replace(each, seed=share.seed + 2 * index), rounds=rounds)
        for index, rounds in enumerate(horizons)
    ]
    results = []
    for short, long in pairwise(reports):
        first, factor = short.rows[0], (long.rounds / short.rounds) ** exponent
        if first.regret <= 0:
            raise InputError(
                f"regret at {short.rounds:,} rounds is {figure(first.regret)}, so it has no growth "
                'rate; use losses on which it is positive, such as "gap"'
            )
        # Comparing the two means directly needs no approximation to the error of a slope.
        limit = Limit(
            factor * first.regret,
            f"the {figure(factor * first.regret)} that rounds^{exponent:g} allows",
            factor * first.standard_error,
            first.trials,
        )
        worst = worst_regret(long, long.rows[0], _keywords(gate) | {"rounds": long.rounds})
        alpha = share.alpha / (len(horizons) - 1)
        status, reason = judge(long.rows[0], limit, alpha, worst)
        linear = first.regret * long.rounds / short.rounds
        if status == "passed" and threshold(long.rows[0], limit, alpha) >= linear:
            status = "error"
            reason = "too weak, as even linear growth would pass; spread the rounds or raise trials"
        if long.regret > 0:
            slope = math.log(long.regret / first.regret, long.rounds / short.rounds)
            span = f"from {short.rounds:,} to {long.rounds:,} rounds"
            reason = f"grows as rounds^{slope:.2f} {span}: {reason}"
        results.append(
            GateResult(gate.name, gate.kind, status, reason, (short, long), limit=limit.value)
        )
    return min(reversed(results), key=lambda result: _ORDER.index(result.status))
