"""Trace each pair in turn, and report the worst."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from dpverify_audits.alignment.taped import Inapplicable
from dpverify_audits.choices.compiled import CompiledPairs
from dpverify_audits.claims import Claim
from dpverify_audits.findings import Pair, TracingFinding
from dpverify_audits.interfaces import Mechanism, Price, Result, Settings
from dpverify_audits.mechanisms import Function
from dpverify_audits.runtime.progress import progress
from dpverify_audits.runtime.runner import hang_limit, run_code
from dpverify_audits.tracing.pairs import Judged, Pairs
from dpverify_audits.tracing.runs import TracedCode

_SEVERITY = {"covered": 0, "information": 1, "exceeded": 2}
_SECONDS_ONCE_REFUTED = 1.5  # from the start, for which a still worse pair is looked for


def judge_pairs(
    mechanism: Mechanism, pairs: Iterable[Pair], claim: Claim, settings: Settings
) -> TracingFinding:
    if mechanism.plays:
        compiled = CompiledPairs(mechanism.plays, claim, settings.seconds)
        return _worst_pair(lambda pair: Judged.of(compiled.judge(pair)), pairs)
    return _with_pairs(mechanism, claim, settings, lambda own: _worst_pair(own.judge, pairs))


def with_estimates(
    mechanism: Mechanism, claim: Claim, settings: Settings, work: Callable[[Price], Result]
) -> Result:
    if mechanism.plays:
        return work(CompiledPairs(mechanism.plays, claim, settings.seconds).estimate)
    return _with_pairs(mechanism, claim, settings, lambda own: work(own.estimate))


def _with_pairs(
    mechanism: Mechanism, claim: Claim, settings: Settings, work: Callable[[Pairs], Result]
) -> Result:
    assert mechanism.function
    deadline = time.monotonic() + (settings.seconds or math.inf)
    code = TracedCode(Function(mechanism.function), settings.seed, deadline)
    pairs = Pairs(code, claim, settings)
    return run_code(partial(work, pairs), hang_limit(settings.seconds), code.installed())


@np.errstate(all="ignore")
def _worst_pair(judge: Callable[[Pair], Judged], pairs: Iterable[Pair]) -> TracingFinding:
    """Judge each pair until the deadline, or until one refutes and the rest would take long."""
    worst: tuple[Judged, Pair] | None = None
    failures: list[tuple[str, Pair]] = []
    tried, stop, catches, started = 0, "", [], time.monotonic()
    with progress("tracing", None, "pairs") as bar:
        for pair in pairs:
            try:
                found = judge(pair)
            except Inapplicable as reason:
                if not tried:
                    return TracingFinding("inapplicable", str(reason), pair)
                stop = f"; stopped after {tried} of the pairs: {reason}"
                break
            tried += 1
            bar.update(1)
            catches += [found.catches] if found.catches else []
            if found.status == "inapplicable":
                failures.append((found.finding().reason, pair))
            elif worst is None or _is_worse(found, worst[0]):
                worst = found, pair
            is_late = time.monotonic() > started + _SECONDS_ONCE_REFUTED
            if worst and worst[0].status == "exceeded" and (is_late or worst[0].cost == math.inf):
                break
    if worst is None:
        return TracingFinding("inapplicable", failures[0][0] + stop, failures[0][1], tried)
    if failures:
        stop = f"; {len(failures)} of {tried} pairs gave no cost ({failures[0][0]}){stop}"
    finding = worst[0].finding()
    covered = finding.status == "covered" and not stop
    return replace(
        finding, reason=finding.reason + stop, pair=worst[1], pairs_tried=tried,
        catches=min(catches, default=None), covered=covered, could_refute=covered or bool(catches),
    )  # fmt: skip


def _is_worse(new: Judged, old: Judged) -> bool:
    # The margin keeps the first of pairs that differ by rounding alone.
    first, second = ((_SEVERITY[e.status], e.cost, e.delta) for e in (new, old))
    is_level = first[0] == second[0] and math.isclose(new.cost, old.cost, rel_tol=1e-6)
    return new.delta > old.delta * (1 + 1e-6) + 1e-15 if is_level else first > second
