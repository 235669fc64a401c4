"""Results in words. The other reports show the same facts in their own markup."""

import math
import textwrap

from dpverify.audits.claims import ZCDP, GaussianDP
from dpverify.audits.findings import AlignmentFinding, Pair, SamplingFinding
from dpverify.gates.results import CheckReport, GateResult
from dpverify.reports import words
from dpverify.reports.words import figure
from dpverify.results import RegretReport, Report

Facts = list[tuple[str, str]]

_LABEL_WIDTH = 12


def audit_headline(report: Report) -> str:
    """The verdict in one sentence."""
    name, claim = report.subject.name, report.claim
    if fault := report.subject.options.get("fault"):
        name += f" with the fault {fault}"
    if report.verdict == "violation":
        return f"VIOLATION: {name} breaks its claim of {claim}"
    if report.verdict == "miscalibrated":
        return f"MISCALIBRATED: the noise of {name} does not cover its claim of {claim}"
    return f"NOT REFUTED: {name}, claiming {claim} (an audit cannot prove a claim)"


def audit_reason(report: Report) -> str:
    """The verdict with the figures it rests on, for a list of gates."""
    parts = [_bound(report, report.sampling)] if report.sampling else []
    if report.alignment and report.alignment.status in ("covered", "exceeded"):
        parts.append(_cost(report.alignment))
    return f"{report.verdict.replace('_', ' ')} (claim: {report.claim}): {'; '.join(parts)}"


def audit_facts(report: Report) -> Facts:
    """Labelled lines, the deciding method first."""
    sampling, alignment = report.sampling, report.alignment
    sampled = _sampling_facts(report, sampling) if sampling else []
    aligned = _alignment_facts(report, alignment) if alignment else []
    inputs = [[fact for fact in each if fact[0].startswith(" ")] for each in (sampled, aligned)]
    if inputs[0] == inputs[1]:
        sampled = [fact for fact in sampled if fact not in inputs[0] and fact[0] != "pair"]
    facts = aligned + sampled if report.verdict == "miscalibrated" else sampled + aligned
    if sampling and sampling.float_bits:
        facts.append(("float bits", sampling.float_bits))
    if sampling and not report.refuted:
        facts.append(("could miss", sampling.blind_spot))
    facts += [("note", note) for note in (*(sampling.notes if sampling else ()), *report.notes)]
    run = f"seed {report.seed}, {report.seconds:.1f} s"
    if sampling:
        run += f", {sampling.trials:,} trials an input"
        run += ", stopped early" if sampling.stopped_early else ""
    facts.append(("run", run))
    if report.command:
        facts.append(("reproduce", report.command))
    return facts


def _bound(report: Report, finding: SamplingFinding) -> str:
    claim = report.claim
    bound = f"epsilon >= {words.lower_bound(finding.epsilon_lower, report.epsilon_claimed)}"
    if finding.curve_lower is not None and isinstance(claim, GaussianDP | ZCDP):
        unit, claimed = ("mu", claim.mu) if isinstance(claim, GaussianDP) else ("rho", claim.rho)
        bound = f"{unit} >= {words.lower_bound(finding.curve_lower, claimed)}"
    return bound


def _sampling_facts(report: Report, finding: SamplingFinding) -> Facts:
    total, stored = finding.certifying_trials, report.subject.kind == "samples"
    counts = " and ".join(
        f"{hits:,} on {side} ({100 * hits / max(total, 1):.3g}%)"
        for side, hits in (("a", finding.hits_a), ("b", finding.hits_b))
    )
    return [
        (
            "sampling",
            f"{_bound(report, finding)}, at confidence {words.percent(report.confidence)}",
        ),
        *([] if stored else _pair_facts(finding.pair, finding.pairs_tried)),
        ("event", finding.event.words),
        ("counts", f"{counts}, of {total:,} {'held-out rows' if stored else 'fresh runs'} each"),
    ]


def _cost(finding: AlignmentFinding) -> str:
    costs = [
        f"{unit} = {cost:.6f}"
        for unit, cost in (("epsilon", finding.epsilon), ("mu", finding.mu))
        if cost is not None and math.isfinite(cost)
    ]
    if not costs:
        return "no change of the noise hides the difference (epsilon = inf)"
    return f"the noise pays for {', '.join(costs)}"


def _alignment_facts(report: Report, finding: AlignmentFinding) -> Facts:
    if finding.status == "inapplicable":
        return [("alignment", f"no verdict: {finding.reason}")]
    cost = _cost(finding)
    facts = [("alignment", cost + (" (no verdict)" if finding.status == "information" else ""))]
    facts.append(("diagnosis", finding.reason))
    if finding.status == "exceeded" and len(finding.payers) > 1:  # the diagnosis names the first
        payers = sorted(finding.payers.items(), key=lambda item: -item[1])[:3]
        facts += [("paid by", f"{line} ({share:.0%})") for line, share in payers]
    if finding.pair and (report.verdict == "miscalibrated" or not report.sampling):
        facts += _pair_facts(finding.pair, finding.pairs_tried)
    return facts


def _pair_facts(pair: Pair, tried: int) -> Facts:
    a, b = words.abbreviate(pair.a), words.abbreviate(pair.b)
    label = pair.label + (f" (the worst of {tried:,} pairs)" if tried > 1 else "")
    facts = [("pair", label), ("  a", a), ("  b", b)]
    if "..." in a + b and (change := words.difference(pair.a, pair.b)):
        facts.append(("  differ", change))
    return facts


def fact_lines(facts: Facts) -> list[str]:
    """Facts as indented lines. Commands and inputs stay unwrapped, to be copied."""
    lines = []
    for label, fact in facts:
        whole = label == "reproduce" or label.startswith(" ")
        parts = (
            [fact]
            if whole
            else textwrap.wrap(fact, 86, break_long_words=False, break_on_hyphens=False)
        )
        for index, part in enumerate(parts):
            lines.append(f"  {'' if index else label:<{_LABEL_WIDTH}}{part}")
    return lines


def audit_text(report: Report) -> str:
    """What `dpverify audit` prints."""
    return words.printable("\n".join([audit_headline(report), *fact_lines(audit_facts(report))]))


def regret_headline(report: RegretReport) -> str:
    """What the learners were run on."""
    return f"Regret on {report.source}: {report.rounds:,} rounds, dimension {report.dim:,}"


def regret_rows(report: RegretReport) -> list[list[str]]:
    """The regret table, headings first."""
    interval = f"{words.percent(report.confidence)} interval"
    rows = [["learner", "epsilon", "regret", interval, "non-private", "price", "uniform", "bound"]]
    for row in report.rows:
        low, high = row.regret_interval
        rows.append(
            [
                row.learner,
                f"{row.epsilon:g}" + (f" (delta {row.delta:g})" if row.delta else ""),
                _regret(row.regret),
                f"{_regret(low)} to {_regret(high)}",
                _regret(row.regret_nonprivate),
                "-" if row.price is None else f"{row.price:+,.0%}",
                _regret(report.regret_uniform),
                "-" if row.bound is None else _regret(row.bound),
            ]
        )
    return rows


def _regret(value: float) -> str:
    return f"{value:,.1f}" if 10 <= abs(value) < 1e4 else figure(value, 3)


def regret_facts(report: RegretReport) -> Facts:
    """The lines below the regret table."""
    useless: dict[str, list[str]] = {}
    for row in report.rows:
        if row.no_better_than_uniform:
            useless.setdefault(row.learner, []).append(f"{row.epsilon:g}")
    facts = [
        ("warning", f"{name} is no better than uniform play here at epsilon = {', '.join(values)}")
        for name, values in useless.items()
    ]
    facts += [("note", note) for note in report.notes]
    trials = sorted({row.trials for row in report.rows})
    spent = f"{trials[0]:,}" + (f" to {trials[-1]:,}" if len(trials) > 1 else "")
    return [*facts, ("run", f"seed {report.seed}, {report.seconds:.1f} s, {spent} trials a row")]


def regret_text(report: RegretReport) -> str:
    """What `dpverify regret` prints."""
    table = [f"  {line}" for line in words.table(regret_rows(report))]
    lines = [regret_headline(report), "", *table, "", *fact_lines(regret_facts(report))]
    return words.printable("\n".join(lines))


def check_headline(report: CheckReport) -> str:
    """How many gates passed, in words that hold no text of the user's."""
    total = len(report.gates)
    failed, errors = (
        sum(g.status == status for g in report.gates) for status in ("failed", "error")
    )
    gates = "gate" if total == 1 else "gates"
    if not failed and not errors:
        return f"{total} {gates} passed"
    counts = [f"{failed} of {total} {gates} failed"] * bool(failed)
    return "; ".join(counts + [f"{errors} of {total} {gates} could not be judged"] * bool(errors))


def check_footer(report: CheckReport) -> str:
    """How the check was run."""
    return (
        f"seed {report.seed}, {report.seconds:.1f} s, "
        f"false-alarm rate {report.false_alarm_rate:g} for all gates together"
    )


def gate_details(gate: GateResult) -> str:
    """Why a gate came out as it did, with the runs behind it."""
    parts = [str(report) for report in gate.reports]
    if not any(isinstance(report, Report) for report in gate.reports) or gate.status == "error":
        parts.insert(0, gate.reason)
    if gate.command:
        parts.append(f"Run this gate again: {gate.command}")
    return words.printable("\n\n".join(parts))


def check_text(report: CheckReport) -> str:
    """What `dpverify check` prints: the details of what went wrong, then a line a gate."""
    lines = []
    for gate in report.gates:
        if gate.status != "passed":
            lines += [f"--- {gate.name} ---", gate_details(gate), ""]
    for gate in report.gates:
        status = gate.status if gate.status == "passed" else gate.status.upper()
        lines.append(f"{status:<7} {gate.name}: {gate.reason.splitlines()[0]}")
    lines += [f"note: {note}" for note in report.notes]
    lines += ["", f"{check_headline(report)} ({check_footer(report)})"]
    return words.printable("\n".join(lines))
